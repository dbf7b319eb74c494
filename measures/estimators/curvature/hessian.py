"""The Hessian of a loss in a network's own parameters, from its products with vectors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ... import Estimate
from ...views.batching import batch_slices
from .importance import WeightedRows, hardness
from .objective import Objective, add_to, derivatives
from .trilinear import TrilinearConvolutions

# How many float32 values may be held in gradient graphs.
_GRAPH_VALUES = 2**27
# Curvatures are taken in at least this many runs of rows. Each gets fresh probes, so their noise averages out.
_PROBE_RUNS = 16


class Hessian:
    """Call it on a flat vector. The batches' gradient graphs are kept, as far as memory allows.

    None are kept if `is_reused` is false.
    """

    def __init__(self, objective: Objective, rows: WeightedRows, *, is_reused: bool = True) -> None:
        self._objective, self._rows, self._batches = objective, rows, objective.batches(rows.index)
        activations = self._batches[0].stop * objective.folded.total_values // (2 if objective.is_rough else 1)
        room = max(1, _GRAPH_VALUES // (activations + 6 * sum(objective.sizes)))
        self._kept = [self._gradient_of(batch) for batch in self._batches[:room]] if is_reused else []

    def _gradient_of(self, batch: slice) -> Sequence[Tensor]:
        return _gradient(self._objective, self._rows.index[batch], self._rows.weights[batch])

    def __call__(self, vector: Tensor) -> Tensor:
        total = torch.zeros_like(vector)
        for number, batch in enumerate(self._batches):
            gradient = self._kept[number] if number < len(self._kept) else self._gradient_of(batch)
            add_to(self._objective.unflatten(total), _along(self._objective, gradient, vector))
            del gradient  # or its graph would live through the next pass
        return total


def _gradient(objective: Objective, index: Tensor, weights: Tensor) -> Sequence[Tensor]:
    with TrilinearConvolutions():
        losses = objective.losses(index)
    return [part.to_dense() for part in derivatives(losses, objective.parameters, weights, again=True)]


def _along(
    objective: Objective, parts: Sequence[Tensor], vector: Tensor, by: Tensor | None = None, again: bool = False
) -> Sequence[Tensor]:
    """The derivative of ⟨parts, vector⟩ by the parameters, or `by` another tensor."""
    pairs = [pair for pair in zip(parts, objective.unflatten(vector), strict=True) if pair[0].requires_grad]
    outputs, cotangents = zip(*pairs, strict=True)
    found = derivatives(outputs, objective.parameters if by is None else [by], cotangents, again)
    return [part.to_dense() for part in found]


def row_curvatures(objective: Objective, index: Tensor, vector: Tensor) -> Tensor:
    """vᵀHᵢv for each row i: the derivative of vᵀHv by that row's weight."""
    weights = torch.ones_like(index, dtype=torch.float64, requires_grad=True)
    product = _along(objective, _gradient(objective, index, weights), vector, again=True)
    return _along(objective, product, vector, by=weights)[0]


def hutchinson_trace(objective: Objective, rows: WeightedRows, probes: int) -> Estimate:
    """The trace as the mean of vᵀHv over random signs v (Hutchinson 1989). It suits any network."""
    sizes = hardness(objective.model)[rows.index] * rows.weights
    values, variances, shared_noise = [], [], 0.0
    for run in short_runs(objective, rows):
        # A run that holds much of the trace gets as much of the probes, or its noise would be judged from two.
        count = max(probes, min(_PROBE_RUNS, int(2 * _PROBE_RUNS * sizes[run].sum() / sizes.sum())))
        draws = torch.stack([row_curvatures(objective, rows.index[run], _signs(objective)) for _ in range(count)])
        values.append(draws.mean(0))
        variances.append(draws.var(0) / count)
        terms = draws * rows.weights[run]
        shared_noise += float(terms.sum(1).var() - terms.var(0).sum()) / count
    value, stderr = rows.mean(torch.cat(values), torch.cat(variances))
    return Estimate(value, math.sqrt(max(0.0, stderr**2 + shared_noise)))


def short_runs(objective: Objective, rows: WeightedRows) -> list[slice]:
    """Batches for `row_curvatures`, whose graph is several times a gradient's."""
    count = len(rows.index)
    return batch_slices(count, max(2, min(count // _PROBE_RUNS, objective.model.gradient_batch_size // 4)))


def _signs(objective: Objective) -> Tensor:
    model, count = objective.model, sum(objective.sizes)
    bits = torch.randint(2, (count,), generator=model.device_generator, dtype=torch.int8, device=model.device)
    return (2 * bits - 1).to(objective.parameters[0])
