"""Geometric complexity as a function of tensors, for the measures and for the training penalty."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def squared_jacobian_norms(gradients: Iterable[Tensor], example_dimensions: int = 1) -> Tensor:
    """Each example's ‖J‖²_F, from the input gradients Jᵀu of directions u with Σ uuᵀ = I.

    One direction for each output gives the exact value. Directions of random signs meet that condition on
    average, and give an unbiased estimate.
    """
    parts = [gradient.square().flatten(example_dimensions).sum(-1) for gradient in gradients]
    return torch.stack(parts).double().sum(0)


@contextmanager
def twice_differentiable(*, is_recurrent: bool) -> Generator[None]:
    """For a forward pass. Fused attention has no second or forward derivative, nor have cuDNN's recurrent layers."""
    cudnn = torch.backends.cudnn
    was_enabled = cudnn.enabled
    cudnn.enabled = was_enabled and not is_recurrent
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        cudnn.enabled = was_enabled
