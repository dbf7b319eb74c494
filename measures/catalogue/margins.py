"""Margins, and the measures that led the NeurIPS 2020 competition on predicting generalization (PGDL)."""

import math
from typing import Annotated

import torch
from torch import Tensor

from ...zoo.support.errors import InputError
from .. import (
    Budget,
    Cost,
    Count,
    Estimate,
    Model,
    Network,
    RowCount,
    Step,
    Undefined,
    mean_of,
    measure,
    propagate,
    shared,
)
from ..estimators.features.clusters import Clusters, cluster_statistic
from ..estimators.numerics.quantiles import gamma, quantile
from ..estimators.numerics.rough_passes import predicted_labels
from ..estimators.sensitivity.hidden import activation_at, boundary_distances, constrained_distances
from ..estimators.sensitivity.k_variance import weighted_k_variance
from ..estimators.votes.midpoints import midpoint_accuracy


@measure(direction=-1, title="Output margin")
def margin(model: Model) -> Estimate:
    """γ: the 10th percentile of the true class's score minus the best other.

    Scores are logits for networks and probabilities for trees. The sign is kept, so γ is negative if more
    than a tenth of the training set is misclassified (Jiang et al. 2019, arXiv 1912.02178).
    """
    return gamma(model)


@measure(direction=-1, cost=Cost(1_000, 3_000))
def input_margin(model: Network, rows: RowCount = 1024, level: float = 0.5) -> Estimate:
    """Median first-order distance from an input to the decision boundary, in units of the inputs' spread.

    margin / (‖∇ₓ margin‖ √ν), where ν is the inputs' variance summed over coordinates (Jiang et al. 2018,
    arXiv 1810.00113). They regress on several quantiles; this is the one at `level`, over `rows` training
    examples. Misclassified examples count, with negative distances.
    """
    return _scaled_distance(model, rows, level, None)


@measure(direction=-1, cost=Cost(1_000, 6_000))
def constrained_margin(model: Network, rows: RowCount = 1024, share: float = 0.7) -> Estimate:
    """`input_margin` for moves within the leading principal directions of the inputs.

    These are the fewest directions that hold `share` of the training inputs' variance. It is the first-order form of
    the measure of Mouton et al. 2024 (arXiv 2308.15466), who search for the boundary.
    """
    return quantile(model, constrained_distances(model, rows, share), 0.5)


@measure(title="Gi score", cost=Cost(5_000, 8_000))
def gi_score(model: Model, pairs: Count = 1000, steps: int = 10) -> Estimate:
    """How soon training inputs lose their class as they are mixed with an input of another class.

    With A(α) the accuracy when the other input has the share α, it is the area between α and ∫₀^α A, over the
    area under α, for α up to a half (Schiff et al. 2021, arXiv 2106.04765). This is their variant between
    classes. It is 0 if no input loses its class.
    """
    y = model.y.cpu()
    if (y == y[0]).all():
        raise Undefined("the training rows have only one class")
    first = torch.randint(len(y), (pairs,), generator=model.generator)
    second = first.clone()
    while (alike := y[first] == y[second]).any():
        second[alike] = torch.randint(len(y), (int(alike.sum()),), generator=model.generator)
    shares = (torch.arange(steps, dtype=torch.float64) + 0.5) / (2 * steps)
    points, ends = model.points, torch.stack([first, second]).to(model.x.device)

    def is_lost_at(share: float) -> Tensor:
        labels = predicted_labels(model, lambda some: points[ends[0, some]].lerp(points[ends[1, some]], share), pairs)
        return labels.cpu() != y[first]

    lost = torch.stack([is_lost_at(share) for share in shares.tolist()])
    return mean_of((0.5 - shares) @ lost.double() / (0.5 - shares).sum())


@measure(direction=-1, title="Hidden-layer margin", cost=Cost(1_000, 2_000))
def hidden_margin(model: Network, rows: RowCount = 1024, level: float = 0.5, depth: float = 0.5) -> Estimate:
    """Median first-order distance from a hidden layer to the decision boundary, in units of its spread.

    As `input_margin`, at the output of one activation function: the first for `depth=0`, the last for
    `depth=1`, and by default the middle one, rounded down.
    """
    return _scaled_distance(model, rows, level, activation_at(model, depth))


def _scaled_distance(model: Network, rows: int, level: float, layer: Step | None) -> Estimate:
    if level > 1:
        raise InputError(f"level must be between 0 and 1, not {level}")
    distances, variance = boundary_distances(model, rows, layer)
    if variance.value <= 0:
        raise Undefined("the layer is the same for all examples")
    distance = quantile(model, distances, level)
    if not math.isfinite(sum(distance)):
        raise Undefined("the margin has no gradient at too many examples")
    return propagate(lambda distance, variance: distance / math.sqrt(variance), distance, variance)


@measure(direction=-1, title="k-variance margin", cost=Cost(26_000, 8_000))
def k_variance_margin(
    model: Network,
    k: Annotated[int, Budget(2)] = 100,
    splits: Count = 3,
    classes: Count = 20,
    depth: float = 0.0,
) -> Estimate:
    """The median margin over the spread of the classes at a hidden layer, measured by optimal transport.

    median margin / Σ pᶜ Lᶜ Varₖᶜ over classes c of share pᶜ: the kV-Margin of Chuang et al. 2021 (arXiv
    2106.03314). Varₖᶜ is the W₁ distance between the activations of two disjoint samples of `k` examples, or
    of half the class if it is smaller. Lᶜ is the largest norm of the margin's gradient among them.

    The product is averaged over `splits` samples, in each of at most `classes` random classes. Those with one
    example are left out. `depth` picks the layer as in `hidden_margin`. Varₖ falls as `k` grows, so compare
    values only at one budget.
    """
    spread = weighted_k_variance(model, activation_at(model, depth), k, splits, classes)
    if not spread.value:
        raise Undefined("the layer does not vary within classes, or does not move the margin")
    return propagate(lambda median, spread: median / spread, quantile(model, model.margins, 0.5), spread)


@measure(title="Davies–Bouldin index")
def davies_bouldin(model: Network) -> Estimate:
    """The Davies-Bouldin index of the features: how much each class overlaps with its worst neighbour.

    The mean over classes i of maxⱼ (sᵢ + sⱼ)/dᵢⱼ, where sᵢ is the mean distance of class i's features from
    their mean and dᵢⱼ the distance between two means. Natekar and Sharma 2020 (arXiv 2012.02775) take it at
    the first convolution, max-pooled; name a feature layer to move it.
    """
    return _davies_bouldin(model)


@shared
def _davies_bouldin(model: Network) -> Estimate:
    def formula(clusters: Clusters) -> Tensor:
        return ((clusters.radii[:, None] + clusters.radii) / clusters.distances).amax(1).mean()

    return cluster_statistic(model, formula)


@measure(direction=-1, cost=3_000)
def mixup_accuracy(model: Model, pairs: Annotated[int, Budget(32)] = 4096) -> Estimate:
    """The share of midpoints between two training examples of one class that are given that class.

    Each of `pairs` pairs is a random example and another of its class (Natekar and Sharma 2020).
    """
    return midpoint_accuracy(model, pairs)


@measure(title="Davies–Bouldin × mixup", cost="mixup_accuracy")
def davies_bouldin_mixup(model: Network, pairs: Annotated[int, Budget(32)] = 4096) -> Estimate:
    """`davies_bouldin` × (1 − `mixup_accuracy`), the product that won PGDL (Natekar and Sharma 2020)."""
    index = _davies_bouldin(model)
    return propagate(lambda index, accuracy: index * (1 - accuracy), index, midpoint_accuracy(model, pairs))
