"""Convolutions and linear layers in the memory layouts that are fastest.

Only 2-D kernels have the channels-last layout, and they run along rows, which one short signal would not fill.
So a batch of signals becomes one image, with a signal a column.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_LARGE_WEIGHT, _MANY_ROWS = 2**17, 256
# On one thread, torch gives oneDNN a 1 × 1 kernel only for this many images or more.
_IMAGES = 16
_WIDEST_VECTOR = 16


def channels_last(x: Tensor) -> Tensor:
    # Unlike `memory_format`, this also works under vmap.
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def as_columns(signals: Tensor) -> Tensor:
    """(batch, channels, length) as (1, channels, length, batch)."""
    # The first axis is added while the channels are last, since its stride is how torch tells the layout.
    return signals.permute(2, 0, 1).contiguous().unsqueeze(0).movedim(-1, 1)


def as_signals(columns: Tensor) -> Tensor:
    return columns.movedim(1, -1).squeeze(0).permute(1, 2, 0)


def along_columns(stride: Any, padding: Any, dilation: Any) -> tuple[Any, Any, Any]:
    """A 1-D convolution's geometry, for `conv2d` on `as_columns`."""
    stride, padding, dilation = (v if isinstance(v, int) else v[0] for v in (stride, padding, dilation))
    return (stride, 1), (padding, 0), (dilation, 1)


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    """As `conv1d`, `conv2d` or `conv3d`, whichever the weight is for. Only the result's strides differ."""
    if _crashes_in_backward(weight, stride, padding, groups):
        steps = np.broadcast_to(stride, weight.ndim - 2).tolist()
        x, stride = x[..., *(slice(None, None, step) for step in steps)], 1
    if x.ndim == weight.ndim == 4:
        return F.conv2d(channels_last(x), weight, bias, stride, padding, dilation, groups)
    if x.ndim == weight.ndim == 3 and not isinstance(padding, str):
        geometry = along_columns(stride, padding, dilation)
        # torch's own kernels misread a weight whose strides fit neither layout, so it is made contiguous.
        return as_signals(F.conv2d(as_columns(x), weight.contiguous().unsqueeze(-1), bias, *geometry, groups))
    plain = getattr(F, f"conv{weight.ndim - 2}d")
    return plain(x, weight, bias, stride, padding, dilation, groups)


def _crashes_in_backward(weight: Tensor, stride: Any, padding: Any, groups: int) -> bool:
    """oneDNN writes out of bounds for a strided 1 × 1 kernel whose channels are last and do not fill a vector."""
    is_narrow = groups == 1 and weight.shape[1] < _WIDEST_VECTOR and weight.shape[2:].numel() == 1
    return is_narrow and np.max(stride) > 1 and (isinstance(padding, str) or not np.any(padding))


def is_large_product(x: Tensor, weight: Tensor) -> bool:
    """Whether `multiply_as_convolution` repays the reordering of the weight that it starts with."""
    if not (x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
        return False
    return weight.numel() >= _LARGE_WEIGHT and x.shape[:-1].numel() >= _MANY_ROWS


def multiply_as_convolution(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` on oneDNN's kernels. torch gives it to MKL, which is half as fast on AMD processors."""
    rows = x.reshape(-1, x.shape[-1])
    padded = F.pad(rows, (0, 0, 0, lacking)) if (lacking := -len(rows) % _IMAGES) else rows.contiguous()
    images = padded.view(_IMAGES, -1, 1, x.shape[-1]).movedim(-1, 1)
    outputs = F.conv2d(images, weight.contiguous()[:, :, None, None], bias).movedim(1, -1).flatten(0, 2)
    return outputs[: len(rows)].reshape(*x.shape[:-1], -1)


def is_thin(x: Tensor, weight: Tensor, padding: Any, groups: int) -> bool:
    """Whether `convolve_patches` gives the gradient of `x` sooner.

    CPU kernels fill their vectors with its channels, and an image has too few. But the patches have to stay in
    the cache: the image must be small, and a patch not much larger than what it turns into.
    """
    if not (x.is_cpu and x.ndim == weight.ndim == 4 and groups == 1) or isinstance(padding, str):
        return False
    return x.shape[1] <= 4 and x.shape[2:].numel() <= 64 * 64 and weight.shape[1:].numel() <= 2 * len(weight)


def convolve_patches(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any
) -> Tensor:
    """`conv2d` as one matrix product, which is a little slower forward and up to four times as fast backward."""
    pairs = (tuple(np.broadcast_to(setting, 2).tolist()) for setting in (stride, padding, dilation))
    places = torch.from_numpy(_patch_places(x.shape[1:], weight.shape[2:], *pairs))
    patches = F.pad(x.flatten(1), (1, 0)).gather(1, places.flatten().expand(len(x), -1))
    kernels = F.pad(weight.flatten(1), (0, places.shape[-1] - weight.shape[1:].numel()))
    return F.linear(patches.unflatten(1, places.shape), kernels, bias).movedim(-1, 1)


@lru_cache(maxsize=8)
def _patch_places(shape: Any, kernel: Any, stride: Any, padding: Any, dilation: Any) -> np.ndarray:
    """(height, width, values): where each patch lies in the flat image, counted from 1. Padding reads place 0."""
    places = np.pad(1 + np.arange(np.prod(shape)).reshape(shape), [(0, 0), *zip(padding, padding, strict=True)])
    reach = [step * (size - 1) + 1 for step, size in zip(dilation, kernel, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(places, reach, (1, 2))  # pyright: ignore
    windows = windows[:, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]].transpose(1, 2, 0, 3, 4)
    patches = windows.reshape(*windows.shape[:2], -1)
    # Whole vectors of eight make the product half as fast again.
    return np.pad(patches, [(0, 0), (0, 0), (0, -patches.shape[-1] % 8)]).astype(np.int64, order="C")
