"""What one trace cannot show, found by comparing it with traces of other inputs."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .example_axes import example_axes
from .logits import Logits, find_logits
from .tracing import Call, CallKey, Trace, trace


@dataclass(frozen=True)
class TraceChecks:
    """It holds for the same network with any weights.

    Attributes:
        hidden: the calls with an argument that depends on the input by a way that torch does not show, such as
            compiled code or numpy.
        blocked: the places that gradients cannot pass, although no call says so.
        packed: the submodules whose weights are quantized, and so are no parameters.
    """

    axes: dict[CallKey, int | None]
    logits: Logits
    hidden: frozenset[CallKey]
    blocked: tuple[str, ...]
    packed: tuple[str, ...]


def check_trace(module: nn.Module, examples: Tensor, traced: Trace) -> TraceChecks:
    """`traced` is of the three `examples`."""
    calls = traced.leading_to(traced.last)
    turned = {call.key: call for call in trace(module, examples.roll(1, 0)).calls}
    hidden = {call.key: places for call in calls if (places := _changed_constants(call, turned.get(call.key)))}
    packed = [f"the quantized layer '{name}'" for name, child in module.named_modules() if _is_packed(child)]
    blocked = list(packed)
    if (hidden or traced.last is None) and examples.is_floating_point():
        blocked += _without_gradients(module, examples, hidden)
    axes = example_axes(trace(module, examples[:2]).calls, traced.calls)
    return TraceChecks(axes, find_logits(traced), frozenset(hidden), tuple(blocked), tuple(packed))


def _is_packed(module: nn.Module) -> bool:
    kind = type(module)
    return ".quantized." in kind.__module__ and hasattr(module, "_packed_params") and "Packed" not in kind.__name__


def _changed_constants(call: Call, on_other_rows: Call | None) -> list[int]:
    if on_other_rows is None or len(call.constants) != len(on_other_rows.constants):
        return []
    pairs = enumerate(zip(call.constants, on_other_rows.constants, strict=True))
    return [place for place, (first, second) in pairs if first is not second and _differ(first, second)]


def _differ(first: Tensor, second: Tensor) -> bool:
    if not first.is_floating_point() or first.is_sparse:
        return False
    is_mask = ((first == 0) | (first == 1) | (first <= -1e4)).all()
    return not is_mask and (first.shape != second.shape or not first.allclose(second, equal_nan=True))


def _without_gradients(module: nn.Module, examples: Tensor, hidden: dict[CallKey, list[int]]) -> list[str]:
    try:
        with torch.enable_grad():
            traced = trace(module, examples.detach().requires_grad_())
    except RuntimeError:  # numpy refuses a tensor that requires gradients
        return ["code outside torch"]
    if not traced.output.requires_grad:
        return ["code outside torch"]
    calls = [call for call in traced.calls if call.key in hidden]
    return [
        f"the code before {call}"
        for call in calls
        if not all(call.constants[i].requires_grad for i in hidden[call.key])
    ]
