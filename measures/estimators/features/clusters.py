"""The features grouped by class, in float64, with no array larger than classes² or classes × features."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ....zoo.networks.outputs import score_per_class
from ... import Estimate, Network, NotApplicable, Undefined, shared
from ..numerics.sampling_error import extrapolated

_CHUNK_VALUES = 2**22
_LEAST_SAMPLED_ROWS = 4
_REDRAWN_MEANS = 8


@dataclass(frozen=True)
class Clusters:
    """One entry for each class that has examples."""

    classes: Tensor
    counts: Tensor
    means: Tensor
    variances: Tensor
    """Mean squared distance from the class's mean."""
    radii: Tensor
    """Mean distance from the class's mean."""
    resolution: float
    """Distances between means below this are the features' rounding error."""
    removed: Tensor
    """Rows whose outer products are missing from the within-class scatter, if examples were left out."""

    @property
    def k(self) -> int:
        return len(self.classes)

    @property
    def centred(self) -> Tensor:
        """The means, less their own mean."""
        centred = self.means - self.means.mean(0)
        if centred.norm(dim=1).max() <= self.resolution:
            raise Undefined("all classes have the same mean features")
        return centred

    @property
    def distances(self) -> Tensor:
        """Between the means, with an infinite diagonal, so that a class paired with itself adds nothing."""
        centred = self.centred
        distances = torch.cdist(centred, centred).fill_diagonal_(math.inf)
        # Distances from inner products keep only half of float64's digits.
        if distances.min() <= max(self.resolution, 1e-7 * float(centred.norm(dim=1).max())):
            first, second = sorted(int(self.classes[i]) for i in divmod(int(distances.argmin()), self.k))
            raise Undefined(f"classes {first} and {second} have the same mean features")
        return distances


def row_chunks(model: Network, width: int = 0) -> Iterator[Tensor]:
    """Indices of all rows held, few enough at a time to copy their features, or `width` values each."""
    rows, width = len(model.y), max(width, model.features.shape[1])
    return iter(torch.arange(rows, device=model.device).split(max(1, _CHUNK_VALUES // width)))


@shared
def _membership(model: Network) -> tuple[Tensor, Tensor, Tensor]:
    """The classes present, each row's position among them, and their sizes."""
    classes, member, counts = model.y.unique(return_inverse=True, return_counts=True)
    if len(classes) < 2:
        raise Undefined("all examples are of one class")
    if model.unseen(len(member)) and counts.min() < _LEAST_SAMPLED_ROWS:
        raise Undefined(
            f"the {len(member)} rows sampled hold only {int(counts.min())} of class "
            f"{int(classes[counts.argmin()])}, too few to estimate its mean; raise the budget"
        )
    if counts.max() < 2:
        raise Undefined("no class has two examples")
    return classes, member, counts


def _class_sums(values: Tensor, member: Tensor, k: int) -> Tensor:
    return values.new_zeros(k, *values.shape[1:]).index_add_(0, member, values)


def _residuals(model: Network, means: Tensor, rows: Tensor) -> Tensor:
    return model.features[rows].double() - means[_membership(model)[1][rows]]


@shared
def clusters_of(model: Network) -> Clusters:
    classes, member, counts = _membership(model)
    k, features = len(classes), model.features
    means = features.new_zeros(k, features.shape[1], dtype=torch.float64)
    for rows in row_chunks(model):
        means.index_add_(0, member[rows], features[rows].double())
    means /= counts[:, None]
    lengths = torch.cat([_residuals(model, means, rows).norm(dim=1) for rows in row_chunks(model)])
    variances, radii = (_class_sums(power, member, k) / counts for power in (lengths.square(), lengths))
    resolution = 4 * torch.finfo(features.dtype).eps * float(means.norm(dim=1).max())
    return Clusters(classes, counts, means, variances, radii, resolution=resolution, removed=means[:0])


def _without(model: Network, left_out: Tensor) -> Clusters:
    """The clusters of the other rows, at a cost that depends only on those left out."""
    whole = clusters_of(model)
    if not len(left_out):
        return whole
    member, residuals = _membership(model)[1][left_out], _residuals(model, whole.means, left_out)
    counts = (whole.counts - member.bincount(minlength=whole.k)).clamp_min(1)
    shifts = -_class_sums(residuals, member, whole.k) / counts[:, None]
    lengths = residuals.norm(dim=1)
    squares = (whole.counts * whole.variances - _class_sums(lengths.square(), member, whole.k)) / counts
    radii = (whole.counts * whole.radii - _class_sums(lengths, member, whole.k)) / counts
    variances = (squares - shifts.square().sum(1)).clamp_min(0)
    # Radii have no update formula. As the mean moves, they shrink as the root mean square distance does.
    radii = torch.where(squares > 0, radii * (variances / squares).sqrt(), 0)
    removed = torch.cat([residuals, shifts * counts[:, None].double().sqrt()])
    return replace(whole, counts=counts, means=whole.means + shifts, variances=variances, radii=radii, removed=removed)


def cluster_statistic(model: Network, formula: Callable[[Clusters], float | Tensor]) -> Estimate:
    """A formula's value on the training set's clusters, exact unless `model.x` is a sample."""
    return extrapolated(model, lambda left_out: formula(_without(model, left_out)))


@shared
def _scatter_root(model: Network) -> Tensor:
    """R with RᵀR = Σ (h − μ)(h − μ)ᵀ, and no more rows than there are features or examples."""
    means = clusters_of(model).means
    root = means[:0]
    for rows in row_chunks(model):
        root = torch.cat([root, _residuals(model, means, rows)])
        root = torch.linalg.qr(root, mode="r").R if len(root) > root.shape[1] else root
    return root


def within_variance(model: Network, clusters: Clusters, directions: Tensor) -> Tensor:
    """tr(Dᵀ Σ_W D), for the within-class covariance Σ_W and the columns D of `directions`."""
    total, removed = ((rows @ directions).square().sum() for rows in (_scatter_root(model), clusters.removed))
    return (total - removed).clamp_min(0) / clusters.counts.sum()


def share_nearer_another_mean(model: Network, classes: Tensor) -> Estimate:
    """The share of training examples whose nearest class mean is not that of their entry in `classes`."""
    share, stderr = model.mean(_nearest_means(model) != classes)
    if not stderr:
        return Estimate(share)
    # The means of a sample are noisy too. How far the share moves with as much noise again shows what that costs.
    moves = (_nearest_redrawn_means(model) != classes).double().mean(1) - share
    return Estimate(share, math.sqrt(stderr**2 + float(moves.square().mean())))


@shared
def _nearest_means(model: Network) -> Tensor:
    return _nearest_of(model, clusters_of(model).centred)


@shared
def _nearest_redrawn_means(model: Network) -> Tensor:
    """As (draws, rows), with the means moved by their rows' residuals under random signs: the wild bootstrap."""
    clusters, member, nearest = clusters_of(model), _membership(model)[1], []
    scale = math.sqrt(model.unseen(len(member))) / clusters.counts[:, None]
    for _ in range(_REDRAWN_MEANS):
        signs = (2 * torch.randint(2, (len(member), 1), generator=model.generator) - 1).to(member.device)
        sums = torch.zeros_like(clusters.means)
        for rows in row_chunks(model):
            sums.index_add_(0, member[rows], signs[rows] * _residuals(model, clusters.means, rows))
        nearest.append(_nearest_of(model, clusters.centred + scale * sums))
    return torch.stack(nearest)


def _nearest_of(model: Network, centred_means: Tensor) -> Tensor:
    """The class whose mean is nearest to each training example's features."""
    clusters, member = clusters_of(model), _membership(model)[1]
    centre = clusters.means.mean(0)
    # In a sample, an example pulls its own class's mean towards it, and every mean is noisy. The first lowers
    # the error twice as much as the second raises it, so half of the pull is undone.
    stretch = 1 + model.unseen(len(member)) / (2 * (clusters.counts - 1).clamp_min(1).double())
    nearest = []
    for rows in row_chunks(model, clusters.k):
        distances = torch.cdist(model.features[rows] - centre, centred_means)
        distances[torch.arange(len(rows), device=rows.device), member[rows]] *= stretch[member[rows]]
        nearest.append(distances.argmin(1))
    return clusters.classes[torch.cat(nearest)]


def classifier_rows(model: Network) -> Tensor:
    """The last layer's weights, a row for each class, provided that it maps the features to the classes."""
    layer = model.classifier
    features, read = model.embed(model.x[:2])[1], model.classifier_input(model.x[:2])
    rows = score_per_class(layer.weight.flatten(1).T).T
    fits = rows.shape == (model.classes, features.shape[1]) and read.shape == features.shape
    if not fits or not torch.allclose(read, features, equal_nan=True):
        raise NotApplicable(f"the last linear layer, {layer.name}, does not map the features to the classes")
    return rows.double()
