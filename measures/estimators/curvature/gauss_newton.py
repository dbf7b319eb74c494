"""The part of the Hessian's trace that first derivatives give, which is often all of it.

An example's Hessian is JᵀΛJ, with J the logits' Jacobian and Λ = diag(p) − ppᵀ, plus the logits' own second
derivatives. If the logits are piecewise linear in each single parameter, those add nothing to the diagonal.
"""

from typing import Any

import torch
from torch import Tensor

from ... import Estimate
from ...graph.folded import Folded
from ...views.batching import at_least_two
from .importance import hardness, mean_on_hard_rows
from .objective import Objective
from .row_gradients import RowGradients

_LINEAR_NODES = ("Add", "Clone", "Permute", "Slice", "T", "Transpose", "UnsafeView", "Unsqueeze", "View")
# Two probes say little of their own noise, which does no harm unless a few rows make up the trace.
_DOMINANT_SHARE, _PROBES_IF_DOMINANT = 1 / 128, 16


def is_linear_in_each_parameter(folded: Folded) -> bool:
    """Whether the network is piecewise linear, and no parameter reaches two layers or meets itself in one."""
    if folded.structure.curved or folded.structure.unknown or folded.structure.extras:
        return False
    seen: set[int] = set()
    for layer in folded.structure.layers:
        parts = [part for part in (layer.weight, layer.bias) if part is not None and part.requires_grad]
        found = [_linear_sources(part.view_as(part).grad_fn) for part in parts]
        if None in found or seen & (own := set().union(*filter(None, found))):
            return False
        seen |= own
    return True


def _linear_sources(node: Any) -> set[int] | None:
    """The parameters behind an autograd node, or None unless it is plainly linear in each of them."""
    if hasattr(node, "variable"):
        return {id(node.variable)}
    found = [_linear_sources(child) for child, _ in node.next_functions if child is not None]
    sources, operation = set().union(*filter(None, found)), node.name().partition("Backward")[0]
    distinct_factors = operation == "Mul" and len(sources) == sum(map(len, filter(None, found)))
    return sources if None not in found and (operation in _LINEAR_NODES or distinct_factors) else None


def linearised_cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """A loss with the slope of the cross-entropy in the logits, whose Hessian is what JᵀΛJ leaves out."""
    slopes = logits.detach().double().softmax(1) - torch.nn.functional.one_hot(y, logits.shape[1])
    return (slopes * logits).sum(1)


def gauss_newton_trace(objective: Objective, rows: int, probes: int, precision: float) -> Estimate:
    """The mean of tr(JᵀΛJ) = E‖Jᵀu‖², where every example has its own random u of covariance Λ."""
    model, gradients = objective.model, RowGradients(objective)
    is_dominant = hardness(model) > max(_DOMINANT_SHARE, 4 / len(model.x))
    needs_more = model.classes > 2 and probes < _PROBES_IF_DOMINANT

    def probed(index: Tensor, count: int) -> Tensor:
        probabilities = model.logits[index].double().softmax(1)
        signs = 2 * torch.randint(2, (count, *probabilities.shape), generator=model.generator) - 1
        draws = gradients.squared_norms(index, softmax_noise(probabilities, signs.to(probabilities)))
        return torch.stack([draws.mean(0), draws.var(0) / count])

    def traces(index: Tensor) -> Tensor:
        found = probed(index, probes)
        if needs_more and len(dominant := is_dominant[index].nonzero()[:, 0]):
            found[:, dominant] = probed(at_least_two(index[dominant]), _PROBES_IF_DOMINANT)[:, : len(dominant)]
        return found

    return mean_on_hard_rows(model, traces, rows, precision)[0]


def softmax_noise(probabilities: Tensor, signs: Tensor) -> Tensor:
    """`signs` times the Cholesky factor of diag(p) − ppᵀ (Tanabe and Sagae 1992), likeliest class first.

    The first column then holds most of the matrix, and all of it for two classes, so the signs matter little.
    """
    p, order = probabilities.sort(descending=True)
    tail = p.flip(-1).cumsum(-1).flip(-1).clamp_min(torch.finfo(p.dtype).tiny)
    rest = torch.nn.functional.pad(tail[:, 1:], (0, 1))
    diagonal = signs * (p / tail * rest).sqrt()
    earlier = (diagonal[..., :-1] / rest[:, :-1]).cumsum(-1)
    noise = diagonal - p * torch.nn.functional.pad(earlier, (1, 0))
    return torch.empty_like(noise).scatter_(-1, order.expand_as(noise), noise)
