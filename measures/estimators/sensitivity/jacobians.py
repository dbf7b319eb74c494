"""Input Jacobians of the logits or the features: the norm and the singular values of each example's."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ....zoo.networks.slopes import squared_jacobian_norms
from ....zoo.support.names import unknown
from ... import Estimate, Network, NotApplicable, shared
from ...views.model import finite
from ..numerics.sampling_error import noisy_mean
from ..numerics.stopping import may_stop_early, rows_in_random_order, until_precise

Output = Literal["logits", "features"]
Method = Literal["auto", "exact", "probes"]

_FEW_OUTPUTS = 16
_JACOBIAN_VALUES = 2**23
# Rows differ more than probes do, so a network that cannot afford many of both gets more rows.
_PROBES_IF_LARGE = 3
_FEWEST_SPECTRA = 8


class SquaredNorms(NamedTuple):
    """Unbiased estimates of ‖J‖²_F, one an example, and the variance that the probes leave in each."""

    values: Tensor
    variances: Tensor

    def mean(self, model: Network) -> Estimate:
        return noisy_mean(self.values, self.variances, model.unseen(len(self.values)))


def pullback(outputs: Tensor, inputs: Tensor, weights: Tensor) -> Tensor:
    """The gradient of Σ weights × outputs. Examples do not interact, so each gets its own."""
    if outputs.requires_grad:
        (gradient,) = torch.autograd.grad(outputs, inputs, weights, retain_graph=True, allow_unused=True)
        if gradient is not None:
            return gradient
    raise NotApplicable("the model detaches or rounds its values, so it has no gradient there")


def _differentiable(model: Network, x: Tensor, of: Output) -> tuple[Tensor, Tensor]:
    if of == "logits" and model.folded.checks.logits.are_lost:
        raise NotApplicable("the model gives only probabilities, and the logits' slopes cannot be told from those")
    x = x.detach().requires_grad_()
    outputs = model.folded(x) if of == "logits" else model.embed(x)[1]
    return outputs, x


@shared
def squared_norms(model: Network, of: Output, rows: int, method: Method, probes: int, precision: float) -> SquaredNorms:
    """‖∂f/∂x‖²_F on up to `rows` examples, at one backward pass for each output or each probe."""
    if method not in ("auto", "exact", "probes"):
        raise unknown("method", method, ["auto", "exact", "probes"])
    if method != "auto":
        precision = 0.0
    elif may_stop_early(model, precision):
        method, probes = "probes", min(probes, _PROBES_IF_LARGE)
    most_exact = {"auto": max(_FEW_OUTPUTS, probes), "probes": probes, "exact": math.inf}[method]

    def of_batch(batch: Tensor) -> Tensor:
        outputs, x = _differentiable(model, model.points[batch], of)
        norms = _exact(outputs, x) if outputs.shape[1] <= most_exact else _probed(outputs, x, probes, model.generator)
        return finite(torch.stack(norms, 1), "the gradients")

    batches = model.batches(rows_in_random_order(model, rows, precision), model.gradient_batch_size)
    drawn = until_precise(
        model, map(of_batch, batches), precision, 128, lambda so_far: SquaredNorms(*so_far.T).mean(model)
    )
    return SquaredNorms(*drawn.T)


def _exact(outputs: Tensor, x: Tensor) -> SquaredNorms:
    total = squared_jacobian_norms(_jacobian_rows(outputs, x, copies=1)) + _nan_if_broken(outputs)
    return SquaredNorms(total, torch.zeros_like(total))


def _probed(outputs: Tensor, x: Tensor, probes: int, generator: torch.Generator) -> SquaredNorms:
    """Deal the outputs at random into `probes` groups, and pull each group back with random signs.

    With G = JJᵀ, the only noise is from the Gᵢⱼ within a group. Those between groups are distributed alike,
    and appear as inner products of the gradients, so the variance comes without a second estimate.
    """
    rows, width = outputs.shape
    order, coins = torch.rand(rows, 2, width, generator=generator).to(x.device).unbind(1)
    groups, signs = order.argsort(1) % probes, 1 - 2 * (coins < 0.5).to(outputs.dtype)
    gradients = [pullback(outputs, x, signs * (groups == group)).reshape(rows, -1) for group in range(probes)]
    sketch = torch.stack(gradients, 1).double()
    gram = sketch @ sketch.mT
    within = sum(len(range(group, width, probes)) ** 2 for group in range(probes))
    variances = 4 * gram.triu(1).square().sum((1, 2)) * (within - width) / (width**2 - within)
    return SquaredNorms(squared_jacobian_norms(sketch.unbind(1)) + _nan_if_broken(outputs), variances)


def _nan_if_broken(outputs: Tensor) -> Tensor:
    """Zero for each example, or NaN if its outputs are not finite: a NaN bias leaves the gradients finite."""
    return (0 * outputs.detach()).sum(1).double()


def _jacobian_rows(outputs: Tensor, x: Tensor, copies: int) -> Iterator[Tensor]:
    """Gradients of the outputs in order, for a batch that holds its examples `copies` times over."""
    columns = torch.arange(outputs.shape[1], device=x.device)
    copy = torch.arange(len(x), device=x.device)[:, None] // (len(x) // copies)
    for first in range(0, outputs.shape[1], copies):
        yield pullback(outputs, x, (columns == first + copy).to(outputs.dtype)).reshape(len(x), -1)


def jacobian_ranks(model: Network, rows: int, threshold: float, precision: float) -> Tensor:
    """For up to `rows` examples, how many singular values of the features' input Jacobian exceed `threshold`."""
    width, inputs = model.embed(model.points[:2])[1].shape[1], model.points[0].numel()
    size = max(1, min(model.gradient_batch_size, _JACOBIAN_VALUES // (width * inputs)))
    if may_stop_early(model, precision):
        size = min(size, _FEWEST_SPECTRA // 2)
    batches = rows_in_random_order(model, rows, precision).split(size)
    ranks = ((_singular_values(model, batch, width) > threshold).sum(1) for batch in batches)
    return until_precise(model, ranks, precision, _FEWEST_SPECTRA, model.mean)


def _singular_values(model: Network, batch: Tensor, width: int) -> Tensor:
    # Few whole Jacobians fit in memory, so copies of the examples fill the batch and share the outputs.
    copies = max(min(model.gradient_batch_size // len(batch), width // 8), 2 // len(batch), 1)
    outputs, x = _differentiable(model, model.points[batch.repeat(copies)], "features")
    finite(outputs, "the features")
    jacobians = torch.cat(list(_jacobian_rows(outputs, x, copies))).reshape(-1, len(batch), x[0].numel())
    jacobians = finite(jacobians[:width].transpose(0, 1), "the gradients")
    return torch.linalg.svdvals(jacobians if width >= x[0].numel() else jacobians.mT)
