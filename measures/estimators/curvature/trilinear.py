"""Convolutions whose second derivatives run on the same kernels as training does.

⟨δ, conv(x, w)⟩ is linear in each of x, w and δ. Its three partial derivatives are the forward pass and the
two halves of the backward pass, and the derivatives of each are the other two. torch instead differentiates
the backward pass by swapping the batch and channel axes, which is slow, and loops over groups.
"""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...graph.layers import arguments

_INPUT, _WEIGHT, _OUTPUT = range(3)


class _Partial(torch.autograd.Function):
    """The form's derivative by `factors[by]`, of which only the shape and layout are read."""

    @staticmethod
    def forward(ctx: Any, by: int, geometry: tuple[Any, ...], *factors: Any) -> Tensor:
        ctx.by, ctx.geometry = by, geometry
        ctx.save_for_backward(*factors[:2], None if by == _OUTPUT else factors[_OUTPUT])
        x, weight, delta = factors
        if by == _OUTPUT:
            return torch.convolution(x, weight, None, *geometry)
        if by == _WEIGHT and _is_quicker_by_tap(x, weight, geometry):
            return _weight_gradient_by_tap(x, weight, delta, geometry)
        wanted = [by == _INPUT, by == _WEIGHT, False]
        return torch.ops.aten.convolution_backward(delta, x, weight, None, *geometry, wanted)[by]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        factors = list(ctx.saved_tensors)
        factors[ctx.by] = gradients[0]
        needed = ctx.needs_input_grad[2:]
        return None, None, *(_partial(by, ctx.geometry, factors) if needed[by] else None for by in range(3))


def _partial(by: int, geometry: tuple[Any, ...], factors: list[Any]) -> Any:
    template = None if by == _OUTPUT else factors[by].detach()
    return _Partial.apply(by, geometry, *factors[:by], template, *factors[by + 1 :])


def has_slow_weight_gradients(weight: Tensor) -> bool:
    """For signals, oneDNN's AVX2 kernel takes twice as long as plain matrix products do."""
    return weight.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX2" and weight.shape[3:].numel() == 1


def _is_quicker_by_tap(x: Tensor, weight: Tensor, geometry: tuple[Any, ...]) -> bool:
    """Whether `x` is one image with a signal a column, as `convolve` lays signals out."""
    stride, padding, *_, groups = geometry
    return (len(x), stride[-1], padding[-1], groups) == (1, 1, 0, 1) and has_slow_weight_gradients(weight)


def _weight_gradient_by_tap(x: Tensor, weight: Tensor, delta: Tensor, geometry: tuple[Any, ...]) -> Tensor:
    """Each tap of the kernel reads evenly spaced rows of the image, which need no copy. Padding adds nothing."""
    (stride, *_), (padding, *_), (dilation, *_) = geometry[:3]
    inputs, deltas = (image[0].movedim(0, -1).contiguous() for image in (x, delta))
    taps = []
    for tap in range(weight.shape[2]):
        shift = tap * dilation - padding
        first = max(0, -(shift // stride))
        read, reached = inputs[first * stride + shift :: stride], deltas[first:]
        taps.append((read[: len(reached)].mT @ reached[: len(read)]).sum(0).T)
    return torch.stack(taps, 2)[..., None]


class TrilinearConvolutions(TorchFunctionMode):
    """Within this context, 2-D convolutions are recorded for cheap second derivatives."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not torch.conv2d:
            return func(*args, **kwargs)
        given: dict[str, Any] = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
        given |= arguments("conv2d", args, kwargs)
        x, weight, bias = given["input"], given["weight"], given.get("bias")
        if x.ndim != 4 or isinstance(given["padding"], str):
            return func(*args, **kwargs)
        sizes = [[v, v] if isinstance(v := given[key], int) else v for key in ("stride", "padding", "dilation")]
        output = _partial(_OUTPUT, (*sizes, False, [0, 0], given["groups"]), [x, weight, None])
        return output if bias is None else output.add_(bias[:, None, None])
