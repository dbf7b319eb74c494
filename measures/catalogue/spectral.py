"""Spectral norms of the folded layers, and the margin bounds built on them."""

import torch

from .. import Cost, Estimate, Network, measure
from ..estimators.weights.operator_norms import spectral_norms
from ..estimators.weights.weight_norms import (
    frobenius_norms,
    layer_weights,
    log_balanced_sum,
    log_over_margin,
    log_product,
    nonzero,
)


@measure(per_example="log_norm", cost=Cost(3_000, 1_000))
def log_spectral_product(model: Network) -> float:
    """Log of the product of the layers' operator norms.

    Σ log ‖Wᵢ‖₂. A convolution's norm is that of the map it computes, at its own input size, stride, padding,
    dilation and groups, to about 1e-4. Equation 32 of Jiang et al. 2019 (arXiv 1912.02178) squares
    the product.
    """
    return log_product(model, spectral_norms(model))


@measure(per_example="log_norm", cost="log_spectral_product")
def log_flattened_spectral_product(model: Network) -> float:
    """Log of the product of the spectral norms of the kernels, each flattened to a matrix.

    Σ log ‖Wᵢ‖₂ with a row for each output channel (Yoshida and Miyato 2017, arXiv 1705.10941). This common
    shortcut ignores how patches overlap, so it does not bound what a convolution does to its input.
    """
    return log_product(model, spectral_norms(model, flattened=True))


@measure(per_example="log_norm", cost="log_spectral_product")
def log_spectral_product_over_margin(model: Network, flattened: bool = False) -> Estimate:
    """Log of the product of the layers' operator norms, over the margin.

    log(Π‖Wᵢ‖₂ / γ). Equation 31 of Jiang et al. 2019 squares the ratio. `flattened` takes the norms of
    flattened kernels instead.
    """
    return log_over_margin(model, log_product(model, spectral_norms(model, flattened)))


@measure(per_example="log_square")
def log_spectral_sum(model: Network, flattened: bool = False) -> Estimate:
    """Log of the sum of squared operator norms, once the layers are rescaled to equal norms.

    log(d × (Π‖Wᵢ‖²₂)^(1/d)), equation 35 of Jiang et al. 2019. `flattened` takes the norms of flattened
    kernels instead.
    """
    return log_balanced_sum(model, Estimate(log_product(model, spectral_norms(model, flattened))))


@measure(per_example="log_square")
def log_spectral_sum_over_margin(model: Network, flattened: bool = False) -> Estimate:
    """Log of the sum of squared operator norms, once rescaled to equal norms and a margin of 1.

    log(d × (Π‖Wᵢ‖²₂ / γ²)^(1/d)), equation 34 of Jiang et al. 2019. `flattened` takes the norms of
    flattened kernels instead.
    """
    return log_balanced_sum(model, log_spectral_product_over_margin(model, flattened))


@measure(per_example="square", title="Sum of stable ranks")
def stable_rank_sum(model: Network, flattened: bool = False) -> float:
    """The sum of the layers' stable ranks.

    Σ ‖Wᵢ‖²_F / ‖Wᵢ‖²₂, equation 33 of Jiang et al. 2019. The Frobenius norm is the kernel's, so a
    convolution's term can be below 1. `flattened` takes the spectral norms of flattened kernels instead.
    """
    return float((frobenius_norms(model) / nonzero(model, spectral_norms(model, flattened))).square().sum())


@measure(per_example="norm", title="Spectral distance from initialization")
def spectral_distance_from_init(model: Network, flattened: bool = False) -> float:
    """How far training moved the layers, in operator norm.

    √Σ‖Wᵢ − Wᵢ⁰‖²₂. Its square is equation 41 of Jiang et al. 2019. `flattened` takes the norms of flattened
    kernels instead.
    """
    return float(spectral_norms(model, flattened, from_init=True).norm())


@measure(per_example="log_norm", title="Log Bartlett complexity")
def log_bartlett_complexity(model: Network, flattened: bool = False) -> Estimate:
    """Log of the spectral complexity of Bartlett, Foster and Telgarsky, over the margin.

    log(Π‖Wᵢ‖₂ / γ × (Σ (‖Wᵢ − Wᵢ⁰‖₂,₁ / ‖Wᵢ‖₂)^⅔)^(3/2)) (Bartlett et al. 2017, arXiv 1706.08498). The (2,1)
    norm adds up the Euclidean norms of each output's weights. `flattened` takes the spectral norms of
    flattened kernels instead.
    """
    moved = layer_weights(model, from_init=True)
    two_one_norms = torch.stack([weight.double().flatten(1).norm(dim=1).sum() for weight in moved]).cpu()
    return _log_complexity(model, two_one_norms, 2 / 3, flattened)


@measure(per_example="log_norm", title="Log Neyshabur complexity")
def log_neyshabur_complexity(model: Network, flattened: bool = False) -> Estimate:
    """Log of the spectral complexity of Neyshabur, Bhojanapalli and Srebro, over the margin.

    log(Π‖Wᵢ‖₂ / γ × √Σ ‖Wᵢ‖²_F / ‖Wᵢ‖²₂) (Neyshabur et al. 2018, arXiv 1707.09564), without the bound's
    factors for depth and width. `flattened` takes the spectral norms of flattened kernels instead.
    """
    return _log_complexity(model, frobenius_norms(model), 2, flattened)


@measure(per_example="log_norm", title="Log Neyshabur complexity, initialization")
def log_neyshabur_complexity_from_init(model: Network, flattened: bool = False) -> Estimate:
    """`log_neyshabur_complexity` with the Frobenius norms measured from the initial weights.

    log(Π‖Wᵢ‖₂ / γ × √Σ ‖Wᵢ − Wᵢ⁰‖²_F / ‖Wᵢ‖²₂). Equation 29 of Jiang et al. 2019 is its square. `flattened`
    takes the spectral norms of flattened kernels instead.
    """
    return _log_complexity(model, frobenius_norms(model, from_init=True), 2, flattened)


def _log_complexity(model: Network, sizes: torch.Tensor, power: float, flattened: bool) -> Estimate:
    """log(Π‖Wᵢ‖₂ / γ × (Σ (sizeᵢ / ‖Wᵢ‖₂)^power)^(1/power))."""
    norms = spectral_norms(model, flattened)
    return log_over_margin(model, log_product(model, norms) + (sizes / norms).pow(power).sum().log() / power)
