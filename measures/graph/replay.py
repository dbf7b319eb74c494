"""One pass of a module's own Python, in which the calls that were traced give way to folded layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...zoo.networks.layouts import convolve, convolve_patches, is_large_product, is_thin, multiply_as_convolution
from .embedded import EmbeddedSequences
from .layers import Layer, arguments, attend
from .patches import patches_of
from .structure import Readout, Step, Structure
from .trace_checks import TraceChecks
from .tracing import CallKey, counted_name, name_of, tensors_in

Around = Callable[[Step, Tensor, Callable[[Tensor], Tensor]], Tensor]
"""`around(step, input, run)` returns the step's output, which is normally `run(input)`."""


class Recording(Protocol):
    """What a replay needs to know of the traced pass."""

    structure: Structure
    checks: TraceChecks
    tensors: list[Tensor]
    stored_as: dict[int, Tensor]
    last_position: dict[str, int]
    logits_place: int
    sequences: EmbeddedSequences | None


def _argument(args: Any, kwargs: Any, place: int) -> Tensor:
    """The tensor at a place among a call's tensor arguments."""
    if place == 0 and args and isinstance(args[0], Tensor):
        return args[0]
    return [*tensors_in((args, kwargs))][place]


class Replay(TorchFunctionMode):
    """Recognises each traced call by its name and its position among calls of that name."""

    def __init__(
        self, folded: Recording, tensors: Sequence[Tensor], around: Around | None, *, keeps_features: bool = False
    ) -> None:
        super().__init__()
        self.folded, self.around = folded, around
        readout = folded.structure.readout
        self.readout = readout if keeps_features and isinstance(readout, Readout) else None
        self.features: list[Tensor] = []
        self.embedded: Tensor | None = None
        self.only_embeds = False
        self.is_stacked = False
        self.see: Callable[[Step, Tensor], object] | None = None
        self.merged_outputs: dict[CallKey, Tensor] = {}
        self.tensors = dict(zip(map(id, folded.tensors), tensors, strict=True))
        self.counts = dict.fromkeys(folded.last_position, -1)
        self.logits: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = counted_name(name_of(func), args)
        if name not in self.counts:
            if name == "view" and not isinstance(args[-1], torch.dtype) and not kwargs:
                return args[0].reshape(*args[1:])  # `view` refuses most channels-last tensors
            return func(*args, **kwargs)
        self.counts[name] += 1
        key = name, self.counts[name]
        if key == self.folded.checks.logits.read_by:
            self.logits = _argument(args, kwargs, self.folded.logits_place).clone()
        if self.readout and key == self.readout.key:
            self.features.append(_argument(args, kwargs, self.readout.input_place))
        step = self.folded.structure.steps.get(key)
        if step and self.only_embeds and not (self.embedded is not None and self._belongs_to_embedding(key)):
            step = None
        if step is None:
            return func(*args, **kwargs)
        output = (
            self.merged_outputs[step.part_of]
            if step.is_merged and step.part_of
            else self._step(step, func, args, kwargs)
        )
        if key in self.folded.structure.merges:
            self.merged_outputs[key] = output
        return output

    def _belongs_to_embedding(self, key: CallKey) -> bool:
        sequences, steps = self.folded.sequences, self.folded.structure.steps
        return sequences is not None and steps[steps[key].part_of or key].layers == (sequences.layer,)

    def _step(self, step: Step, func: Any, args: Any, kwargs: Any) -> Any:
        if step.kind == "attention":
            weights, biases = zip(*map(self._weight_and_bias, step.layers), strict=True)
            attention = _attend_side_by_side if self.is_stacked else attend
            return attention(arguments(step.operation, args, kwargs), list(weights), list(biases))
        x = _argument(args, kwargs, step.input_place)
        if step.kind == "folded":
            return x
        if self.embedded is not None and self.folded.sequences and step.layers == (self.folded.sequences.layer,):
            return self.embedded.clone()
        if self.see:
            self.see(step, x)
        if step.kind == "layer" and self.is_stacked:
            return _run_side_by_side(step.layers[0], *self._weight_and_bias(step.layers[0]), x, step.example_axis or 0)
        if step.kind == "layer":
            run = partial(run_layer, step.layers[0], *self._weight_and_bias(step.layers[0]))
        elif step.operation == "relu" and not step.in_place:
            overwrite = step.owns_input and self.around is None and not torch.is_grad_enabled()
            run = torch.relu_ if overwrite else torch.relu
        elif self.around is None:
            return func(*args, **kwargs)
        else:
            function = getattr(F, step.operation) if step.in_place else func
            rest, named = step.options

            def with_options(x: Tensor) -> Tensor:
                return function(x, *rest, **named)

            run = with_options

        if self.around is None:
            return run(x)
        # What `around` has seen must not be overwritten by the model's in-place operations.
        if step.in_place:
            return x.copy_(self.around(step, x.clone(), run))
        output = self.around(step, x, run)
        return output.clone() if self.folded.structure.in_place and isinstance(output, Tensor) else output

    def _weight_and_bias(self, layer: Layer) -> tuple[Tensor, Tensor | None]:
        stored = self.folded.stored_as[id(layer.weight)]
        weight = self.tensors[id(stored)]
        bias = None if layer.bias is None else self.tensors[id(self.folded.stored_as[id(layer.bias)])]
        return weight.mT if stored.stride() != layer.weight.stride() and stored.ndim == 2 else weight, bias


def run_layer(layer: Layer, weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """On the input of the layer's step, in the precision of `weight` and the fastest layout."""
    if layer.is_embedding:
        return layer.apply(x, weight, bias)
    x = x.to(weight.dtype)
    if layer.kind == "linear" and is_large_product(x, weight):
        return multiply_as_convolution(x, weight, bias)
    if layer.kind != "convolution":
        return layer.apply(x, weight, bias)
    stride, padding, dilation, groups = (layer.geometry[k] for k in ("stride", "padding", "dilation", "groups"))
    if x.requires_grad and not weight.requires_grad and is_thin(x, weight, padding, groups):
        return convolve_patches(x, weight, bias, stride, padding, dilation)
    return convolve(x, weight, bias, stride, padding, dilation, groups)


def _run_side_by_side(layer: Layer, weights: Tensor, biases: Tensor | None, x: Tensor, axis: int) -> Tensor:
    """Each copy of the layer, on its own run of the examples, which lie along `axis`."""
    if layer.kind == "linear" and not layer.is_embedding:
        return _multiply_side_by_side(weights, biases, x, axis)
    if layer.kind == "convolution" and layer.geometry["groups"] == 1 and "pad" not in layer.geometry:
        patches = patches_of(layer, x).flatten(x.ndim - 1)
        return _multiply_side_by_side(weights.movedim(2, -1).flatten(2), biases, patches, axis).movedim(-1, 1)
    copies = zip(weights, [None] * len(weights) if biases is None else biases, x.chunk(len(weights), axis), strict=True)
    return torch.cat([run_layer(layer, *copy) for copy in copies], axis)


def _multiply_side_by_side(weights: Tensor, biases: Tensor | None, x: Tensor, axis: int) -> Tensor:
    by_example = x.movedim(axis, 0) if axis else x
    rows = by_example.reshape(len(weights), -1, x.shape[-1])
    outputs = rows @ weights.mT if biases is None else torch.baddbmm(biases[:, None], rows, weights.mT)
    outputs = outputs.view(*by_example.shape[:-1], -1)
    return outputs.movedim(0, axis) if axis else outputs


def _attend_side_by_side(call: dict[str, Any], weights: list[Tensor], biases: list[Tensor | None]) -> Any:
    """torch's attention takes one set of projections, so they run around it, and it is given ones that do nothing."""
    for place, name in enumerate(("query", "key", "value")):
        call[name] = _multiply_side_by_side(weights[place], biases[place], call[name], axis=1)
    identity = torch.eye(weights[3].shape[-1], dtype=weights[3].dtype, device=weights[3].device)
    mixed, attention = attend(call, [identity] * 4, [None] * 4)
    return _multiply_side_by_side(weights[3], biases[3], mixed, axis=1), attention
