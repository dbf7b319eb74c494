"""How sharply the training loss curves and rises around the trained parameters."""

import math
import operator
from typing import Annotated

import torch
from torch import Tensor

from .. import Budget, Cost, Estimate, Network, Precision, RowCount, measure, propagate
from ..estimators.curvature.ascent import largest_rise
from ..estimators.curvature.gauss_newton import (
    gauss_newton_trace,
    is_linear_in_each_parameter,
    linearised_cross_entropy,
)
from ..estimators.curvature.hessian import hutchinson_trace
from ..estimators.curvature.importance import hard_rows, mean_on_hard_rows
from ..estimators.curvature.objective import Objective, cross_entropy, derivatives, training_gradient
from ..estimators.curvature.row_gradients import mean_squared_gradient
from ..estimators.curvature.top_curvature import top_eigenvalue
from ..estimators.curvature.trilinear import TrilinearConvolutions


@measure(title="Top Hessian eigenvalue", cost=Cost(35_000, 40_000))
def hessian_top_eigenvalue(
    model: Network, rows: RowCount = 1024, tolerance: float = 3e-3, precision: Precision = 0.02
) -> Estimate:
    """The largest eigenvalue of the Hessian of the mean cross-entropy.

    The Hessian is in all the model's own parameters, unfolded and frozen ones included, in eval mode, as in
    PyHessian (Yao et al. 2020, arXiv 1912.07145). This is the largest eigenvalue, not the largest in size.
    Lanczos iteration finds it, and stops at the relative `tolerance`; the error left is usually far smaller.

    A training set of more than `rows` examples is sampled in favour of those fitted worst, and reweighted.
    The eigenvector of a sample curves too much on that sample and too little on a fresh one, so the value is
    the geometric mean of the two. A large network is searched on half of `rows`.
    """
    return top_eigenvalue(model, rows, tolerance, precision)


@measure(cost=Cost(30_000, 9_000))
def hessian_trace(
    model: Network, rows: RowCount = 1024, probes: Annotated[int, Budget(2)] = 2, precision: Precision = 0.02
) -> Estimate:
    """The trace of the Hessian of the mean cross-entropy.

    The Hessian and `rows` are those of `hessian_top_eigenvalue`. For its Gauss-Newton part, each example gets
    `probes` random directions among its logits; with two classes that is exact. An example that holds much of
    the trace gets 16. In a piecewise-linear network
    that uses each parameter once, the rest has no trace. In any other, it gets Hutchinson's estimate on a
    quarter as many rows but at least 64, with `probes` random directions among the parameters for each small batch.
    """
    objective = Objective(model)
    gauss_newton = gauss_newton_trace(objective, rows, probes, precision)
    if is_linear_in_each_parameter(objective.folded):
        return gauss_newton
    objective.loss, fewer = linearised_cross_entropy, hard_rows(model, max(rows // 4, min(rows, 64)))
    return propagate(operator.add, gauss_newton, hutchinson_trace(objective, fewer, probes))


@measure(title="Worst-case sharpness", cost=Cost(23_000, 34_000))
def worst_case_sharpness(
    model: Network, rows: RowCount = 1024, radius: float = 5e-4, steps: int = 8, precision: Precision = 0.02
) -> Estimate:
    """The largest rise of the mean cross-entropy when each parameter w moves by at most `radius` × (|w| + 1).

    The box of Keskar et al. 2017 (arXiv 1609.04836), who report 100 × this rise / (1 + the loss). The
    parameters are the model's own. The search takes `steps` steps of projected ascent along the gradient's
    sign, so the value is a lower bound; a larger radius needs more steps.

    A training set of more than `rows` examples is sampled in favour of those fitted worst, and reweighted.
    The search then overfits its sample, so the value is the geometric mean of its rise and of the same
    perturbation's rise on a fresh sample. On a large network, such a search ends when a step gains less than
    `precision`.
    """
    return largest_rise(model, rows, lambda w: radius * (w.abs() + 1), steps, precision)


@measure(cost=Cost(24_000, 22_000))
def adaptive_sharpness(
    model: Network, rows: RowCount = 1024, radius: float = 2e-3, steps: int = 8, precision: Precision = 0.02
) -> Estimate:
    """The largest rise of the mean cross-entropy when each parameter w moves by at most `radius` × |w|.

    The elementwise-adaptive ℓ∞ sharpness of Andriushchenko et al. 2023 (arXiv 2302.07011), which rescaling
    the layers around a ReLU leaves unchanged. One perturbation serves all examples and logits are not
    normalised; they average separate searches on batches of 128, which gives more. Options are as in
    `worst_case_sharpness`.
    """
    return largest_rise(model, rows, lambda w: radius * w.abs(), steps, precision)


@measure(per_example="norm", title="Fisher–Rao norm", cost=Cost(3_000, 6_000))
def fisher_rao_norm(model: Network, rows: RowCount = 1024, precision: Precision = 0.02) -> Estimate:
    """The length of the weights in the metric of the empirical Fisher information.

    √(mean of ⟨w, ∇ℓᵢ⟩²), with w the folded weights and ℓᵢ an example's cross-entropy (Liang et al. 2019,
    arXiv 1711.01530). For d ReLU layers without biases, ⟨w, ∇ℓᵢ⟩ = d ⟨logits, ∂ℓᵢ/∂logits⟩. The depth is
    thus already in the value, and is not multiplied in again. More than `rows` examples are sampled as in
    `gradient_noise`.
    """
    weights = set(map(id, model.weights))
    scale = torch.ones((), dtype=model.dtype, device=model.device, requires_grad=True)
    tensors = [scale * tensor if id(tensor) in weights else tensor for tensor in model.folded.tensors]

    def slopes(batch: Tensor) -> Tensor:
        with TrilinearConvolutions():
            losses = cross_entropy(model.folded(model.x[batch], tensors), model.y[batch])
        # ⟨w, ∇ℓᵢ⟩ is dℓᵢ/d(scale). A backward pass sums it over rows, and a second one takes the sum apart.
        shares = torch.ones_like(losses, requires_grad=True)
        return derivatives(derivatives(losses, [scale], shares, again=True), [shares])[0]

    def squares(index: Tensor) -> Tensor:
        return torch.cat([slopes(batch) for batch in model.batches(index, model.gradient_batch_size)]).square()

    # A root has half the relative error of its square.
    mean_square, _ = mean_on_hard_rows(model, squares, rows, 2 * precision, power=2)
    return propagate(math.sqrt, mean_square)


@measure(cost=Cost(6_000, 5_000))
def gradient_noise(model: Network, rows: RowCount = 1024, precision: Precision = 0.02) -> Estimate:
    """The variance of the cross-entropy's gradient over training examples, averaged over parameters.

    Mean of ‖∇ℓᵢ − ∇L‖² / P at the end of training, in the model's own P parameters, with L the mean of the
    examples' losses ℓᵢ (after Jiang et al. 2019, arXiv 1912.02178). A training set of more than `rows`
    examples is sampled in favour of those fitted worst, and reweighted.
    """
    (mean_square, stderr), sample = mean_squared_gradient(model, rows, precision)
    if sample.are_all:
        _, mean_gradient = training_gradient(model)
    else:
        _, mean_gradient = Objective(model).losses_and_gradient(sample.index, sample.weights)
    variance = max(0.0, mean_square - float(mean_gradient.double().square().sum()))
    return Estimate(variance / model.parameter_count, stderr / model.parameter_count)
