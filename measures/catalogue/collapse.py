"""Neural collapse: how tightly the features of each class gather, and how evenly the classes lie apart.

k counts the classes that have examples. If the training set is too large to hold, the values are extrapolated
to it from a sample, which needs four rows of each class in it.
"""

import math
import operator

import torch
from torch import Tensor

from .. import Count, Estimate, Network, Precision, RowCount, measure, propagate, shared
from ..estimators.features.clusters import (
    Clusters,
    classifier_rows,
    cluster_statistic,
    clusters_of,
    share_nearer_another_mean,
    within_variance,
)
from ..estimators.numerics.sampling_error import root
from ..estimators.sensitivity.jacobians import Method
from .geometry import geometric_complexity_embedding


@measure(title="Class-distance normalized variance")
def cdnv(model: Network) -> Estimate:
    """Class-distance normalised variance: the spread within classes over the distance between them.

    The mean over pairs of classes of (Varᵢ + Varⱼ) / (2d²ᵢⱼ). Varᵢ is the mean squared distance of class i's
    features from their mean, and dᵢⱼ the distance between two means (Galanti et al. 2022, arXiv 2112.15121).
    """

    def formula(clusters: Clusters) -> Tensor:
        ratios = (clusters.variances[:, None] + clusters.variances) / (2 * clusters.distances.square())
        return ratios.sum() / (clusters.k * (clusters.k - 1))

    return cluster_statistic(model, formula)


@measure(title="NC1 (within-class variability)")
def nc1(model: Network) -> Estimate:
    """Variability collapse: the within-class covariance of the features, in units of that between classes.

    tr(Σ_W Σ_B⁺) / k (Papyan et al. 2020, arXiv 2008.08186). Σ_W averages over examples, and Σ_B over classes,
    about the mean of their means. The pseudo-inverse keeps at most k − 1 directions, and none in which the
    means differ by no more than the features' rounding error.
    """

    def formula(clusters: Clusters) -> Tensor:
        directions, spreads, _ = torch.linalg.svd(clusters.centred.T, full_matrices=False)
        rank = min(clusters.k - 1, int((spreads > math.sqrt(clusters.k) * clusters.resolution).sum()))
        # Σ_B⁺ / k = DDᵀ for these columns D.
        return within_variance(model, clusters, directions[:, :rank] / spreads[:rank])

    return cluster_statistic(model, formula)


@measure(title="NC2 (simplex geometry)")
def nc2(model: Network) -> Estimate:
    """How far the class means are from a simplex, where all have one length and meet at one angle.

    ‖MMᵀ/‖MMᵀ‖_F − (I − 11ᵀ/k)/√(k − 1)‖_F, where the rows of M are the class means less their own mean
    (after Papyan et al. 2020). It is 0 for any two classes.
    """

    def formula(clusters: Clusters) -> Tensor:
        gram = clusters.centred @ clusters.centred.T
        return _mismatch(gram, torch.eye(clusters.k).to(gram) - 1 / clusters.k)

    return root(cluster_statistic(model, formula))


@measure(title="NC3 (self-duality)")
def nc3(model: Network) -> Estimate:
    """Self-duality: how far the classifier's rows are from the centred class means.

    ‖W/‖W‖_F − M/‖M‖_F‖_F, not squared, with W the last linear layer and M as in `nc2` (Papyan et al. 2020).
    W is not centred, and a single row w stands for (0, w).
    """
    weights = classifier_rows(model)
    return root(cluster_statistic(model, lambda found: _mismatch(weights[found.classes], found.centred)))


def _mismatch(first: Tensor, second: Tensor) -> Tensor:
    """Squared, because a sample's noise adds to the square: that is where the jackknife can remove it."""
    return (first / first.norm() - second / second.norm()).square().sum()


@measure(title="NC4 (nearest-mean disagreement)")
def nc4(model: Network) -> Estimate:
    """The share of training examples on which the network disagrees with the nearest class mean.

    Distances are Euclidean, between features (Papyan et al. 2020).
    """
    return share_nearer_another_mean(model, model.predictions)


@measure(title="Nearest-mean error")
def nearest_mean_error(model: Network) -> Estimate:
    """The training error of the rule that picks the class whose mean features are nearest."""
    return share_nearer_another_mean(model, model.y)


@shared
def _crowding(model: Network) -> Estimate:
    """Σ_{i<j} 1/d²ᵢⱼ over k − 1."""
    return cluster_statistic(model, lambda clusters: clusters.distances.pow(-2).sum() / 2 / (clusters.k - 1))


@measure(cost="geometric_complexity_embedding")
def geometric_collapse(
    model: Network, rows: RowCount = 1024, method: Method = "auto", probes: Count = 8, precision: Precision = 0.02
) -> Estimate:
    """Embedding geometric complexity over the squared distances between class means.

    GC / (k − 1) × Σ_{i<j} 1/d²ᵢⱼ (Munn et al. 2024, arXiv 2405.15706). If the classes are of equal size and
    their inputs satisfy a Poincaré inequality with constant c, `cdnv` is at most c times this. The options
    are those of `geometric_complexity_embedding`.
    """
    crowding = _crowding(model)
    complexity = geometric_complexity_embedding(model, rows, method, probes, precision)
    return propagate(operator.mul, crowding, complexity)


@measure(cost="geometric_complexity_embedding")
def geometric_collapse_bound(
    model: Network, rows: RowCount = 1024, method: Method = "auto", probes: Count = 8, precision: Precision = 0.02
) -> Estimate:
    """The bound that geometric collapse puts on the error of the nearest-mean rule, up to a constant.

    16 (1/p + k/m) × GC × Σ_{i<j} 1/d²ᵢⱼ, for p features and m training examples (after Munn et al. 2024). It
    is a score and no true bound: the unknown Poincaré constant is taken as 1, and the term for the error of
    the empirical GC, which needs a Lipschitz constant, is left out.
    """
    collapse = geometric_collapse(model, rows, method, probes, precision)
    k, p = clusters_of(model).means.shape
    return propagate(lambda value: 16 * (1 / p + k / model.size) * (k - 1) * value, collapse)
