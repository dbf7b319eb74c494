"""The view that every classifier offers a measure."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...zoo.data.rows import Sample
from ...zoo.networks.packing import Packing
from ..result import Estimate, NotApplicable, NotFinite, Undefined
from .batching import batch_slices
from .extras import Extras, Need, Outputs, stacked_predictions, stacked_probabilities
from .memo import Memo, shared

_JACKKNIFE_GROUPS = 32
_NO_INPUTS = "no unlabelled inputs were given"


@dataclass(frozen=True)
class Context:
    """What a view knows besides the model and its training rows."""

    seed: int = 0
    steps: int | None = None
    init: Mapping[str, Tensor] | None = None
    features: str | None = None
    device: str | None = None
    extras: Extras = field(default_factory=Extras)
    packing: Packing | None = None
    """How the inputs unpack into the module's keywords, if they were a mapping."""
    class_names: Sequence[str] | None = None
    """What the labels 0, 1, … stand for, so that a network that names its outputs may have them in any order."""


def margins_of(scores: Tensor, y: Tensor) -> Tensor:
    """The score of class `y` minus the best other score, for each row."""
    return scores.gather(1, y[:, None])[:, 0] - scores.scatter(1, y[:, None], -math.inf).amax(1)


class Model:
    """A trained classifier and its training set. Classes are numbered from 0; nothing may be changed.

    Attributes:
        size: the number of training examples, m. It exceeds `len(x)` if the set was too large to hold.
        steps: the number of optimizer steps that trained the model, if known.
    """

    kind = "all models"

    def __init__(self, sample: Sample, context: Context) -> None:
        self.memo = Memo(context.seed)
        self.size = sample.size
        self.steps = context.steps
        self._sample, self._extras = sample, context.extras

    @property
    def x(self) -> Tensor:
        """The training inputs, a row an example."""
        raise NotImplementedError

    @property
    def batch_size(self) -> int:
        """How many inputs to evaluate at once."""
        raise NotImplementedError

    @property
    def is_large(self) -> bool:
        """Whether a pass costs so much, about 8 million multiplications a row, that samples are worth saving."""
        return False

    @property
    def fingerprint(self) -> str:
        """A digest of the trained parameters."""
        raise NotImplementedError

    @property
    def probabilities(self) -> Tensor:
        """Class probabilities of the training inputs."""
        raise NotImplementedError

    def scores(self, x: Tensor) -> Tensor:
        """A score a class for any number of inputs: logits for networks, probabilities for trees."""
        raise NotImplementedError

    @property
    def labels(self) -> np.ndarray:
        """The label of each column of `scores`."""
        raise NotImplementedError

    def class_numbers(self, labels: np.ndarray) -> Tensor:
        """Labels as the user gave them, turned into columns of `scores`."""
        raise NotImplementedError

    def predict(self, x: Tensor) -> Tensor:
        """The predicted class of each input."""
        return self.scores(x).argmax(1)

    @property
    def generator(self) -> torch.Generator:
        """A CPU generator seeded by the running measure's name: every model gets the same draws."""
        return self.memo.generator

    @property
    @shared
    def y(self) -> Tensor:
        """The class of each training input."""
        return self.class_numbers(self._sample.y).to(self.x.device)

    @property
    @shared
    def train_scores(self) -> Tensor:
        return self.scores(self.x)

    @property
    @shared
    def predictions(self) -> Tensor:
        """The predicted class of each training input."""
        return self.predict(self.x)

    @property
    def classes(self) -> int:
        return self.scores(self.x[:2]).shape[1]

    @property
    @shared
    def margins(self) -> Tensor:
        """The true class's score minus the best other, for each training example."""
        return margins_of(self.train_scores, self.y)

    @property
    def points(self) -> Tensor:
        """`x`, for measures that move between inputs or differentiate by them."""
        if not self.x.is_floating_point():
            raise NotApplicable("the inputs are tokens or categories, so there are no points between them")
        return self.x

    @property
    def movable(self) -> Tensor:
        """For each value of a point, 1 if a random move may change it and 0 if not, as for a sentence's mask."""
        return torch.ones_like(self.points[0])

    def without_padding(self, x: Tensor, values: Tensor) -> Tensor:
        """`values` of the inputs or points `x`, as (rows, positions, …), with 0 wherever a sentence is padded."""
        return values

    def _extra[Value](self, need: Need, given: Value | None, lack: str) -> Value:
        self.memo.note_need(need)
        if given is None:
            raise NotApplicable(lack)
        return given

    @property
    @shared
    def unlabelled(self) -> Tensor:
        """Inputs from outside the training set, in the form of `x`. It needs `unlabelled`."""
        read = self._extra("unlabelled", self._extras.inputs, _NO_INPUTS)
        return read().to(self.x.device, self.x.dtype)

    @property
    @shared
    def _outputs(self) -> Outputs:
        return self._extra("unlabelled", self._extras.outputs, _NO_INPUTS)()

    @property
    @shared
    def unlabelled_probabilities(self) -> Tensor:
        """As (rows, classes), on the CPU. A classifier that has no probabilities gives its prediction all of it."""
        return torch.tensor(self._outputs.probabilities)

    @property
    @shared
    def unlabelled_margins(self) -> Tensor:
        """The highest score minus the next, for each unlabelled input, on the CPU."""
        return torch.tensor(self._outputs.margins)

    @property
    @shared
    def unlabelled_predictions(self) -> Tensor:
        """What `predict` gives for the unlabelled inputs, on the CPU."""
        return torch.tensor(self._outputs.predictions, dtype=torch.int64)

    def _others(self, need: Need) -> tuple[Sequence[Outputs], list[Any]]:
        labels = self._outputs.labels
        if need == "siblings":
            return self._extra(need, self._extras.siblings, "there is no other seed")(), labels
        return self._extra(need, self._extras.peers, "there is no other model")(), labels

    @property
    @shared
    def siblings(self) -> Tensor:
        """The `unlabelled_probabilities` of the other seeds of this configuration, as (models, rows, classes)."""
        return stacked_probabilities(*self._others("siblings"))

    @property
    @shared
    def peers(self) -> Tensor:
        """Like `siblings`, for all the other models of the zoo or of the set of checkpoints."""
        return stacked_probabilities(*self._others("peers"))

    @property
    @shared
    def sibling_predictions(self) -> Tensor:
        """The `unlabelled_predictions` of the `siblings`, as (models, rows)."""
        return stacked_predictions(*self._others("siblings"))

    @property
    @shared
    def peer_predictions(self) -> Tensor:
        """The `unlabelled_predictions` of the `peers`, as (models, rows)."""
        return stacked_predictions(*self._others("peers"))

    @property
    def losses(self) -> Tensor:
        """The mean training loss during each epoch. It needs `losses`."""
        return torch.tensor(
            self._extra("losses", self._extras.losses, "no loss curve was recorded"), dtype=torch.float64
        )

    def batches(self, x: Tensor, size: int | None = None) -> Iterator[Tensor]:
        """`x` in nearly equal batches, so that none is a lone row, which many models squeeze away."""
        return (x[rows] for rows in batch_slices(len(x), size or self.batch_size, balanced=True))

    def sample(self, rows: int) -> Tensor:
        """Indices of at most `rows` training examples: all of them if possible, else a random subset.

        Every measure gets the same subset, and a smaller one is the start of a larger one.
        """
        held = len(self._sample.y)
        return torch.arange(held) if rows >= held else self.row_order()[:rows]

    @shared
    def row_order(self) -> Tensor:
        """The indices of all rows held, in the random order that `sample` takes them in."""
        return torch.randperm(len(self._sample.y), generator=self.generator)

    def unseen(self, rows: int) -> float:
        """The share of the training set that `rows` distinct examples leave out."""
        return 1 - rows / self.size

    def require_all_rows(self) -> None:
        """For a measure that a sample of the training set cannot estimate."""
        if len(self.x) < self.size:
            raise Undefined(f"it needs all {self.size} training rows, but only {len(self.x)} were sampled")

    def mean(self, values: Tensor, rare: float | None = None) -> Estimate:
        """The training-set mean of a quantity, from its exact `values` on distinct examples.

        If a few examples can outweigh the rest, `rare` is the value of one. A sample may well hold none, so its
        error allows for one more.
        """
        unseen = self.unseen(len(values))
        if rare is not None:
            padded = torch.cat([values.double(), values.new_full((1,), rare, dtype=torch.float64)])
            return Estimate(float(values.double().mean()), mean_of(padded, unseen).stderr)
        if values.dtype != torch.bool:
            return mean_of(values, unseen)
        # Agresti and Coull's error for a share, which is not 0 when the sample happens to hold no case.
        padded = (int(values.sum()) + 2) / (len(values) + 4)
        return Estimate(float(values.double().mean()), math.sqrt(padded * (1 - padded) / (len(values) + 4) * unseen))

    def estimate(self, statistic: Callable[[Tensor], float | Tensor], rows: int) -> Estimate:
        """Any smooth statistic of `rows` distinct examples, with a jackknife error if they are not all.

        `statistic` receives positions in `range(rows)` to use.
        """
        positions = torch.arange(rows)
        value = float(statistic(positions))
        if not self.unseen(rows):
            return Estimate(value)
        groups = min(_JACKKNIFE_GROUPS, rows)
        group = torch.randperm(rows, generator=self.generator) % groups
        without = np.array([float(statistic(positions[group != g])) for g in range(groups)])
        return Estimate(value, math.sqrt((groups - 1) * without.var() * self.unseen(rows)))


def mean_of(draws: Tensor, unseen: float = 1.0) -> Estimate:
    """The mean of independent draws; `unseen` is the finite-population correction."""
    mean = float(draws.double().mean())
    if not unseen:
        return Estimate(mean)
    variance = float(draws.double().var())
    if not draws.is_floating_point():
        # Counts may all be equal by chance, so their spread is at least that of one count being off by one.
        variance = max(variance, 1 / len(draws))
    return Estimate(mean, math.sqrt(variance / len(draws) * unseen))


def finite(values: Tensor, what: str) -> Tensor:
    # A NaN or an infinity survives a sum, and one sum is far cheaper than an elementwise test.
    if not math.isfinite(values.detach().sum()) and not values.isfinite().all():
        raise NotFinite(f"{what} are not finite")
    return values
