"""Search a box of parameters for the largest loss."""

import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from ... import Estimate, Network
from ...views.model import finite
from .importance import WeightedRows, hard_rows
from .objective import Objective, flatten, training_gradient
from .searches import between, rows_to_check, searching

# Leading the gradient by part of its last change saves about a third of the steps.
_LEAD = 0.5
_STRIDE_DECAY = 0.75
# These come from the spread over seeds on trained networks. A row also moves the peak, which its rise leaves out.
_WIDENING, _ERROR_OF_A_FALL, _ERROR_OF_A_LATE_RISE = 1.2, 0.15, 0.1


def largest_rise(
    model: Network, rows: int, half_widths: Callable[[Tensor], Tensor], steps: int, precision: float
) -> Estimate:
    """How far the mean cross-entropy rises within w ± half_widths(w), judged on at most `rows` examples."""
    objective, sample = Objective(model), hard_rows(model, rows)
    centre = flatten(objective.parameters).detach()
    with searching(objective, sample, precision) as least_gain:
        peak, rises, heights = _climb(objective, sample, half_widths(centre), steps, least_gain)
    if sample.are_all:
        return sample.mean(rises)
    objective.move_to(peak)

    def rise_on(some: WeightedRows) -> Estimate:
        before = objective.loss(model.logits[some.index], model.y[some.index])
        return some.mean(objective.all_losses(some) - before)

    (searched, stderr), checked = rise_on(sample), rise_on(rows_to_check(model, rows))
    value, stderr = between(Estimate(searched, _WIDENING * stderr), checked)
    return Estimate(value, math.hypot(stderr, value * _path_error(heights)))


def _path_error(heights: list[float]) -> float:
    """Relative. A search would end elsewhere on other rows if it falls on its way, or finds most of its rise late."""
    best_so_far = list(accumulate(heights, max))
    shares = [max(0.0, height) / best for height, best in zip(heights, best_so_far, strict=True) if best > 0]
    if not shares:
        return 0.0
    late = 1 - max(0.0, heights[0]) / best_so_far[-1]
    return math.hypot(_ERROR_OF_A_FALL * (1 - min(shares)), _ERROR_OF_A_LATE_RISE * late)


def _climb(
    objective: Objective, rows: WeightedRows, widths: Tensor, steps: int, least_gain: float
) -> tuple[Tensor, Tensor, list[float]]:
    """The highest point met by projected ascent along the gradient's sign, each row's rise there, and each step's.

    A convex loss peaks at a corner, so strides start as wide as the box and shrink when one gains nothing.
    """
    peak = centre = flatten(objective.parameters).detach()
    losses_and_gradient = partial(objective.losses_and_gradient, rows.index, rows.weights)
    start, gradient = training_gradient(objective.model) if rows.are_all else losses_and_gradient()
    best, stride = finite(start, "the losses"), 2.0
    place, previous = torch.zeros_like(centre), torch.zeros_like(centre)
    heights = []
    for step in range(steps):
        direction = gradient / gradient.norm().clamp_min(torch.finfo(centre.dtype).tiny)
        # A zero gradient counts as positive, so that the search can leave an exact minimum.
        place.add_(torch.where(direction < _LEAD * previous, -stride, stride)).clamp_(-1, 1)
        objective.move_to(point := centre.addcmul(place, widths))
        if step + 1 < steps:
            (losses, gradient), previous = losses_and_gradient(), direction
        else:
            losses = objective.all_losses(rows)
        # A NaN is kept as the best, which makes the result undefined.
        gain = float(rows.weights @ (losses.nan_to_num(math.inf, math.inf) - best))
        heights.append(float(rows.weights @ (best - start)) + gain)
        if gain > 0:
            best, peak = losses, point
        else:
            stride *= _STRIDE_DECAY
        if abs(gain) < least_gain * heights[-1]:
            break
    return peak, best - start, heights or [0.0]
