"""What a convolution's kernel reads at each position, which turns the convolution into a matrix product."""

from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .layers import Layer


def windows_of(layer: Layer, x: Tensor) -> Tensor:
    """A view as (rows, positions…, kernel…, channels). With the channels last, as in memory, it is quick to copy."""
    margins, x = [margin for pair in reversed(_margins(layer)) for margin in pair], x.movedim(1, -1)
    return _unfolded(layer, F.pad(x, [0, 0, *margins]) if any(margins) else x)


def patches_of(layer: Layer, x: Tensor) -> Tensor:
    """A differentiable copy of `windows_of`."""
    return _Patches.apply(layer, x)  # pyright: ignore[reportReturnType]


class _Patches(torch.autograd.Function):
    """torch's own derivative of `unfold` goes value by value, and takes longer than the products do."""

    @staticmethod
    def forward(ctx: Any, layer: Layer, x: Tensor) -> Tensor:
        ctx.layer, ctx.shape = layer, x.shape
        return windows_of(layer, x).contiguous()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        (rows, channels, *sides), (gradient,) = ctx.shape, gradients
        extents = list(zip(sides, _margins(ctx.layer), strict=True))
        padded = gradient.new_zeros(rows, *(before + side + after for side, (before, after) in extents), channels)
        windows = _unfolded(ctx.layer, padded)
        # Windows overlap, but not at any one place of the kernel.
        for place in product(*map(range, ctx.layer.weight.shape[2:])):
            windows[..., *place, :].add_(gradient[..., *place, :])
        return None, padded[:, *(slice(before, before + side) for side, (before, _) in extents)].movedim(-1, 1)


def _margins(layer: Layer) -> list[tuple[int, int]]:
    """The padding before and after the input, along each axis."""
    margins = []
    for axis, size in enumerate(layer.weight.shape[2:]):
        padding, reach = _along(layer, "padding", axis), _along(layer, "dilation", axis) * (size - 1)
        both_sides = {"same": reach, "valid": 0}.get(padding, 2 * padding)
        margins.append((both_sides // 2, both_sides - both_sides // 2))
    return margins


def _unfolded(layer: Layer, padded: Tensor) -> Tensor:
    windows = padded
    for axis, size in enumerate(layer.weight.shape[2:]):
        stride, dilation = _along(layer, "stride", axis), _along(layer, "dilation", axis)
        windows = windows.unfold(1 + axis, dilation * (size - 1) + 1, stride)[..., ::dilation]
    return windows.movedim(padded.ndim - 1, -1)


def _along(layer: Layer, setting: str, axis: int) -> Any:
    given = layer.geometry[setting]
    return given if isinstance(given, int | str) else given[axis % len(given)]
