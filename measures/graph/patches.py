"""What a convolution's kernel reads at each position, which turns the convolution into a matrix product."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from .layers import Layer


def patches_of(layer: Layer, x: Tensor) -> Tensor:
    """As (rows, positions…, kernel…, channels).

    The channels come last, as they do in memory, which makes the copy several times as fast.
    """
    return _Patches.apply(layer, x)  # pyright: ignore[reportReturnType]


class _Patches(torch.autograd.Function):
    """torch's own derivative of `unfold` goes value by value, and takes longer than the products do."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, x: Tensor) -> Tensor:
        ctx.layer, ctx.shape = layer, x.shape
        inside, windows = _padded_zeros(layer, x.shape, x)
        inside.copy_(x)
        return windows.contiguous()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        (gradient,) = gradients
        inside, windows = _padded_zeros(ctx.layer, ctx.shape, gradient)
        # Windows overlap, but those at one place of the kernel do not.
        for place in product(*map(range, ctx.layer.weight.shape[2:])):
            windows[..., *place, :].add_(gradient[..., *place, :])
        return None, inside


def _padded_zeros(layer: Layer, shape: torch.Size, like: Tensor) -> tuple[Tensor, Tensor]:
    """Two views of a padded input of zeros: the part that is no padding, and the kernel's windows."""
    rows, channels, *sides = shape
    kernel = layer.weight.shape[2:]
    strides, dilations, paddings = (_by_axis(layer, setting) for setting in ("stride", "dilation", "padding"))
    reaches = [dilation * (size - 1) for dilation, size in zip(dilations, kernel, strict=True)]
    margins = [{"same": reach, "valid": 0}.get(pad, 2 * pad) for pad, reach in zip(paddings, reaches, strict=True)]
    inside = windows = like.new_zeros(rows, *map(sum, zip(sides, margins, strict=True)), channels)
    for axis, side in enumerate(sides):
        inside = inside.narrow(1 + axis, margins[axis] // 2, side)
        windows = windows.unfold(1 + axis, reaches[axis] + 1, strides[axis])[..., :: dilations[axis]]
    return inside.movedim(-1, 1), windows.movedim(1 + len(sides), -1)


def _by_axis(layer: Layer, setting: str) -> list[Any]:
    given, axes = layer.geometry[setting], range(layer.weight.ndim - 2)
    return [given if isinstance(given, int | str) else given[axis % len(given)] for axis in axes]
