"""Read the layers off a trace and fold each batch norm into the layer before it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from .tracing import RESHAPES, Call, tensors_in

CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_ARGUMENTS = {
    "linear": ("input", "weight", "bias"),
    "addmm": ("input", "mat1", "mat2"),
    "batch_norm": ("input", "running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"),
    "embedding": ("input", "weight", "padding_idx"),
    "multi_head_attention_forward": tuple(inspect.signature(F.multi_head_attention_forward).parameters),
    **dict.fromkeys(CONVOLUTIONS, ("input", "weight", "bias", "stride", "padding", "dilation", "groups")),
}
_RAW_BATCH_NORM = ("input", "weight", "bias", "running_mean", "running_var", "training", "momentum", "eps")
_SAME_VALUES = ("clone", "contiguous", "to", "float", "type_as", "identity")
_POOLS = ("mean", "getitem", "select", *(f"{kind}avg_pool{n}d" for kind in ("", "adaptive_") for n in (1, 2, 3)))


def arguments(operation: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(_ARGUMENTS[operation], args, strict=False)) | kwargs


def keeps_values(call: Call) -> bool:
    """Whether its output equals its input, as a dropout's does in eval mode."""
    is_of_that_kind = "dropout" in call.operation or call.operation in _SAME_VALUES
    return is_of_that_kind and len(call.sources) == 1 and not call.is_opaque


@dataclass(frozen=True, eq=False)
class Layer:
    """One use of a linear map. A module that runs twice gives two layers that share their tensors.

    A batch norm that follows no layer, as in a pre-activation ResNet, is a layer of kind `scale`: a
    diagonal map, whose `weight` is a column. An embedding is a linear layer on one-hot tokens.
    """

    name: str
    kind: Literal["linear", "convolution", "scale"]
    weight: Tensor
    """With the following batch norm folded in; outputs along the first dimension."""
    bias: Tensor | None
    input_shape: tuple[int, ...]
    """Of one example. For a linear layer, just the features."""
    apply: Callable[..., Tensor]
    """`apply(x, weight, bias=None)`: the map, with its own padding, stride, dilation and groups."""
    geometry: dict[str, Any] = field(default_factory=dict)
    """A convolution's `stride`, `padding`, `dilation` and `groups`, and `pad` if padding was a call of its own."""
    is_embedding: bool = False
    """Whether `apply` takes token ids."""
    factors: tuple[Tensor, Tensor | float] | None = None
    """If anything was folded into `weight`: the weight before that, and its factor, which may differ by output."""


def layer_of(call: Call) -> Layer | None:
    if len(call.sources) != 1 or not call.constants or call.is_opaque or call.constants[0].is_complex():
        return None
    name = call.module or call.operation

    if call.operation in ("matmul", "mm") and call.args[-1] is call.constants[0] and call.args[-1].ndim == 2:
        return Layer(name, "linear", call.args[-1].T, None, call.args[-1].shape[:1], F.linear)
    if call.operation == "einsum":
        return _einsum(name, call)
    if call.operation not in _ARGUMENTS:
        return None
    given = arguments(call.operation, call.args, call.kwargs)
    if call.operation == "linear" and given["weight"].ndim == 2 and _is_constant(given["weight"], call):
        return Layer(name, "linear", given["weight"], given.get("bias"), given["weight"].shape[1:], F.linear)
    if call.operation == "addmm" and given["input"].ndim == 1 and len(given) == 3:
        return Layer(name, "linear", given["mat2"].T, given["input"], given["mat2"].shape[:1], F.linear)
    if call.operation == "embedding" and _is_constant(given["weight"], call) and _reads_tokens(call):
        table, look_up = given["weight"], partial(_look_up, padding=given.get("padding_idx"))
        return Layer(name, "linear", table.T, None, table.shape[:1], look_up, is_embedding=True)
    if call.operation == "batch_norm" and (affine := _affine(call)):
        return Layer(name, "scale", affine[0][:, None], affine[1], call.shape[1:], _scale)
    if call.operation in CONVOLUTIONS and _is_constant(given["weight"], call):
        return _convolution(name, call, given)
    return None


def _einsum(name: str, call: Call) -> Layer | None:
    """An equation that says what a linear layer does, such as `bd,cd->bc`."""
    (matrix, *others), equation = call.constants, call.args[0]
    if others or matrix.ndim != 2 or not isinstance(equation, str) or "->" not in equation:
        return None
    operands, _, output = equation.replace(" ", "").partition("->")
    of_input, of_matrix = operands.split(",") if call.input_place == 0 else reversed(operands.split(","))
    if of_input[:-1] != output[:-1] or sorted(of_matrix) != sorted(of_input[-1] + output[-1]) or of_input == output:
        return None
    weight = matrix if of_matrix[0] == output[-1] else matrix.T
    return Layer(name, "linear", weight, None, weight.shape[1:], F.linear)


def _reads_tokens(call: Call) -> bool:
    """Not if it reads positions or segment numbers, which say nothing of the example."""

    def counts_positions(source: Call) -> bool:
        return source.operation == "cumsum" or any(map(counts_positions, source.sources))

    is_same_for_all = call.input.unique().numel() == 1 or (call.input == call.input[:1]).all()
    return not is_same_for_all and not counts_positions(call)


def _look_up(tokens: Tensor, weight: Tensor, bias: Tensor | None = None, *, padding: int | None) -> Tensor:
    vectors = F.embedding(tokens, weight.T, padding_idx=padding)
    return vectors if bias is None else vectors + bias


def _is_constant(tensor: Tensor, call: Call) -> bool:
    return any(tensor is constant for constant in call.constants)


def _scale(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    along_channels = (-1,) + (1,) * (x.ndim - 2)
    scaled = x * weight.reshape(along_channels)
    return scaled if bias is None else scaled + bias.reshape(along_channels)


def _convolution(name: str, call: Call, given: dict[str, Any]) -> Layer:
    defaults = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1}
    geometry = {key: given.get(key, default) for key, default in defaults.items()}
    convolve = partial(call.function, **geometry)
    source, shape = call.sources[0], given["input"].shape[1:]
    if source.operation != "pad":
        return Layer(name, "convolution", given["weight"], given.get("bias"), shape, convolve, geometry)
    # Circular and reflecting convolutions pad in a call of their own, which is part of the operator.
    padding = dict(zip(("pad", "mode"), source.args[1:], strict=False))
    padding |= {key: value for key, value in source.kwargs.items() if key in ("pad", "mode")}

    def pad_and_convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return convolve(F.pad(x, **padding), weight, bias)

    shape = next(tensors_in((source.args, source.kwargs))).shape[1:]
    weight, bias = given["weight"], given.get("bias")
    return Layer(name, "convolution", weight, bias, shape, pad_and_convolve, geometry | padding)


def _affine(norm: Call) -> tuple[Tensor, Tensor] | None:
    """A batch norm in eval mode as (scale, shift)."""
    given = arguments("batch_norm", norm.args, norm.kwargs)
    if norm.function is torch.batch_norm:
        given = dict(zip(_RAW_BATCH_NORM, norm.args, strict=False)) | norm.kwargs
    if given.get("training") or given.get("running_var") is None:
        return None
    scale = (given["running_var"] + given.get("eps", 1e-5)).rsqrt()
    scale = scale if given.get("weight") is None else scale * given["weight"]
    shift = -given["running_mean"] * scale
    return scale, shift if given.get("bias") is None else shift + given["bias"]


def gain_of(call: Call) -> Tensor | float | None:
    """The factor, if the call multiplies or divides all its values by one number."""
    if call.operation not in ("mul", "div", "truediv") or len(call.sources) != 1 or call.is_opaque:
        return None
    if len(call.args) != 2 or call.kwargs or call.shape != call.input.shape:
        return None
    other = call.args[1] if call.args[0] is call.input else call.args[0]
    if isinstance(other, Tensor) and (other.numel() != 1 or other.is_complex()):
        return None
    other = other.reshape(()) if isinstance(other, Tensor) else other
    if call.operation == "mul":
        return other
    return 1 / other if call.args[0] is call.input else None


def scaled(layer: Layer, factor: Tensor | float) -> Layer:
    """By one number, or by one for each output."""
    of_weight = factor.reshape(-1, *[1] * (layer.weight.ndim - 1)) if isinstance(factor, Tensor) else factor
    return replace(layer, weight=layer.weight * of_weight, bias=None if layer.bias is None else factor * layer.bias)


def with_folds(layer: Layer, call: Call, *, is_last: bool) -> tuple[Layer, list[Call]]:
    """Merge in what follows the layer and acts on each output alone, where nothing else reads the values between.

    That is a batch norm, a gain, a separate bias, or a frozen batch norm's fixed factor and shift. The last layer
    also takes in a learned factor for each class, and a gain that comes after pooling.
    """
    absorbed: list[Call] = []
    axis, is_pooled = -1 if layer.kind == "linear" else 1 - len(call.shape), False
    while len(call.users) == 1 and len((call := call.users[0]).sources) == 1 and not call.is_opaque:
        if keeps_values(call):
            continue
        if is_last and (call.operation in RESHAPES or call.operation in _POOLS):
            is_pooled = True
            continue
        if (gain := gain_of(call)) is not None:
            affine = gain, None
        elif is_pooled:
            break
        elif call.operation == "batch_norm" and axis == 1 - len(call.shape):
            affine = _affine(call)
        else:
            affine = _by_hand(call, layer, axis, follows_factor=bool(absorbed), may_be_learned=is_last)
        if not affine:
            break
        scale, shift = affine
        if scale is not None:
            unfolded, factor = layer.factors or (layer.weight, 1.0)
            layer = replace(scaled(layer, scale), factors=(unfolded, factor * scale))
        if shift is not None:
            layer = replace(layer, bias=shift if layer.bias is None else shift + layer.bias)
        absorbed.append(call)
    return layer, absorbed


def _by_hand(
    call: Call, layer: Layer, axis: int, *, follows_factor: bool, may_be_learned: bool
) -> tuple[Tensor | None, Tensor | None] | None:
    """(scale, shift) of a product or a sum with one number for each of the layer's outputs."""
    if len(call.constants) != 1 or call.kwargs or call.shape != call.sources[0].shape:
        return None
    (constant,) = call.constants
    if constant.ndim < -axis or not constant.numel() == constant.shape[axis] == len(layer.weight):
        return None
    if call.operation == "mul" and (may_be_learned or not call.learned) and not constant.is_complex():
        return constant.flatten(), None
    return (None, constant.flatten()) if call.operation == "add" and (layer.bias is None or follows_factor) else None


def projections_of(call: Call) -> tuple[Layer, ...]:
    given = arguments(call.operation, call.args, call.kwargs)
    if given.get("use_separate_proj_weight"):
        weights = [given[f"{part}_proj_weight"] for part in "qkv"]
    else:
        weights = list(given["in_proj_weight"].chunk(3))
    biases = [None] * 3 if given["in_proj_bias"] is None else list(given["in_proj_bias"].chunk(3))
    names = ("query", "key", "value", "out")
    parts = zip(names, [*weights, given["out_proj_weight"]], [*biases, given["out_proj_bias"]], strict=True)
    return tuple(Layer(f"{call.module}.{part}", "linear", w, b, w.shape[1:], F.linear) for part, w, b in parts)


def attend(call: dict[str, Any], weights: list[Tensor], biases: list[Tensor | None]) -> Any:
    """Multi-head attention with other projections in place of its own."""
    inner = [bias for bias in biases[:3] if bias is not None]
    replaced = {f"{part}_proj_weight": weight for part, weight in zip(("q", "k", "v", "out"), weights, strict=True)}
    replaced |= {"in_proj_bias": torch.cat(inner) if inner else None, "out_proj_bias": biases[3]}
    call = call | replaced | {"use_separate_proj_weight": True}
    return F.multi_head_attention_forward(**call)
