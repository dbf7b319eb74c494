"""Region counts: how many connected pieces of one predicted label lie between training points."""

from typing import Annotated

import torch

from .. import (
    Budget,
    Cost,
    Count,
    Estimate,
    Model,
    Network,
    NotApplicable,
    Precision,
    Trees,
    Undefined,
    measure,
    shared,
)
from ..estimators.numerics.stopping import in_rounds, until_precise
from ..estimators.regions.labelling import plane_regions, segment_regions, simplex_regions
from ..estimators.regions.network_sweep import network_regions
from ..estimators.regions.spans import hull_segments, mean_over_spans, rays, training_spans
from ..estimators.regions.switches import piecewise_linear_units
from ..estimators.regions.tree_sweep import tree_regions

LatticeCount = Annotated[int, Budget(2)]
"""A number of simplices or planes, each of which costs many lines."""

_EFFORT = 250_000_000


@measure(cost=12_000)
def region_count(
    model: Model, lines: Count = 1000, points: int = 200, adaptive: bool = True, precision: Precision = 0.015
) -> Estimate:
    """Mean number of same-label regions on the segment between two training points.

    On each of `lines` segments between distinct training examples, 1 + the number of label changes over
    `points` evenly spaced points, ends included (Li et al. 2025, who take 100 lines).

    With `adaptive`, a network runs only where its logits on a coarser grid leave the count in doubt. That
    can miss a narrow region: on under 1% of lines, for the trained networks tried. Other models always
    get the full grid's count, and so do networks that are tiny or have fewer than 16 inputs.
    """
    rounds = in_rounds(model, training_spans(model, lines, 2), 128)
    counts = (segment_regions(model, [segments], points, adaptive) for segments in rounds)
    return mean_over_spans(model, until_precise(model, counts, precision, least=200), 2)


@measure(title="Exact region count", cost=Cost(17_000, 300))
def region_count_exact(
    model: Network | Trees, lines: Count = 1000, effort: Annotated[int, Budget(_EFFORT)] = _EFFORT
) -> Estimate:
    """The region count on the same segments with no grid, so that narrow regions count too.

    Trees and forests are cut at their thresholds. A piecewise-linear network is cut at every kink of its
    activations and max-pools, then at every crossing of its top logits. Regions narrower than rounding are
    lost: a few millionths of a segment for a float32 network.

    A network needs a pass for each kink, so one line costs about units × activations. Where `lines` of them
    would cost more than `effort`, only the first that fit are used, and the standard error is larger.
    """
    if isinstance(model, Trees):
        if not model.splits_its_inputs:
            raise NotApplicable("the trees are behind a pipeline's steps, which may bend a segment")
        counts = [tree_regions(model, part) for part in training_spans(model, lines, 2)]
        return mean_over_spans(model, torch.cat(counts), 2)
    cost = max(1, sum(piecewise_linear_units(model).values())) * model.folded.total_values
    if effort < (least := min(lines, 4) * cost):
        raise Undefined(f"the network has too many kinks to follow: it needs an effort of {least} or more")
    segments = training_spans(model, min(lines, effort // cost), 2)
    return mean_over_spans(model, torch.cat([network_regions(model, part) for part in segments]), 2)


@measure(title="Region count, random directions", cost=Cost(5_000, 3_000))
def region_count_random_direction(
    model: Model, lines: Count = 250, points: int = 200, length: float = 1.0, adaptive: bool = True
) -> Estimate:
    """The region count on segments that leave a training point in a uniformly random direction.

    Each is `length` times as long as the distance from its start to another random training point, so the
    count does not depend on the inputs' units. The other options are those of `region_count`.
    """
    return mean_over_spans(model, segment_regions(model, rays(model, lines, length), points, adaptive), 2)


@measure(title="Region count, convex hull", cost=Cost(6_000, 5_000))
def region_count_hull(
    model: Model, lines: Count = 250, points: int = 200, corners: int = 3, adaptive: bool = True
) -> Estimate:
    """The region count on segments between two random points of the training set's convex hull.

    Each end is uniform on the simplex of `corners` random training points. A mixture of the whole set would
    put every end next to the mean. The other options are those of `region_count`.
    """
    counts = segment_regions(model, hull_segments(model, lines, corners), points, adaptive)
    return mean_over_spans(model, counts, 2 * corners)


@shared
def _on_simplices(model: Model, dimensions: int, simplices: int, points: int) -> Estimate:
    spans = training_spans(model, simplices, dimensions + 1)
    return mean_over_spans(model, simplex_regions(model, spans, dimensions, points), dimensions + 1)


@measure(title="Region count, 2-D", cost=Cost(3_000, 5_000))
def region_count_2d(model: Model, simplices: LatticeCount = 100, points: int = 10) -> Estimate:
    """Mean number of connected same-label regions in the triangle of three training points.

    Each of `simplices` triangles gets a lattice of `points` points an edge (Li et al. 2025). Two points are
    neighbours if one step of weight moves from one corner to another, so an inner point has six.
    """
    return _on_simplices(model, 2, simplices, points)


@measure(title="Region count, 3-D", cost=3_000)
def region_count_3d(model: Model, simplices: LatticeCount = 100, points: int = 5) -> Estimate:
    """As `region_count_2d`, in the tetrahedron of four training points.

    The authors' code joins only neighbours along an axis from three dimensions up. That splits convex
    regions, so its counts are higher.
    """
    return _on_simplices(model, 3, simplices, points)


@measure(title="Region count, 4-D", cost=Cost(3_000, 4_000))
def region_count_4d(model: Model, simplices: LatticeCount = 64, points: int = 5) -> Estimate:
    """As `region_count_3d`, in the simplex of five training points."""
    return _on_simplices(model, 4, simplices, points)


@measure(title="Region count, 5-D", cost=Cost(8_000, 7_000))
def region_count_5d(model: Model, simplices: LatticeCount = 64, points: int = 5) -> Estimate:
    """As `region_count_3d`, in the simplex of six training points."""
    return _on_simplices(model, 5, simplices, points)


@measure(cost=Cost(14_000, 16_000))
def fragmentation(
    model: Model, planes: LatticeCount = 32, points: int = 50, border: float = 0.1, adaptive: bool = True
) -> Estimate:
    """Mean number of connected same-label regions in the plane through three training points.

    Each of `planes` planes is cut to the three points' bounding rectangle, widened by the share `border` on
    every side, and labelled on a `points` × `points` grid with 8 neighbours (Somepalli et al. 2022). The
    three examples are distinct, and of any classes. `adaptive` is as in `region_count`.
    """
    return mean_over_spans(model, plane_regions(model, training_spans(model, planes, 3), points, border, adaptive), 3)
