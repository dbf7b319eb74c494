"""Count the units that switch along segments and across cross-polytopes."""

from functools import partial

import torch
from torch import Tensor

from ... import Network, Step, Undefined
from .lattices import box_lattice
from .spans import mix, movable_at
from .switches import gaps, kinks, overlapping, switched, watch


def switches_along(model: Network, segments: Tensor, points: int) -> Tensor:
    """For each segment, the switches of all units between `points` evenly spaced points."""
    weights = box_lattice(points, 1).weights.to(segments).repeat(len(segments), 1)
    line = torch.arange(len(segments), device=segments.device).repeat_interleave(points)
    per_move = torch.zeros_like(line)

    def tally(counts: Tensor, step: Step, value: Tensor) -> None:
        for before, after in gaps(step, value):
            counts += switched(before, after).sum(tuple(range(1, before.ndim)), dtype=torch.int32)

    for batch in overlapping(len(line), model.batch_size):
        watch(model, mix(model, segments, line[batch], weights[batch]), partial(tally, per_move[batch][:-1]))
    # A segment's last move leads to the next segment.
    return per_move.reshape(-1, points)[:, :-1].sum(1)


def units_crossing(model: Network, centres: Tensor, directions: int, radius: float) -> Tensor:
    """For each centre, a span of one corner, the units with a kink inside a random cross-polytope."""
    if not directions:
        raise Undefined("a cross-polytope needs at least one direction")
    size, generator, counts = centres.shape[2], model.device_generator, []
    for group in centres.split(max(1, model.batch_size // (2 * directions))):
        normal = [torch.randn(size, min(size, directions), generator=generator, device=model.device) for _ in group]
        arms = radius * torch.linalg.qr((torch.stack(normal) * movable_at(model, group).mT).to(group)).Q.mT
        counts.append(_units_between(model, group + torch.cat([arms, -arms], 1)))
    return torch.cat(counts)


def _units_between(model: Network, polytopes: Tensor) -> Tensor:
    """The number of units that have vertices on both sides of a kink, for each polytope."""
    ranges: dict[Step, tuple[Tensor, Tensor]] = {}
    first_vertices = polytopes[:, 0].reshape(-1, *model.points.shape[1:])

    def widen(step: Step, value: Tensor) -> None:
        if step.kind == "activation":
            # Flat rows are several times as quick to reduce as images are, and channels come last in memory.
            units = value.squeeze(1).movedim(1, -1)
            by_vertex, shape = units.reshape(len(polytopes), -1, value[0].numel()), (-1, *units.shape[1:])
            low, high = (extreme.view(shape).movedim(-1, 1) for extreme in (by_vertex.amin(1), by_vertex.amax(1)))
            lowest, highest = ranges.get(step, (low, high))
            ranges[step] = lowest.minimum(low), highest.maximum(high)

    # A large model takes one polytope in several batches.
    for vertices in model.batches(polytopes.transpose(0, 1), max(2, model.batch_size // len(polytopes))):
        watch(model, vertices.transpose(0, 1).reshape(-1, *model.points.shape[1:]), widen)
    crossed = [
        torch.stack([(low < k) & (k < high) for k in kinks(step)]).any(0) for step, (low, high) in ranges.items()
    ]
    return torch.stack([model.without_padding(first_vertices, units).flatten(1).sum(1) for units in crossed]).sum(0)
