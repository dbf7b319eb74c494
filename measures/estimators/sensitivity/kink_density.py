"""The density of ReLU kinks around the training points, by importance sampling over the units.

The plain sum takes a backward pass for every unit, and nearly all of them are too far from their kink to
count. So each draw noises the network, picks one unit in proportion to φ_σ(a), and differentiates that one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ... import Estimate, Network, NotApplicable, Step
from ...graph.example_axes import by_example
from ...views.model import finite
from ..numerics.noise_pool import NoisePool
from ..numerics.sampling_error import noisy_mean
from ..numerics.stopping import rows_in_random_order, until_precise
from ..regions import switches
from .hidden import activations
from .jacobians import pullback

_ROWS_PER_WEIGHT_DRAW = 32


class Kink(NamedTuple):
    """Where an activation bends, and the side (±1) on which it has a slope."""

    step: Step
    at: float
    side: int


def _kinks_of(step: Step) -> list[Kink]:
    bends = switches.kinks(step) if step.piecewise_linear else ()
    return [Kink(step, at, side) for at, side in zip(bends, (1, -1), strict=False)]


def kink_density(
    model: Network, *, rows: int, draws: int, sigma: float, weight_noise: float, precision: float
) -> Estimate:
    """Local complexity from about `draws` draws, at least two for each of up to `rows` examples."""
    points, index = model.points, rows_in_random_order(model, rows, precision)
    kinks = [kink for step in activations(model) for kink in _kinks_of(step)]
    if not kinks:
        raise NotApplicable("the model has no ReLU units")
    repeats, size = max(2, draws // len(index)), min(model.gradient_batch_size, len(index))
    size = min(size, _ROWS_PER_WEIGHT_DRAW, max(2, len(index) // 16)) if weight_noise else size
    noise = NoisePool(model, max((size + 1) * model.folded.peak_values, *map(Tensor.numel, model.folded.tensors), 0))
    batches: list[Tensor] = []

    def of_batch(batch: Tensor) -> Tensor:
        networks = (_Noised(model, kinks, noise, sigma, weight_noise) for _ in range(repeats))
        batches.append(torch.stack([_one_draw(network, points[batch]) for network in networks], 1))
        return finite(batches[-1], "the gradients")

    def summary(values: Tensor) -> Estimate:
        variances = values.var(1) / repeats
        mean, stderr = noisy_mean(values.mean(1), variances, model.unseen(len(values)))
        if not weight_noise:
            return Estimate(mean, stderr)
        # The rows of a batch share their noisy weights, and so their errors are correlated.
        covariance = float(sum(batch.sum(0).var() for batch in batches) / repeats - variances.sum())
        return Estimate(mean, math.sqrt(max(0.0, stderr**2 + covariance / len(values) ** 2)))

    return summary(until_precise(model, map(of_batch, model.batches(index, size)), precision, 128, summary))


def _one_draw(network: "_Noised", x: Tensor) -> Tensor:
    """One unbiased draw of Σᵢ ‖∇aᵢ‖ φ_σ(aᵢ) × [unit i has an active path], for each row."""
    totals, candidates = network.candidates(x)
    chosen = candidates.gather(1, _pick(totals, network.model.generator))[:, 0]
    return totals.sum(1).double() * network.slopes(x, chosen)


def _pick(sizes: Tensor, generator: torch.Generator) -> Tensor:
    """For each row, as (rows, 1), a column in proportion to its size."""
    cumulative = sizes.cumsum(1)
    target = (1 - torch.rand(len(sizes), 1, generator=generator).to(sizes)) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, target).clamp_max(sizes.shape[1] - 1)


@dataclass
class _Noised:
    """The network under one draw of noise, which `candidates` makes and `slopes` uses again."""

    model: Network
    kinks: list[Kink]
    pool: NoisePool
    sigma: float
    weight_noise: float

    def __post_init__(self) -> None:
        self.axes = activations(self.model)
        self.noise: dict[Step, Tensor] = {}
        self.first_unit: dict[Kink, int] = {}
        self.tensors = None
        if self.weight_noise:
            kernels = {id(weight) for weight in self.model.weights}
            self.tensors = [
                tensor.add(self._normal(tensor), alpha=self.weight_noise) if id(tensor) in kernels else tensor
                for tensor in self.model.folded.tensors
            ]

    def _normal(self, like: Tensor) -> Tensor:
        """Noise laid out in memory as `like` is, since sums of unlike layouts are several times slower."""
        return self.pool.window(like.numel()).as_strided(like.shape, torch.empty_like(like, device="meta").stride())

    @torch.no_grad()
    def candidates(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For each row and kink: the sum of φ_σ over its units, and one of them, picked in proportion to its own.

        φ_σ is of a unit's distance from the kink, without its own noise. The units of all kinks are numbered together.
        """
        totals, picks, units = [], [], 0

        def add_noise(step: Step, value: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
            nonlocal units
            if not (kinks := [kink for kink in self.kinks if kink.step is step]):
                return run(value)
            for kink in kinks:
                distances = by_example(value, self.axes[step], len(x)) - kink.at
                # The floor keeps clear of subnormal numbers, which are slow.
                densities = distances.square_().mul_(-0.5 / self.sigma**2).clamp_min_(-60).exp_()
                totals.append(densities.sum(1))
                picks.append(units + _pick(densities, self.model.generator))
                self.first_unit[kink], units = units, units + densities.shape[1]
            self.noise[step] = self._normal(value)
            return run(value.add(self.noise[step], alpha=self.sigma))

        self.model.folded(x, self.tensors, add_noise)
        return torch.stack(totals, 1) / (self.sigma * math.sqrt(2 * math.pi)), torch.cat(picks, 1)

    def slopes(self, x: Tensor, chosen: Tensor) -> Tensor:
        """‖∇ₓa‖ of each row's chosen unit, or 0 if, with the unit at its kink, no active path leaves it."""
        x, nudges = x.detach().requires_grad_(), x.new_zeros(len(x), requires_grad=True)
        picked: list[Tensor] = []

        def pin(step: Step, value: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
            if step not in self.noise:
                return run(value)
            value = value.add(self.noise[step], alpha=self.sigma)
            for kink in (kink for kink in self.kinks if kink.step is step):
                here, place = self._locate(kink, value, chosen)
                picked.append(value[place] * here)
                # Just on the sloped side, so that the unit passes a gradient and wins ties in a max pool.
                pinned = kink.at + kink.side * 4 * torch.finfo(value.dtype).eps * max(1, abs(kink.at))
                value.index_put_(place, torch.where(here, pinned + nudges, value[place]))
            return run(value)

        logits = self.model.folded(x, self.tensors, pin)
        # A random mixture of the logits has a gradient exactly where some logit has one.
        active = pullback(logits, nudges, self._normal(logits)) != 0
        gradient = pullback(torch.stack(picked).sum(0), x, torch.ones_like(nudges))
        return gradient.reshape(len(x), -1).norm(dim=1) * active

    def _locate(self, kink: Kink, value: Tensor, chosen: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Which rows chose a unit at this kink, and an index into `value` of one unit for each row."""
        units, axis = value.numel() // len(chosen), self.axes[kink.step]
        unit = chosen - self.first_unit[kink]
        flat = units * torch.arange(len(chosen), device=chosen.device) + unit.clamp(0, units - 1)
        place = []
        for size in reversed(value.movedim(axis, 0).shape):
            place.insert(0, flat % size)
            flat = flat // size
        place.insert(axis, place.pop(0))
        return (unit >= 0) & (unit < units), tuple(place)
