"""Where the units of a network switch from one linear piece to another, between consecutive inputs."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ... import Network, NotApplicable, Step, shared
from ...views.model import finite

Gaps = tuple[Tensor, Tensor]
"""A quantity before and after each move, as (moves, …). A unit switches where it changes sign."""

_ROUNDING = 32


def watch(model: Network, x: Tensor, see: Callable[[Step, Tensor], object]) -> None:
    """Run one batch, and show `see` the input of each activation and max-pool as (rows, …)."""

    model.structure.require_all_activations()

    def show(step: Step, value: Tensor) -> None:
        if step.kind in ("activation", "max_pool"):
            if step.example_axis != 0:
                raise NotApplicable(
                    f"{step.operation} in '{step.name}' does not have the examples in its first dimension"
                )
            see(step, value.unflatten(0, (len(x), -1)))

    with torch.no_grad():
        finite(model.folded.peek(x, show), "the model's outputs")


@shared
def unit_counts(model: Network) -> dict[Step, int]:
    """The number of inputs of each activation and max-pool for one example, in the order they run."""
    counts: dict[Step, int] = {}
    watch(model, model.points[:2], lambda step, value: counts.setdefault(step, value[0].numel()))
    return counts


def piecewise_linear_units(model: Network) -> dict[Step, int]:
    """`unit_counts`, for a measure that needs the network to be linear between their switches."""
    if curved := model.structure.curved:
        raise NotApplicable(f"{curved[0]} is not linear between the kinks of activations and max-pools")
    return unit_counts(model)


def kinks(step: Step) -> tuple[float, ...]:
    """The inputs at which an activation bends. A smooth one is taken to bend at zero."""
    if step.operation == "hardtanh":
        given = dict(zip(("min_val", "max_val"), step.options[0], strict=False)) | step.options[1]
        return given.get("min_val", -1.0), given.get("max_val", 1.0)
    return (0.0, 6.0) if step.operation == "relu6" else (0.0,)


def gaps(step: Step, value: Tensor) -> Iterator[Gaps]:
    """For the moves between consecutive rows of a step's input, as `watch` shows it."""
    if step.kind == "activation":
        for kink in kinks(step):
            height = value - kink if kink else value
            yield height[:-1], height[1:]
        return
    name = step.operation.removesuffix("_with_indices")
    _, winners = getattr(F, f"{name}_with_indices")(value.flatten(0, 1), *step.options[0], **step.options[1])
    axes = int(name[-2])
    yield winner_gaps(value.flatten(-axes), winners.unflatten(0, value.shape[:2]).flatten(-axes))


def winner_gaps(values: Tensor, winners: Tensor) -> Gaps:
    """The lead of each move's first winner over its last. `winners` index the last dimension of `values`."""
    noise = _ROUNDING * torch.finfo(values.dtype).eps * values.abs().amax(-1, keepdim=True)

    def lead(ends: slice) -> Tensor:
        gap = values[ends].gather(-1, winners[:-1]) - values[ends].gather(-1, winners[1:])
        # Rivals that are equal but for rounding would seem to cross without end.
        return gap * (gap.abs() > noise[ends])

    return lead(slice(None, -1)), lead(slice(1, None))


def switched(before: Tensor, after: Tensor) -> Tensor:
    return before * after < 0


def roots(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
    """For each switch, the move that it is on, and how far along that the gap is 0 if it is linear."""
    # The order of the units does not matter, and this one is that of the memory.
    before, after = (gap.movedim(2 if gap.ndim > 2 else 1, -1).reshape(len(gap), -1) for gap in (before, after))
    # numpy finds a few values among many five times as fast as torch does.
    places = torch.from_numpy(np.flatnonzero((before * after).cpu().numpy() < 0)).to(before.device)
    start, end = before.take(places), after.take(places)
    return places // before.shape[1], (start / (start - end)).double().nan_to_num()


def overlapping(rows: int, size: int) -> Iterator[slice]:
    """Batches of at least two rows, such that each pair of consecutive rows is in exactly one."""
    return (slice(start, start + size) for start in range(0, rows - 1, size - 1))
