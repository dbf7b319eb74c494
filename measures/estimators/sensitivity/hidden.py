"""Hidden activations, laid out a row an example, and the gradient of the margin with respect to them."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ....zoo.support.errors import InputError
from ... import Estimate, Network, NotApplicable, Step, margins_of, shared
from ...graph.example_axes import by_example
from ...views.model import finite
from .jacobians import pullback
from .principal_directions import leading_directions


class MarginSlopes(NamedTuple):
    """For each example: its margin, the norm of the margin's gradient at a layer, and that layer's values."""

    margins: Tensor
    slopes: Tensor
    values: Tensor


def activations(model: Network) -> dict[Step, int]:
    """Each activation in the order they run, with the axis of its examples."""
    finite(model.folded.reference, "the model's outputs")
    model.structure.require_all_activations()
    axes = {}
    for step in model.structure.steps.values():
        if step.kind == "activation":
            if step.example_axis is None:
                raise NotApplicable(f"the activations of {step.name or step.operation} mix the examples together")
            axes[step] = step.example_axis
    return axes


def activation_at(model: Network, depth: float) -> Step:
    """The activation a share `depth` of the way from the first to the last, rounded down."""
    if depth > 1:
        raise InputError(f"depth must be between 0 and 1, not {depth}")
    if not (steps := [step for step in activations(model) if not step.is_gate]):
        raise NotApplicable("the model has no activation function whose output could serve as a hidden layer")
    return steps[int(depth * (len(steps) - 1))]


def margin_slopes(model: Network, index: Tensor, layer: Step | None) -> Iterator[MarginSlopes]:
    """Batch by batch, for the examples in `index`, at an activation's output or, for None, at the input."""
    axis = activations(model)[layer] if layer else 0
    for batch in model.batches(index, model.gradient_batch_size):
        logits, value = _watched(model, batch, layer)
        margins = margins_of(logits, model.y[batch])
        gradient = by_example(pullback(margins, value, torch.ones_like(margins)), axis, len(batch))
        seen = model.without_padding(model.x[batch], value.detach()) if layer else value.detach()
        yield MarginSlopes(margins.detach(), gradient.norm(dim=1), by_example(seen, axis, len(batch)))


def constrained_distances(model: Network, rows: int, share: float) -> Tensor:
    """Each sampled example's margin over its gradient's norm within the inputs' leading principal directions."""
    index, (leading, variance) = model.sample(rows), leading_directions(model, share)
    distances = []
    for batch in model.batches(index, model.gradient_batch_size):
        logits, x = _watched(model, batch, None)
        margins = margins_of(logits, model.y[batch])
        slopes = (pullback(margins, x, torch.ones_like(margins)).flatten(1) @ leading).norm(dim=1)
        distances.append(torch.where(margins == 0, 0, margins.detach() / slopes))
    return torch.cat(distances) / math.sqrt(variance)


def _watched(model: Network, batch: Tensor, layer: Step | None) -> tuple[Tensor, Tensor]:
    """The logits, differentiable from the layer on, and the layer's values."""
    if layer is None:
        x = model.points[batch].requires_grad_()
        return model.folded(x), x
    seen = []

    def watch(step: Step, value: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
        if step is not layer:
            return run(value)
        seen.append(run(value).detach().requires_grad_())
        return seen[0]

    return model.folded(model.x[batch], around=watch), seen[0]


@shared
def boundary_distances(model: Network, rows: int, layer: Step | None) -> tuple[Tensor, Estimate]:
    """Each sampled example's margin over its gradient's norm at a layer, and that layer's total variance."""
    margins, slopes, squares, origin, total = [], [], [], None, torch.zeros((), device=model.device)
    for batch in margin_slopes(model, model.sample(rows), layer):
        # Squares about a point near the mean need only one pass over the values, and lose no digits.
        origin = batch.values.mean(0) if origin is None else origin
        offsets = batch.values - origin
        total = total + offsets.sum(0).double()
        margins.append(batch.margins)
        slopes.append(batch.slopes)
        squares.append(offsets.square().sum(1))
    margin = finite(torch.cat(margins), "the model's outputs").double()
    slope = finite(torch.cat(slopes), "the gradients").double()
    about_origin, stderr = model.mean(torch.cat(squares))
    count = len(margin)
    unbiased = count / max(count - 1, 1) * (model.size - 1) / model.size
    variance = (about_origin - float((total / count).square().sum())) * unbiased
    return torch.where(margin == 0, 0, margin / slope), Estimate(variance, stderr * unbiased)
