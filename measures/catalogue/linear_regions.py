"""Linear regions: how densely the units of a network switch, between and around training points."""

from .. import Cost, Count, Estimate, Network, NotApplicable, Precision, measure
from ..estimators.numerics.stopping import in_rounds, until_precise
from ..estimators.regions.spans import mean_over_spans, training_spans
from ..estimators.regions.switch_counts import switches_along, units_crossing
from ..estimators.regions.switches import piecewise_linear_units, unit_counts


@measure(cost=Cost(6_000, 4_000))
def linear_regions(model: Network, lines: Count = 100, points: int = 68, precision: Precision = 0.02) -> Estimate:
    """Mean number of linear pieces of the network on the segment between two training points.

    1 + the number of changes in the activation pattern (Hanin and Rolnick 2019), on the first `lines`
    segments of `region_count`. A change is a unit passing a kink, or a max-pool window's new winner.

    Each unit's changes are counted over `points` evenly spaced points, so any number of units may switch
    between two of them. Only a unit that switches twice there is miscounted.
    """
    piecewise_linear_units(model)
    rounds = in_rounds(model, training_spans(model, lines, 2), 8)
    counts = (1 + switches_along(model, segments, points) for segments in rounds)
    return mean_over_spans(model, until_precise(model, counts, precision, least=20), 2)


@measure(title="Cross-polytope crossings", cost=Cost(9_000, 14_000))
def cross_polytope_crossings(
    model: Network, polytopes: Count = 256, directions: int = 20, radius: float = 0.005, precision: Precision = 0.02
) -> Estimate:
    """Mean number of units whose pre-activation changes sign across a small cross-polytope.

    Its vertices are x ± `radius` × vᵢ, for a training point x and `directions` random orthonormal vᵢ, or as
    many as the input has dimensions. Humayun et al. 2024 (arXiv 2402.15555) call this local complexity, and
    those two defaults are their code's. Each of the `polytopes` draws its own point and directions.

    A clipped unit such as ReLU6 counts if it passes either of its kinks.
    """
    if not any(step.kind == "activation" for step in unit_counts(model)):
        raise NotApplicable("the model has no activation function")
    rounds = in_rounds(model, training_spans(model, polytopes, 1), 16)
    counts = (units_crossing(model, centres, directions, radius) for centres in rounds)
    return mean_over_spans(model, until_precise(model, counts, precision, least=48), 1)
