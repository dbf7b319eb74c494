"""A chain of stochastic gradient Langevin dynamics that is held near a network's trained weights."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ... import Network, Undefined
from ..numerics.rough_passes import halved, roughness
from .objective import cross_entropy, derivatives


def loss_rises(
    model: Network, *, steps: int, batch: int, step_size: float, weight: float, localization: float
) -> Iterator[Tensor]:
    """After each step, how much higher the loss of a fresh batch is than at the trained weights.

    The chain samples from exp(−`weight` × loss − `localization` × distance² / 2).
    """
    centre, at_centre = model.tensors, cross_entropy(model.logits, model.y)
    tensors = [tensor.detach().clone().requires_grad_() for tensor in centre]
    for step in range(steps + 1):
        index = torch.randperm(len(model.x), generator=model.generator)[:batch].to(model.device)
        # The chain's own noise is far larger than any rounding.
        used = halved(model.folded, tensors) if roughness(model) else tensors
        loss = cross_entropy(model.folded(model.x[index], used), model.y[index]).mean()
        if step:
            yield loss.detach() - at_centre[index].mean()
        gradients = derivatives(loss, tensors)
        with torch.no_grad():
            for tensor, start, gradient in zip(tensors, centre, gradients, strict=True):
                noise = torch.randn(tensor.shape, generator=model.device_generator, device=model.device)
                tensor.lerp_(start, step_size * localization / 2).sub_(gradient, alpha=step_size * weight / 2)
                tensor.add_(noise, alpha=math.sqrt(step_size))


def require_settled(rises: Tensor, classes: int) -> None:
    if not rises.mean() < math.log(classes):
        raise Undefined("the chain diverged, to a loss above that of chance: lower the step_size")
