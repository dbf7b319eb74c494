"""Train several copies of a small network as one wide network, which spreads the cost of each step.

Copy s owns the s-th block of channels, so convolutions become grouped and batch norms simply grow.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ..networks.architectures import GlobalMean, Residual
from ..networks.layouts import along_columns, as_columns, convolve
from ..networks.outputs import first_output

_BLOCKWISE = (nn.Sequential, nn.ReLU, nn.Dropout, nn.Flatten, GlobalMean, Residual)
_CACHED_VALUES = 2**18


def _joined(layers: list[Any], name: str, join: Any = torch.cat) -> Any:
    if (first := getattr(layers[0], name)) is None:
        return None
    joined = join([getattr(layer, name).detach() for layer in layers])
    return nn.Parameter(joined, first.requires_grad) if isinstance(first, nn.Parameter) else joined


class _Linear(nn.Module):
    def __init__(self, layers: list[nn.Linear]) -> None:
        super().__init__()
        self.weight, self.bias = _joined(layers, "weight", torch.stack), _joined(layers, "bias", torch.stack)

    def forward(self, x: Tensor) -> Tensor:
        blocks, weight = x.unflatten(1, (len(self.weight), -1)).transpose(0, 1), self.weight.mT
        if self.weight[0].numel() > _CACHED_VALUES:
            # This way round, the weight's gradient comes in the weight's own layout, and needs no transposing.
            output = (self.weight @ blocks.mT).mT
            output = output if self.bias is None else output + self.bias[:, None]
        else:
            output = blocks @ weight if self.bias is None else torch.baddbmm(self.bias[:, None], blocks, weight)
        return output.transpose(0, 1).flatten(1)


class _Convolution(nn.Module):
    def __init__(self, layers: list[Any]) -> None:
        super().__init__()
        first = layers[0]
        self.weight, self.bias = _joined(layers, "weight"), _joined(layers, "bias")
        self.geometry, self.groups = (first.stride, first.padding, first.dilation), len(layers) * first.groups
        if isinstance(first, nn.Conv1d):
            self.weight.data, self.geometry = self.weight.data.unsqueeze(-1), along_columns(*self.geometry)
        self.weight.data = self.weight.data.clone(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight, self.bias, *self.geometry, self.groups)


def _batch_norm(layers: list[Any]) -> nn.Module:
    norm = nn.BatchNorm2d(sum(layer.num_features for layer in layers), layers[0].eps, layers[0].momentum)
    for name in ("weight", "bias", "running_mean", "running_var"):
        setattr(norm, name, _joined(layers, name))
    return norm


class _ColumnMean(nn.Module):
    """`GlobalMean` of signals that are held as columns."""

    def forward(self, columns: Tensor) -> Tensor:
        return columns.movedim(1, -1).mean((0, 1))


_STACKERS: dict[type, Any] = {
    nn.Linear: _Linear,
    nn.Conv1d: _Convolution,
    nn.Conv2d: _Convolution,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
}


class Stacked(nn.Module):
    """Copies of `mlp`, `cnn`, `resnet` or `two_layer`. Maps (rows, copies, …) to (rows, copies, outputs)."""

    def __init__(self, copies: list[nn.Module]) -> None:
        super().__init__()
        self.copies = copies
        self.wide = copy.deepcopy(copies[0])
        self.in_columns = any(isinstance(layer, nn.Conv1d) for layer in self.wide.modules())
        for path, layer in copies[0].named_modules():
            if self.in_columns and isinstance(layer, GlobalMean):
                self.wide.set_submodule(path, _ColumnMean())
            elif type(layer) not in _BLOCKWISE:
                self.wide.set_submodule(path, _STACKERS[type(layer)]([c.get_submodule(path) for c in copies]))

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1, 2)
        return self.wide(as_columns(x) if self.in_columns else x).unflatten(1, (len(self.copies), -1))

    def states(self) -> list[dict[str, Tensor]]:
        """Each copy's state dict, as its own architecture has it."""
        wide, count = self.wide.state_dict(), len(self.copies)
        return [
            {
                name: (wide[name].chunk(count)[i] if own.ndim else wide[name]).reshape(own.shape)
                for name, own in module.state_dict().items()
            }
            for i, module in enumerate(self.copies)
        ]


class Alone(nn.Module):
    """Any one network, with the interface of `Stacked`."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Tensor:
        return first_output(self.module(x[:, 0])).reshape(len(x), 1, -1)

    def states(self) -> list[dict[str, Tensor]]:
        return [self.module.state_dict()]
