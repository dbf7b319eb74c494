"""Predicted labels on lattices over spans, and the regions that they form."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from ... import Model, Network, Trees
from ..numerics.rough_passes import deciding_logits, predicted_labels
from .bisection import LogitsAt, bisected_regions
from .lattices import Lattice, box_lattice, components, simplex_lattice
from .refinement import refined_labels
from .spans import CHUNK_VALUES, as_corners, mix, rectangles
from .tree_sweep import tree_regions

# With fewer activations than this, the full grid takes too little time to risk skipping any of it.
_CHEAP_VALUES = 512
# With fewer inputs than this, a network memorises by islands too sharp to show from a distance.
_FEW_INPUTS = 16


def _chunks(model: Model, spans: Iterable[Tensor], lattice: Lattice) -> Iterator[Tensor]:
    size = max(len(lattice.weights) * model.classes, lattice.edges.size)
    for chunk in spans:
        yield from chunk.split(max(1, CHUNK_VALUES // size))


def _lattice_labels(model: Model, spans: Tensor, lattice: Lattice) -> Tensor:
    """The label at every lattice point of every span, as (spans, points)."""
    weights = lattice.weights.to(spans)

    def inputs_at(numbers: Tensor) -> Tensor:
        return mix(model, spans, numbers // len(weights), weights[numbers % len(weights)])

    return predicted_labels(model, inputs_at, len(spans) * len(weights)).reshape(len(spans), -1)


def _can_skip_points(model: Network) -> bool:
    return model.folded.total_values >= _CHEAP_VALUES and model.points[0].numel() >= _FEW_INPUTS


def _logits_on(model: Network, spans: Tensor, lattice: Lattice) -> LogitsAt:
    weights = lattice.weights.to(spans)

    def logits_at(span: Tensor, point: Tensor) -> Tensor:
        return deciding_logits(model, lambda some: mix(model, spans, span[some], weights[point[some]]), len(span))

    return logits_at


def _rectangle_labels(model: Model, boxes: Tensor, side: int, adaptive: bool) -> Tensor:
    lattice = box_lattice(side, 2)
    if adaptive and isinstance(model, Network) and _can_skip_points(model):
        return refined_labels(_logits_on(model, boxes, lattice), len(boxes), side, boxes.device)
    return _lattice_labels(model, boxes, lattice)


def segment_regions(model: Model, segments: Iterable[Tensor], points: int, adaptive: bool) -> Tensor:
    """For each segment, 1 + the number of label changes between `points` evenly spaced points."""
    lattice = box_lattice(points, 1)

    def count(chunk: Tensor) -> Tensor:
        if isinstance(model, Trees) and model.splits_its_inputs:
            return tree_regions(model, chunk, points)
        if adaptive and isinstance(model, Network) and _can_skip_points(model):
            return bisected_regions(_logits_on(model, chunk, lattice), len(chunk), points, chunk.device)
        return 1 + _lattice_labels(model, chunk, lattice).diff().count_nonzero(1)

    return torch.cat([count(chunk) for chunk in _chunks(model, segments, lattice)])


def simplex_regions(model: Model, simplices: Iterable[Tensor], dimensions: int, side: int) -> Tensor:
    """For each simplex, the number of same-label components on its lattice."""
    lattice = simplex_lattice(side, dimensions)
    labels = (_lattice_labels(model, chunk, lattice) for chunk in _chunks(model, simplices, lattice))
    return torch.cat([components(chunk, lattice) for chunk in labels])


def plane_regions(model: Model, triangles: Iterable[Tensor], side: int, border: float, adaptive: bool) -> Tensor:
    """For each triangle, the number of same-label components on the rectangle around it."""
    lattice = box_lattice(side, 2)
    boxes = (rectangles(chunk, border) for chunk in _chunks(model, triangles, lattice))
    return torch.cat([components(_rectangle_labels(model, chunk, side, adaptive), lattice) for chunk in boxes])


def plane_labels(
    model: Model, points: Tensor, side: int = 50, border: float = 0.1, adaptive: bool = True
) -> tuple[Tensor, Tensor]:
    """A picture of the plane through three inputs, as `fragmentation` sees it.

    Returns:
        The labels as (side, side), and each input's (column, row) among them. Columns run from the first
        input towards the second, and rows towards the third.
    """
    triangle = as_corners(model, points[None])
    box = rectangles(triangle, border)
    axes = box[0, 1:] - box[0, 0]
    places = (triangle[0] - box[0, 0]) @ axes.T / axes.square().sum(1) * (side - 1)
    return _rectangle_labels(model, box, side, adaptive).reshape(side, side).T.cpu(), places.cpu()
