"""Random segments and simplices between training points, and the points inside them.

A span is given by its corners, as a tensor of shape (spans, corners, input values).
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import Estimate, Model, Network, Undefined, mean_of, shared
from ...views.model import finite

CHUNK_VALUES = 2**22
"""How many values a chunk of corners or scores may hold."""


@shared
def corner_rows(model: Model, count: int, corners: int) -> Tensor:
    """`count` independent draws of `corners` distinct rows. Fewer draws are the start of more."""
    held = len(model.points)
    if held < corners:
        raise Undefined(f"it needs {corners} distinct training examples, and there are {held}")
    uniform = torch.rand(count, corners, dtype=torch.float64, generator=model.generator)
    rows = (uniform * (held - torch.arange(corners))).long()
    # Each draw is a rank among the rows that the earlier ones left.
    for earlier in reversed(range(corners - 1)):
        rows[:, earlier + 1 :] += rows[:, earlier + 1 :] >= rows[:, earlier, None]
    return rows


def as_corners(model: Model, inputs: Tensor) -> Tensor:
    """Inputs of shape (spans, corners, …), flattened and in the precision that they are mixed in."""
    # A tree's answer can turn on the last bit of a float32, so points for it are rounded only once.
    inputs = inputs.to(model.device, model.dtype) if isinstance(model, Network) else inputs.double()
    return finite(inputs.reshape(*inputs.shape[:2], -1), "the inputs")


def training_spans(model: Model, count: int, corners: int) -> Iterator[Tensor]:
    """Spans whose corners are distinct training points, in chunks."""
    chunk = max(1, CHUNK_VALUES // (corners * model.points[0].numel()))
    for rows in corner_rows(model, count, corners).to(model.x.device).split(chunk):
        yield as_corners(model, model.points[rows])


def mean_over_spans(model: Model, counts: Tensor, corners: int) -> Estimate:
    """If the rows held are a sample, it adds at most the error of as many spans as they make with no row shared."""
    mean, stderr = mean_of(counts)
    held = len(model.x)
    return Estimate(mean, stderr * math.sqrt(1 + model.unseen(held) * len(counts) * corners / held))


def movable_at(model: Model, corners: Tensor) -> Tensor:
    """For each flat point, 1 for the values that a random move may change."""
    points = corners.reshape(-1, *model.points.shape[1:])
    return model.without_padding(points, model.movable.expand_as(points)).reshape(corners.shape)


def rays(model: Model, count: int, length: float) -> Iterator[Tensor]:
    """The training segments, each turned about its start to a random direction and scaled by `length`."""
    for segments in training_spans(model, count, 2):
        start, end = segments.unbind(1)
        direction = torch.stack([torch.randn(start.shape[1], generator=model.generator) for _ in start])
        reach = length * (end - start).norm(dim=1, keepdim=True)
        yield torch.stack([start, start + reach * F.normalize(direction.to(start) * movable_at(model, start))], 1)


def hull_segments(model: Model, count: int, corners: int) -> Iterator[Tensor]:
    """Segments whose ends are each uniform on a simplex of `corners` random training points."""
    if not corners:
        raise Undefined("a point of the hull needs at least one corner")
    chunk = max(1, CHUNK_VALUES // (2 * corners * model.points[0].numel()))
    rows = corner_rows(model, 2 * count, corners).to(model.x.device)
    shares = F.normalize(torch.empty(rows.shape).exponential_(generator=model.generator), p=1)
    for these, weights in zip(rows.split(2 * chunk), shares.split(2 * chunk), strict=True):
        simplices = as_corners(model, model.points[these])
        yield (weights.to(simplices)[:, None] @ simplices).reshape(len(these) // 2, 2, -1)


def rectangles(triangles: Tensor, border: float) -> Tensor:
    """Three corners of each triangle's bounding rectangle, widened by the share `border` on every side.

    They are an origin, the end of the side along the triangle's first edge, and the end of the other side.
    """
    first, base, other = triangles[:, 0], *(triangles[:, 1:] - triangles[:, :1]).unbind(1)
    foot = ((other * base).sum(1, keepdim=True) / base.square().sum(1, keepdim=True)).nan_to_num(0, 0, 0)
    width, height = (foot.clamp_min(1) - foot.clamp_max(0)) * base, other - foot * base
    origin = first + foot.clamp_max(0) * base - border * (width + height)
    return torch.stack([origin, origin + (1 + 2 * border) * width, origin + (1 + 2 * border) * height], 1)


def mix(model: Model, spans: Tensor, which: Tensor, weights: Tensor) -> Tensor:
    """Inputs for the model: row i is the sum of the corners of span `which[i]`, weighted by `weights[i]`."""
    corners = spans.shape[1]
    rows = which[:, None] * corners + torch.arange(corners, device=which.device)
    points = F.embedding_bag(rows, spans.flatten(0, 1), mode="sum", per_sample_weights=weights.to(spans))
    return points.reshape(-1, *model.points.shape[1:]).to(torch.promote_types(model.points.dtype, torch.float32))


def on_segment(position: Tensor) -> Tensor:
    """The weights of a segment's two ends at each position from 0 to 1."""
    return torch.stack([1 - position, position], 1)
