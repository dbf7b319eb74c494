"""Geometry: how fast, in how many directions and with how many kinks the network varies near its data."""

from typing import Annotated

import torch
from torch import Tensor

from ...zoo.support.errors import InputError
from .. import Budget, Cost, Count, Estimate, Network, Precision, RowCount, Undefined, measure
from ..estimators.features.feature_spectrum import spectrum_without
from ..estimators.numerics.sampling_error import extrapolated, noisy_mean
from ..estimators.sensitivity.jacobians import Method, jacobian_ranks, squared_norms
from ..estimators.sensitivity.kink_density import kink_density


@measure(cost=5_000)
def geometric_complexity(
    model: Network, rows: RowCount = 1024, method: Method = "auto", probes: Count = 8, precision: Precision = 0.02
) -> Estimate:
    """Mean squared Frobenius norm of the logits' Jacobian with respect to the input.

    GC = mean ‖∂f/∂x‖²_F over `rows` training examples (Dherin et al. 2022, arXiv 2209.13083).

    `method="exact"` takes a backward pass for each output. `"probes"` takes `probes` passes, each for a
    random group of outputs with random signs, and is unbiased. `"auto"` is exact for up to 16 outputs, except
    that a large network gets three probes and stops at `precision`.
    """
    return squared_norms(model, "logits", rows, method, probes, precision).mean(model)


@measure(title="Geometric complexity of the features", cost=Cost(8_000, 5_000))
def geometric_complexity_embedding(
    model: Network, rows: RowCount = 1024, method: Method = "auto", probes: Count = 8, precision: Precision = 0.02
) -> Estimate:
    """Mean squared Frobenius norm of the features' Jacobian with respect to the input.

    The embedding GC of Munn et al. 2024 (arXiv 2405.15706). The options are those of `geometric_complexity`.
    """
    return squared_norms(model, "features", rows, method, probes, precision).mean(model)


@measure(cost="geometric_complexity")
def total_variation(
    model: Network, rows: RowCount = 1024, method: Method = "auto", probes: Count = 8, precision: Precision = 0.02
) -> Estimate:
    """Mean Frobenius norm of the logits' Jacobian with respect to the input.

    TV = mean ‖∂f/∂x‖_F (Patel and Montúfar 2025, arXiv 2412.18283). The options are those of
    `geometric_complexity`. The root of a probed square is too small on average, which is corrected to second
    order.
    """
    squares, variances = squared_norms(model, "logits", rows, method, probes, precision)
    relative = torch.where(squares > 0, variances / squares.square(), 0)
    norms = squares.sqrt() * (1 + relative / 8)
    return noisy_mean(norms, squares * relative / 4, model.unseen(len(norms)))


@measure(cost=Cost(6_000, 2_000))
def local_rank(
    model: Network, rows: Annotated[int, Budget(4)] = 128, threshold: float = 0.01, precision: Precision = 0.02
) -> Estimate:
    """Mean number of input directions that move the features.

    The count of singular values of ∂features/∂x above `threshold`, averaged over `rows` training examples
    (Patel and Montúfar 2025, arXiv 2412.18283). The threshold is absolute, so rescaling the features moves
    the count. An example costs a backward pass for each feature, hence the few rows.
    """
    return model.mean(jacobian_ranks(model, rows, threshold, precision))


@measure(cost=Cost(9_000, 8_000))
def local_complexity(
    model: Network,
    rows: RowCount = 1024,
    draws: Annotated[int, Budget(64)] = 2048,
    sigma: float = 0.01,
    weight_noise: float = 0.0,
    precision: Precision = 0.02,
) -> Estimate:
    """The density of ReLU kinks around the training data.

    LC = Σᵢ E[‖∇ₓaᵢ‖ φ_σ(aᵢ)] over the ReLU units i that have an active path to the output when at their kink
    (Patel and Montúfar 2025, arXiv 2412.18283). aᵢ is the pre-activation, bias included, and φ_σ the normal
    density of standard deviation `sigma`. The expectation is over `rows` training examples and over noise of
    that size on every other unit's bias. `weight_noise` is the standard deviation of noise on the folded
    weights.

    Each position of a convolution is a unit with a bias of its own. Leaky ReLUs count, and so do both kinks
    of a ReLU6 or a hard tanh; those of a max pool do not. Each of `draws` draws, and at least two a row,
    differentiates one unit, picked in proportion to φ_σ(aᵢ), which is unbiased.
    """
    if not sigma:
        raise InputError("local_complexity.sigma must be positive")
    return kink_density(model, rows=rows, draws=draws, sigma=sigma, weight_noise=weight_noise, precision=precision)


@measure
def effective_rank(model: Network) -> Estimate:
    """The number of dimensions that the training features use.

    exp(−Σ pᵢ log pᵢ), where pᵢ are the singular values of the uncentred feature matrix, scaled to sum to 1
    (Roy and Vetterli 2007).
    """

    def rank_without(left_out: Tensor) -> Tensor:
        spectrum = spectrum_without(model, left_out)
        if not spectrum.sum():
            raise Undefined("the features are all zero")
        return torch.special.entr(spectrum / spectrum.sum()).sum().exp()

    return extrapolated(model, rank_without)
