"""The k-variance of each class at a hidden layer, weighted by the margin's Lipschitz constant there."""

import scipy
import torch
from torch import Tensor

from ... import Estimate, Network, Step, Undefined
from ...views.model import finite
from ..numerics.sampling_error import noisy_mean, widened
from .hidden import margin_slopes


def weighted_k_variance(model: Network, layer: Step, k: int, splits: int, classes: int) -> Estimate:
    """Σ pᶜ × Lipschitz constant × k-variance over the classes c with two examples, from `classes` of them."""
    y = model.y.cpu()
    counts = y.bincount()
    eligible = (counts > 1).nonzero()[:, 0]
    if not len(eligible):
        raise Undefined("no class has two examples among the rows held")
    chosen = eligible[torch.randperm(len(eligible), generator=model.generator)[:classes]]
    draws = torch.stack([_draws(model, layer, (y == c).nonzero()[:, 0], k, splits) for c in chosen])
    draws *= (counts[chosen] / counts[eligible].double().mean())[:, None]
    variances = draws.var(1) / splits
    # Welch's degrees of freedom, which are few if one class has most of the noise.
    freedom = (splits - 1) * float((variances.sum().square() / variances.square().sum()).nan_to_num(1))
    return widened(noisy_mean(draws.mean(1), variances, 1 - len(chosen) / len(eligible)), freedom)


def _draws(model: Network, layer: Step, members: Tensor, k: int, splits: int) -> Tensor:
    """For independent samples of up to 2k members: the largest slope times the W₁ distance between halves."""
    samples = [members[torch.randperm(len(members), generator=model.generator)[: 2 * k]] for _ in range(splits)]
    # The samples of a small class overlap, and a row is differentiated only once.
    rows, places = torch.stack(samples).unique(return_inverse=True)
    _, slopes, values = map(torch.cat, zip(*margin_slopes(model, rows, layer), strict=True))
    finite(slopes, "the gradients")
    values -= values.mean(0)
    draws, half = [], places.shape[1] // 2
    for sample in places.to(model.device):
        distances = torch.cdist(values[sample[:half]], values[sample[half : 2 * half]])
        costs = finite(distances, "the activations").double().cpu().numpy()
        # Between equal numbers of equal masses, optimal transport is an assignment.
        draws.append(float(slopes[sample].max()) * costs[scipy.optimize.linear_sum_assignment(costs)].mean())
    return torch.tensor(draws, dtype=torch.float64)
