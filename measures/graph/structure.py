"""What a traced network is made of: its steps, and what keeps a measure from applying to it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from torch import Tensor

from ..result import NotApplicable
from .layers import CONVOLUTIONS, Layer, gain_of, layer_of, projections_of, with_folds
from .parallel import merged_layers
from .trace_checks import TraceChecks
from .tracing import RESHAPES, Call, CallKey, is_on_every_path

_KINKED = ("relu", "relu6", "leaky_relu", "prelu", "hardtanh")
_SMOOTH = (
    "gelu",
    "silu",
    "tanh",
    "sigmoid",
    "elu",
    "selu",
    "celu",
    "softplus",
    "mish",
    "hardswish",
    "hardsigmoid",
)
_RECTIFIERS_BY_HAND = ("clamp", "clamp_min", "clip", "maximum", "max", "abs", "gt", "ge", "lt", "le")
_NORMS = ("layer_norm", "group_norm", "instance_norm", "rms_norm")
_PRODUCTS = (
    "einsum",
    "matmul",
    "mm",
    "mv",
    "bmm",
    "tensordot",
    "inner",
    "cosine_similarity",
    "cdist",
    "bilinear",
    "linear",
)
_SUMS = ("add", "sub", "cat", "concat", "stack", "setitem", "copy")
_REARRANGEMENTS = frozenset(
    "permute transpose movedim swapaxes t T mT getitem select narrow chunk split unbind expand expand_as repeat "
    "roll flip pad mean sum neg unfold pixel_shuffle pixel_unshuffle channel_shuffle interpolate new_zeros "
    "zeros_like avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d".split()
)


@dataclass(frozen=True, eq=False)
class Step:
    """A call that can be watched or replaced while the network runs."""

    kind: Literal["layer", "attention", "activation", "max_pool", "folded"]
    name: str
    operation: str
    """The torch function: `conv2d`, `relu`, `gelu`, …"""
    layers: tuple[Layer, ...] = ()
    options: tuple[tuple[Any, ...], dict[str, Any]] = ((), {})
    """The call's arguments after its input, for an activation or a pooling."""
    in_place: bool = False
    owns_input: bool = False
    """Whether the input is a fresh tensor that nothing else reads."""
    is_gate: bool = False
    """Whether an activation only scales other values, as the sigmoid in x · sigmoid(x) does."""
    input_place: int = 0
    """Of its input among the call's tensor arguments."""
    part_of: CallKey | None = None
    """For a folded step: the layer that it was folded into."""
    is_merged: bool = False
    """Whether it lay on one of that layer's parallel paths, and so hands on the whole layer's output."""
    example_axis: int | None = None
    """The axis of its input along which the examples lie; None if the input mixes them."""

    @property
    def piecewise_linear(self) -> bool:
        return self.kind != "attention" and self.operation not in _SMOOTH


@dataclass(frozen=True)
class Readout:
    """The last call with weights, whose input is the features. It is no `layer` if it is, say, a cosine similarity."""

    key: CallKey
    input_place: int
    example_axis: int | None
    layer: Layer | None
    normalises: bool


@dataclass
class Structure:
    """What the network is made of. The lists of strings name operations, for the reason in a refusal."""

    steps: dict[CallKey, Step] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    """Operations with weights that are not layers here: recurrences, quantized or compiled layers, …"""
    extras: list[str] = field(default_factory=list)
    """Operations with parameters that do not count as weights: layer norms, position embeddings, gains."""
    curved: list[str] = field(default_factory=list)
    """Operations that keep the network from being piecewise linear with kinks at its steps alone."""
    blocked: list[str] = field(default_factory=list)
    """Operations under `no_grad` or activation checkpointing, or that detach their input."""
    unwatched: list[str] = field(default_factory=list)
    """Places that may hold activations which are no steps: compiled code, custom functions and hand-written ones."""
    readout: Readout | str = "the model has no linear layer to read features from"
    """Or the reason why there is none."""
    merges: dict[CallKey, Layer] = field(default_factory=dict)
    """Each layer that is a sum of parallel paths, before anything is folded into it."""
    in_place: bool = False

    @property
    def layers(self) -> list[Layer]:
        return [layer for step in self.steps.values() for layer in step.layers]

    def require_all_activations(self) -> None:
        if self.unwatched:
            raise NotApplicable(f"{self.unwatched[0]} may hold activations that cannot be watched")


def structure_of(calls: list[Call], checks: TraceChecks, merged: Mapping[CallKey, Layer] | None = None) -> Structure:
    """`calls` lead to the logits. `merged` stands in for the layers that are sums of parallel paths."""
    found = Structure(unknown=list(checks.packed), curved=list(checks.packed), blocked=list(checks.blocked))
    shared: dict[Any, Tensor] = {}
    merges = {path.calls[0]: path for path in merged_layers(calls)}
    last_weighted = next((call for call in reversed(calls) if _has_weights(call)), None)
    for call in calls:
        if call.key in found.steps:
            continue
        steps: dict[Call, Step] = {}
        if layer := layer_of(call):
            members = merges[call].calls if call in merges else (call,)
            if call in merges:
                layer = found.merges[call.key] = (merged or {}).get(call.key, merges[call].layer)
            layer, absorbed = with_folds(layer, members[-1], is_last=last_weighted in members)
            steps = {call: Step("layer", layer.name, call.operation, (layer,))}
            steps |= {
                part: Step("folded", part.module, part.operation, part_of=call.key, is_merged=True)
                for part in members[1:]
            }
            steps |= {other: Step("folded", other.module, other.operation, part_of=call.key) for other in absorbed}
            if last_weighted in members:
                last_weighted = call
        elif call.is_opaque:
            found.unwatched.append(f"the custom autograd function in '{call.module}'")
        elif call.operation == "multi_head_attention_forward":
            steps = {call: Step("attention", call.module, call.operation, projections_of(call))}
        elif call.operation in _KINKED + _SMOOTH or "max_pool" in call.operation:
            steps = {call: _nonlinearity(call)}
        elif _rectifies_a_layer(call, found) and last_weighted and last_weighted.key not in found.steps:
            found.unwatched.append(str(call))
        origin = tuple(_storage(tensor) for member in steps for tensor in member.constants)
        origin += tuple(gain for member in steps if isinstance(gain := gain_of(member), int | float))
        for member, step in steps.items():
            placed = replace(step, input_place=member.input_place, example_axis=checks.axes.get(member.key))
            found.steps[member.key] = _tied(placed, origin, shared)
        _classify(call, steps.get(call), found)
    _note_what_is_hidden(calls, checks, found)
    if last_weighted:
        found.readout = _readout(calls, last_weighted, checks, found)
    return found


def _rectifies_a_layer(call: Call, found: Structure) -> bool:
    """Whether it may be an activation that is written by hand, as `x.clamp(min=0)` and `x * (x > 0)` are."""
    if call.operation not in _RECTIFIERS_BY_HAND or call.shape != call.input.shape:
        return False
    return _is_linear_output(call.sources[0], found)


def _is_linear_output(call: Call, found: Structure) -> bool:
    """Of a layer, or of a sum or a norm that one feeds."""
    if step := found.steps.get(call.key):
        return step.kind in ("layer", "folded")
    return call.operation in ("add", *_NORMS) and any(_is_linear_output(source, found) for source in call.sources)


def _note_what_is_hidden(calls: list[Call], checks: TraceChecks, found: Structure) -> None:
    places = [f"compiled code before {call}" for call in calls if call.key in checks.hidden]
    if not calls:
        places.append("compiled code, whose layers cannot be seen,")
    for kind in (found.unknown, found.curved, found.unwatched):
        kind.extend(places)


def _has_weights(call: Call) -> bool:
    """A layer, a product with a constant, or any other use of a learned matrix but adding it."""
    if call.operation in _PRODUCTS or call.operation in ("addmm", *CONVOLUTIONS):
        return any(constant.is_floating_point() for constant in call.constants)
    has_matrix = any(sum(size > 1 for size in constant.shape) > 1 for constant in call.constants)
    return call.learned and has_matrix and call.operation not in ("add", *_NORMS)


def _readout(calls: list[Call], head: Call, checks: TraceChecks, found: Structure) -> Readout | str:
    step = found.steps.get(head.key)
    layer = step.layers[0] if step and step.kind == "layer" else None
    if layer is None and str(head) not in found.unknown and not (step and step.layers):
        found.unknown.append(str(head))
    if checks.packed:
        return f"{checks.packed[-1]} hides its weights, so the features cannot be found"
    if any(call.key in checks.hidden for call in calls[calls.index(head) :]):
        return "compiled code adds to the logits, so they do not come from one set of features"
    end = next(
        (
            call
            for call in reversed(calls)
            if (part := found.steps.get(call.key)) and part.is_merged and part.part_of == head.key
        ),
        head,
    )
    if not is_on_every_path(calls, end):
        return f"the logits do not all come from {head}, so there is no one set of features"
    is_product = head.operation in (*_PRODUCTS, "mul", "sub") and not head.is_opaque
    if (layer is None and not is_product) or (layer and layer.is_embedding):
        return f"the last weights, of {head}, are not a linear layer's"
    return Readout(head.key, head.input_place, checks.axes.get(head.key), layer, head.operation == "cosine_similarity")


def _storage(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.numel()


def _tied(step: Step, origin: tuple[Any, ...], shared: dict[Any, Tensor]) -> Step:
    """Make layers that fold the same tensors hold the same objects, so that each is perturbed once."""

    def once(tensor: Tensor, *role: object) -> Tensor:
        # An unfolded tensor is known by its memory, so a weight stays tied when its biases differ.
        key = _storage(tensor) if _storage(tensor) in origin else (origin, role)
        return shared.setdefault((key, tensor.shape, tensor.stride()), tensor)

    layers = tuple(
        replace(
            layer,
            weight=once(layer.weight, i),
            bias=None if layer.bias is None else once(layer.bias, i, "bias"),
        )
        for i, layer in enumerate(step.layers)
    )
    return replace(step, layers=layers)


def _classify(call: Call, step: Step | None, found: Structure) -> None:
    found.in_place |= step.in_place if step and step.kind == "activation" else call.in_place
    if call.blocks_gradients:
        found.blocked.append(str(call))
    divides = call.operation in ("div", "truediv") and not any(call.args[0] is t for t in call.constants)
    scaling = (call.operation == "mul" or divides) and len(call.sources) == 1
    linear = scaling or call.operation in RESHAPES or call.operation in _REARRANGEMENTS or call.operation in _SUMS
    if not (step.piecewise_linear if step else linear and not call.is_opaque):
        found.curved.append(str(call))
    is_complex = call.learned and any(constant.is_complex() for constant in call.constants)
    is_product = call.operation in _PRODUCTS and any(constant.is_floating_point() for constant in call.constants)
    if is_complex or ((is_product or call.operation in ("linear", *CONVOLUTIONS)) and not step):
        found.unknown.append(str(call))
    elif call.learned and not (step and step.layers) and call.operation not in RESHAPES:
        harmless = linear or call.operation in (*_NORMS, "prelu", "embedding", "scaled_dot_product_attention")
        if harmless:
            found.extras.append(str(call))
        else:
            found.unknown.append(str(call))


def _nonlinearity(call: Call) -> Step:
    source = call.sources[0]
    fresh = source.operation in ("linear", "batch_norm", "add", *CONVOLUTIONS) and not source.in_place
    kind = "max_pool" if "max_pool" in call.operation else "activation"
    options = (
        call.args[1:],
        {key: value for key, value in call.kwargs.items() if key not in ("input", "inplace")},
    )
    owns_input = fresh and len(source.users) == 1
    # Under autograd, working in place is slow and hides the input, so a ReLU does it only if it has to.
    need_not = call.operation == "relu" and owns_input and not call.overwritten_is_read
    is_gate = call.operation in ("sigmoid", "hardsigmoid", "tanh") and _only_scales(call)
    in_place = call.in_place and not need_not
    return Step(
        kind, call.module, call.operation, options=options, in_place=in_place, owns_input=owns_input, is_gate=is_gate
    )


def _only_scales(call: Call) -> bool:
    def scales(user: Call) -> bool:
        if len(user.sources) == 1 and (user.operation in RESHAPES or user.operation in ("add", "expand_as")):
            return _only_scales(user)
        return user.operation == "mul" and len(user.sources) == 2

    return bool(call.users) and all(map(scales, call.users))
