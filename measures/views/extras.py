"""What a measure may ask for besides one model and its training set. None of it holds a label of a held-out row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

Need = Literal["unlabelled", "siblings", "peers", "losses"]


class Outputs(NamedTuple):
    """One model's answers on the unlabelled inputs.

    Attributes:
        labels: of the columns of `probabilities`.
        margins: each row's highest score minus the next.
        predictions: the column that the model predicts, which need not have the highest probability.
    """

    labels: list[Any]
    probabilities: np.ndarray
    margins: np.ndarray
    predictions: np.ndarray


@dataclass(frozen=True)
class Extras:
    """Each is None if it was not given. They are functions, so that nothing is read before a measure asks."""

    inputs: Callable[[], Tensor] | None = None
    outputs: Callable[[], Outputs] | None = None
    siblings: Callable[[], Sequence[Outputs]] | None = None
    peers: Callable[[], Sequence[Outputs]] | None = None
    losses: Sequence[float] | None = None


def top_two_margins(scores: Tensor) -> Tensor:
    first, second = scores.topk(2).values.unbind(-1)
    return first - second


def _columns(others: Sequence[Outputs], labels: list[Any]) -> list[list[int]]:
    """Where each model's classes stand among `labels`, followed by any that only the others know."""
    known = dict.fromkeys([*labels, *(label for other in others for label in other.labels)])
    column = {label: place for place, label in enumerate(known)}
    return [[column[label] for label in other.labels] for other in others]


def stacked_probabilities(others: Sequence[Outputs], labels: list[Any]) -> Tensor:
    """As (models, rows, classes)."""
    columns = _columns(others, labels)
    classes = max(len(labels), 1 + max(map(max, columns)))
    probabilities = np.zeros((len(others), len(others[0].probabilities), classes), np.float32)
    for own, other, places in zip(probabilities, others, columns, strict=True):
        own[:, slice(None) if places == list(range(classes)) else places] = other.probabilities
    return torch.from_numpy(probabilities)


def stacked_predictions(others: Sequence[Outputs], labels: list[Any]) -> Tensor:
    """As (models, rows), with the classes numbered as in `stacked_probabilities`."""
    pairs = zip(others, _columns(others, labels), strict=True)
    return torch.from_numpy(np.stack([np.array(places)[other.predictions] for other, places in pairs]))
