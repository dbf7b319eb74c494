"""In how many directions of the weights the training loss is flat, and how flat."""

import math

from .. import Cost, Count, Estimate, Network, measure
from ..estimators.curvature.langevin import mean_loss_rises
from ..estimators.curvature.last_layer import head_inputs, head_weight, kronecker_spectrum
from ..estimators.numerics.sampling_error import mean_of_few


@measure
def relative_flatness(model: Network) -> Estimate:
    """The curvature of the loss in the last layer, weighted by that layer's own weights W.

    Mean of ‖φ‖² tr(SWWᵀ), with φ the layer's input and S = diag(p) − ppᵀ (Petzka et al. 2021, arXiv 2001.00939).
    Rescaling all the features against W by one factor leaves it unchanged.
    """
    features, p, weight = head_inputs(model), model.logits.double().softmax(1), head_weight(model)
    traces = p @ weight.square().sum(1) - (p @ weight).square().sum(1)
    return model.mean(features.square().sum(1) * traces)


@measure
def effective_dimensionality(model: Network, prior: float = 1.0) -> float:
    """The number of directions that the training set pins down: Σ λ / (λ + `prior`).

    After Maddox et al. 2020 (arXiv 2003.02139), who take λ from the Hessian of the mean loss. Here they are the
    eigenvalues of the summed loss's curvature in the last layer, as `approximate_leave_one_out` defines it.
    """
    eigenvalues = kronecker_spectrum(model).eigenvalues
    return float((eigenvalues / (eigenvalues + prior)).sum())


@measure(per_example="square", cost=Cost(50_000, 50_000), version=2)
def local_learning_coefficient(
    model: Network,
    chains: Count = 4,
    steps: int = 50,
    batch: int = 64,
    step_size: float = 1e-5,
    localization: float = 100.0,
) -> Estimate:
    """mβ times the mean rise of the loss along a Langevin chain that is held near the weights, with β = 1 / log m.

    The estimator of Lau et al. 2023 (arXiv 2308.12108), in the folded weights and biases. The first half of each
    chain's `steps` is discarded. The default chains are too short to reach equilibrium, so compare values only
    at equal options. A chain that diverges makes the value `undefined`.
    """
    weight = model.size / math.log(model.size)
    rises = mean_loss_rises(
        model, chains=chains, steps=steps, batch=batch, step_size=step_size, weight=weight, localization=localization
    )
    return mean_of_few(weight * rises)
