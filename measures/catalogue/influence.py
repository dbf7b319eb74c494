"""How much the model owes to single examples, and how well the examples' gradients agree."""

import torch

from .. import Cost, Count, Estimate, Network, Precision, RowCount, Undefined, measure, propagate
from ..estimators.curvature.last_layer import kronecker_spectrum
from ..estimators.curvature.objective import (
    Objective,
    cross_entropy,
    logit_gradients,
    training_gradient,
)
from ..estimators.curvature.row_gradients import mean_squared_gradient
from ..estimators.numerics.sampling_error import mean_of_few


@measure(title="Approximate leave-one-out")
def approximate_leave_one_out(model: Network, prior: float = 1.0) -> float:
    """How much higher an example's loss would be had it been left out, to first order, averaged over examples.

    The left-out logits are z + diag(V)(p − y), with V = J(H + `prior` × I)⁻¹Jᵀ (Nickl et al. 2023, arXiv
    2310.19273). They use all the weights, but here J is the logits' Jacobian in the last layer alone. H is the summed
    loss's curvature there, taken as the Kronecker product of the features' summed outer products and the mean of
    diag(p) − ppᵀ.
    """
    eigenvalues, features, class_directions = kronecker_spectrum(model)
    variances = features.square() @ (1 / (eigenvalues + prior)) @ class_directions.square().T
    logits = model.logits.double()
    left_out = logits + variances * logit_gradients(logits, model.y)
    return float((cross_entropy(left_out, model.y) - cross_entropy(logits, model.y)).mean())


@measure(direction=-1, cost=Cost(0, 0, for_each_row=3))
def gradient_coherence(model: Network, rows: RowCount = 1024, precision: Precision = 0.02) -> Estimate:
    """The number of examples that one example's gradient helps: m ‖∇L‖² over the mean of ‖∇ℓᵢ‖².

    It is 1 for orthogonal gradients and m for equal ones (Chatterjee and Zielinski 2020, arXiv 2008.01217). ∇L is
    over the whole training set, in the model's own parameters. `rows` are sampled as in `gradient_noise`.
    """
    model.require_all_rows()
    _, mean_gradient = training_gradient(model)
    mean_square, _ = mean_squared_gradient(model, rows, precision)
    if not mean_square.value > 0:
        raise Undefined("every example's gradient is 0")
    return propagate(lambda square: model.size * float(mean_gradient.double().square().sum()) / square, mean_square)


@measure(cost=Cost(19_000, 12_000))
def gradient_disparity(model: Network, pairs: Count = 12, batch: int = 128) -> Estimate:
    """The mean distance between the gradients of two disjoint training batches.

    Each batch's mean loss is first divided by the standard deviation of its losses (Forouzesh and Thiran 2021,
    arXiv 2107.06665). A `batch` is at most half the training set.
    """
    objective, size = Objective(model), min(batch, len(model.x) // 2)
    losses, distances = cross_entropy(model.logits, model.y), []
    for _ in range(pairs):
        index = torch.randperm(len(model.x), generator=model.generator)[: 2 * size].to(model.device)
        first, second = losses[index].view(2, size).std(1)
        if not first.minimum(second) > 0:
            raise Undefined("the losses of a batch are all equal")
        # The difference of two gradients is the gradient of the difference, which takes one pass.
        weights = torch.stack([1 / first, -1 / second]).repeat_interleave(size) / size
        distances.append(objective.losses_and_gradient(index, weights)[1].norm())
    return mean_of_few(torch.stack(distances))


@measure(needs="losses")
def training_speed(model: Network) -> float:
    """The sum of the epochs' mean training losses, which is small for a model that learned fast.

    It is the training speed estimate of Ru et al. 2021 (arXiv 2006.04492), over all epochs.
    """
    return float(model.losses.sum())
