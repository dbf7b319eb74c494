"""Sample training examples by how badly they are fitted, and weight them so that means stay unbiased.

A few examples carry most of a trained network's gradient and curvature, and a uniform sample can miss them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ... import Estimate, Network
from ...views.batching import at_least_two
from ..numerics.stopping import is_precise, may_stop_early

# The part of the sample that is drawn uniformly, in case a well-fitted example matters after all.
_UNIFORM_SHARE = 0.2
_FIRST_ROUND = 128
_GROWTH = 1.3


@dataclass(frozen=True)
class WeightedRows:
    """Distinct training examples. All three tensors are on the model's device."""

    index: Tensor
    weights: Tensor
    """A sum with these weights estimates the training-set mean."""
    missable: Tensor
    """The chance that each example had of being left out: 0 throughout if these are all of them."""

    @property
    def are_all(self) -> bool:
        return not self.missable.any()

    def mean(self, values: Tensor, variances: Tensor | None = None) -> Estimate:
        """The training-set mean, from exact values, or from unbiased and independent ones with these `variances`."""
        terms = values.double() * self.weights
        noise = torch.zeros_like(terms) if variances is None else variances * self.weights.square()
        variance = noise.sum()
        if not self.are_all:
            # Hájek's variance for a sample of fixed size, less the values' own noise, which is counted above.
            centre = (terms * self.missable).sum() / self.missable.sum()
            spread = (terms - centre).square() - noise
            variance += (self.missable * spread).sum().clamp_min(0) * len(spread) / (len(spread) - 1)
        return Estimate(float(terms.sum()), math.sqrt(variance))


class HardRows:
    """Draws examples mostly in proportion to (1 − p(label))^power. A larger sample holds most of a smaller one."""

    def __init__(self, model: Network, power: int = 1) -> None:
        self._model, self._power = model, power
        self._luck = torch.rand(len(model.x), generator=model.generator, dtype=torch.float64).logit()

    def draw(self, rows: int) -> WeightedRows:
        """`rows` examples, or all if there are no more."""
        model, held = self._model, len(self._luck)
        index, chances = torch.arange(held), torch.ones(held, dtype=torch.float64)
        if rows < held:
            chances = _capped(rows, (1 - _UNIFORM_SHARE) * hardness(model, self._power).cpu() + _UNIFORM_SHARE / held)
            # Pareto sampling (Rosén 1997).
            index = (self._luck - chances.logit()).topk(rows, largest=False).indices.sort().values
        index, chances = index.to(model.device), chances[index].to(model.device)
        return WeightedRows(index, 1 / (chances * held), 1 - chances * (held / model.size))


def hardness(model: Network, power: int = 1) -> Tensor:
    """Each row's share of the sum of (1 − p(label))^power."""
    # 1 − p is within a factor of the class count of σ(−margin), which does not round to 0.
    return (power * torch.nn.functional.logsigmoid(-model.margins.double())).softmax(0)


def hard_rows(model: Network, rows: int, power: int = 1) -> WeightedRows:
    return HardRows(model, power).draw(rows)


def _capped(rows: int, sizes: Tensor) -> Tensor:
    """min(1, c · sizes), with c such that the sum is `rows`."""
    remaining = sizes.sort().values.cumsum(0).flip(0)[:rows]
    # Taking any other number of examples as certain gives a smaller c than the right number does.
    return (sizes * ((rows - torch.arange(rows)) / remaining).max()).clamp_max(1)


def mean_on_hard_rows(
    model: Network, values_of: Callable[[Tensor], Tensor], rows: int, precision: float, power: int = 1
) -> tuple[Estimate, WeightedRows]:
    """A training-set mean from as many of `rows` examples as its `precision` needs, and those examples.

    `values_of(index)` gives exact values (rows,), or unbiased ones with their variances (2, rows).
    """
    sampler, is_known = HardRows(model, power), torch.zeros_like(model.y, dtype=torch.bool)
    known = torch.zeros(2, len(is_known), dtype=torch.float64, device=model.device)
    most = min(rows, len(model.x))
    count = min(most, _FIRST_ROUND) if may_stop_early(model, precision) else most
    while True:
        sample = sampler.draw(count)
        if len(new := sample.index[~is_known[sample.index]]):
            found = torch.atleast_2d(values_of(at_least_two(new)))[:, : len(new)].double()
            known[: len(found), new], is_known[new] = found, True
        estimate = sample.mean(*known[:, sample.index])
        if count == most or is_precise(estimate, precision):
            return estimate, sample
        count = min(most, round(_GROWTH * count))
