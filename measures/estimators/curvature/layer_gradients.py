"""Each row's gradient of one layer, from the layer's input and the derivative δ by its output.

The weight's gradient is δ @ patches, where the patches are what the kernel reads at each position. It is as large as
the weight, so it is never formed where its length will do and a smaller product gives that.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from ... import Layer
from ...graph.patches import windows_of
from ...graph.replay import run_layer

# On a CPU, the patches of the rows that are taken together should stay in the cache.
_PATCH_VALUES = 2**20

Pair = tuple[Tensor, Tensor]
"""A tensor that is made of the parameters, with its gradient for every row."""


def unfolded_weight(layer: Layer) -> Tensor:
    return layer.factors[0] if layer.factors else layer.weight


def is_learned(tensor: Tensor | float | None) -> bool:
    return isinstance(tensor, Tensor) and tensor.requires_grad


class LayerUse:
    """A layer with the input and the output that it had in one pass."""

    def __init__(self, layer: Layer, x: Tensor, output: Tensor) -> None:
        self.layer, self.x, self.output = layer, x.detach(), output
        self._factor = layer.factors[1] if layer.factors else 1.0
        self._unfolded_output: Tensor | None = None

    def factor_and_bias_gradients(self, delta: Tensor) -> Iterator[Pair]:
        layer, factor = self.layer, self._factor
        if layer.bias is not None and layer.bias.requires_grad:
            yield layer.bias, self._by_output(delta).sum(-1)
        if isinstance(factor, Tensor) and factor.requires_grad:
            if self._unfolded_output is None:
                self._unfolded_output = run_layer(layer, unfolded_weight(layer).detach(), None, self.x)
            by_output = self._by_output(delta * self._unfolded_output).sum(-1)
            yield factor, by_output if factor.ndim else by_output.sum(1)

    def weight_gradients(self, delta: Tensor) -> Pair:
        """Of the weight before folding."""
        weight = unfolded_weight(self.layer)
        outputs, inputs, *kernel = weight.shape
        products = self._by_group(delta) @ _patches(self.layer, self.x)
        return weight, products.reshape(len(delta), outputs, *kernel, inputs).movedim(-1, 2)

    def weight_gradient_lengths(self, delta: Tensor) -> Tensor:
        """Of each row's `weight_gradients`."""
        deltas = self._by_group(delta)
        rows, groups, outputs, positions = deltas.shape
        values = self.layer.weight[0].numel()
        are_few_positions = positions * (outputs + values) < outputs * values
        size = max(1, _PATCH_VALUES // (groups * positions * values)) if delta.is_cpu else rows
        lengths = []
        for x, some in zip(self.x.split(size), deltas.split(size), strict=True):
            patches = _patches(self.layer, x)
            if are_few_positions:
                # ‖δP‖² = ⟨δᵀδ, PPᵀ⟩. δ is scaled first, as the squares of a well-fitted row's would underflow.
                scale = some.abs().amax((1, 2, 3), keepdim=True).clamp_min(torch.finfo(some.dtype).tiny)
                unit = some / scale
                squares = ((unit.mT @ unit) * (patches @ patches.mT)).sum((1, 2, 3))
                lengths.append(scale.flatten() * squares.clamp_min(0).sqrt())
            else:
                lengths.append(torch.linalg.vector_norm(some @ patches, dim=(1, 2, 3)))
        return torch.cat(lengths)

    def _by_output(self, values: Tensor) -> Tensor:
        """As (rows, outputs, positions)."""
        outputs_first = values.movedim(-1, 1) if self.layer.kind == "linear" else values
        return outputs_first.reshape(len(values), len(self.layer.weight), -1)

    def _by_group(self, delta: Tensor) -> Tensor:
        """The derivative by the output before folding, as (rows, groups, outputs, positions)."""
        layer, deltas = self.layer, self._by_output(delta)
        if layer.factors:
            deltas = deltas * torch.as_tensor(self._factor).detach().to(deltas).reshape(-1, 1)
        groups = len(layer.weight) if layer.kind == "scale" else layer.geometry.get("groups", 1)
        return deltas.unflatten(1, (groups, -1))


def _patches(layer: Layer, x: Tensor) -> Tensor:
    """What the kernel reads at each position, as (rows, groups, positions, values)."""
    if layer.kind == "linear":
        return x.reshape(len(x), 1, -1, x.shape[-1])
    if layer.kind == "scale":
        return x.reshape(*x.shape[:2], -1, 1)
    groups = layer.geometry["groups"]
    grouped = windows_of(layer, x).unflatten(-1, (groups, -1)).movedim(-2, 1)
    return grouped.reshape(len(x), groups, -1, layer.weight[0].numel())
