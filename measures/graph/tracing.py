"""Run a module once and record which operations lead from its input to its logits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from inspect import currentframe
from traceback import walk_stack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...zoo.networks.outputs import first_output

RESHAPES = frozenset(
    "view reshape flatten unflatten squeeze unsqueeze contiguous clone float double to type type_as view_as "
    "reshape_as detach identity dropout dropout1d dropout2d dropout3d alpha_dropout".split()
)
_SHAPED_LIKE_ANOTHER = ("to", "type_as", "expand_as", "view_as", "reshape_as")
# A custom function that uses one of these has a made-up gradient, such as the straight-through one.
_STAIRS = ("sign", "round", "floor", "ceil", "trunc")


CallKey = tuple[str, int]
"""A function's `counted_name`, and how many calls of that name came before."""


@dataclass(eq=False, kw_only=True)
class Call:
    """One torch operation on values that depend on the input."""

    function: Callable[..., Any]
    input: Tensor
    """Its first argument that depends on the model's input."""
    shape: torch.Size
    """Of its output."""
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    position: int = -1
    """How many calls of this name came before, whatever they were applied to."""
    module: str = ""
    sources: list["Call"] = field(default_factory=list)
    """The calls that made its input-dependent arguments."""
    constants: list[Tensor] = field(default_factory=list)
    """Its other tensor arguments."""
    learned: bool = False
    """Whether one of those is a parameter or is computed from one."""
    in_place: bool = False
    users: list["Call"] = field(default_factory=list)
    blocks_gradients: bool = False
    """Whether the model keeps gradients from flowing through it as they would through the function."""
    is_opaque: bool = False
    """Whether it runs inside a custom `autograd.Function`, where it cannot be watched or replaced."""
    overwritten_is_read: bool = False
    """For an in-place ReLU: whether the model goes on with the tensor it passed in, not just the one returned."""

    @cached_property
    def name(self) -> str:
        return name_of(self.function)

    @cached_property
    def key(self) -> CallKey:
        return counted_name(self.name, self.args), self.position

    @property
    def input_place(self) -> int:
        """Of `input` among all its tensor arguments."""
        return next(i for i, tensor in enumerate(tensors_in((self.args, self.kwargs))) if tensor is self.input)

    @cached_property
    def operation(self) -> str:
        """The name without the marks of an in-place, reflected or operator form."""
        bare = self.name.strip("_")
        return bare[1:] if bare in ("iadd", "radd", "isub", "rsub", "imul", "rmul", "itruediv") else bare

    def __str__(self) -> str:
        return f"{self.operation} in '{self.module}'" if self.module else self.operation


def name_of(function: Callable[..., Any]) -> str:
    name = getattr(function, "__name__", "")
    # Properties such as `.T` arrive as their descriptor's `__get__`.
    return getattr(getattr(function, "__self__", None), "__name__", name) if name == "__get__" else name


def counted_name(name: str, args: tuple[Any, ...]) -> str:
    """Calls on integers are counted apart, since models make more or fewer of them for a batch without padding."""
    is_on_integers = bool(args) and isinstance(args[0], Tensor) and not args[0].is_floating_point()
    return f"{name} of integers" if is_on_integers else name


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


class _Recorder(TorchFunctionMode):
    def __init__(self, module: nn.Module, x: Tensor) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.scope: list[str] = []
        self.maker = {id(x): Call(function=torch.clone, input=x, shape=x.shape)}
        self._learned = {id(parameter) for parameter in module.parameters()}
        self.unread = {id(parameter): parameter.numel() for parameter in module.parameters()}
        self._overwritten: dict[int, Call] = {}
        self.counts: dict[str, int] = {}
        # Tensors are told apart by id, so none may be freed during the run.
        self._alive: list[Tensor] = []

    def note_read(self, tensor: Tensor) -> None:
        if call := self._overwritten.get(id(tensor)):
            call.overwritten_is_read = True

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = name_of(func)
        counted = counted_name(name, args)
        position = self.counts[counted] = self.counts.get(counted, -1) + 1
        inputs = list(tensors_in((args, kwargs)))
        if name in _SHAPED_LIKE_ANOTHER:
            inputs = inputs[:1]
        version = inputs[0]._version if inputs else 0
        result = func(*args, **kwargs)
        in_place = bool(inputs) and inputs[0]._version != version
        for tensor in inputs:
            self.note_read(tensor)

        # An in-place ReLU returns a copy here, which shows whether the model goes on to read the tensor it passed in.
        is_relu_in_place = in_place and name in ("relu", "relu_")
        if is_relu_in_place:
            result = result.clone()
            outputs = [inputs[0], result]
        else:
            outputs = list(tensors_in(result))
        if in_place and not outputs:  # an assignment returns nothing
            outputs = [inputs[0]]
        if not outputs:
            return result
        self._alive += outputs
        for tensor in inputs:
            self.unread.pop(id(tensor), None)

        varying = [tensor for tensor in inputs if id(tensor) in self.maker]
        constants = [tensor for tensor in inputs if id(tensor) not in self.maker]
        learned = any(id(tensor) in self._learned for tensor in constants)
        if not varying:
            if learned:
                self._learned.update(map(id, outputs))
            return result
        callers = {frame.f_globals.get("__name__") for frame, _ in walk_stack(currentframe())}
        # A custom function's forward leaves no frame of torch's, but only it turns forward gradients off.
        is_opaque = not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
        is_made_up = is_opaque and name.strip("_") in _STAIRS
        # Activation checkpointing would run its layers again during a backward pass, where they are not folded.
        is_cut_off = name in ("detach", "data") or not torch.is_grad_enabled()
        call = Call(
            function=func,
            input=varying[0],
            shape=outputs[0].shape,
            args=args,
            kwargs=kwargs,
            position=position,
            module=self.scope[-1] if self.scope else "",
            sources=[self.maker[id(tensor)] for tensor in varying],
            constants=constants,
            learned=learned,
            in_place=in_place,
            blocks_gradients=(is_cut_off and not is_opaque) or is_made_up or "torch.utils.checkpoint" in callers,
            is_opaque=is_opaque,
        )
        self.calls.append(call)
        if in_place and (base := inputs[0]._base) is not None:  # writing to a view changes its base too
            if id(base) in self.maker:
                call.sources.append(self.maker[id(base)])
            outputs.append(base)
        if is_relu_in_place:
            self._overwritten[id(inputs[0])] = call
        self.maker.update((id(tensor), call) for tensor in outputs)
        return result


@dataclass(frozen=True)
class Trace:
    """
    Attributes:
        calls: every call on values that depend on the input, in the order they ran.
        last: the call that made the output; None if torch hides it, as compiled code does.
        last_position: the position of the last call of each name.
        parameter_count: of the parameters that were seen to take part in the run.
    """

    calls: list[Call]
    last: Call | None
    output: Tensor
    last_position: dict[str, int]
    parameter_count: int

    def call_at(self, key: CallKey) -> Call | None:
        return next((call for call in self.calls if call.key == key), None)

    def leading_to(self, end: Call | None) -> list[Call]:
        """The calls that `end` depends on, and itself."""
        needed = {end}
        for call in reversed(self.calls):
            if call in needed:
                needed.update(call.sources)
        return [call for call in self.calls if call in needed]


def trace(module: nn.Module, x: Tensor) -> Trace:
    x = x.clone()
    recorder = _Recorder(module, x)
    hooks = []
    for name, child in module.named_modules():
        hooks.append(child.register_forward_pre_hook(lambda *_, name=name: recorder.scope.append(name)))
        hooks.append(child.register_forward_hook(lambda *_: recorder.scope.__delitem__(-1)))
    try:
        with torch.enable_grad(), recorder:
            output = first_output(module(x))
    finally:
        for hook in hooks:
            hook.remove()
    recorder.note_read(output)
    parameters = sum(parameter.numel() for parameter in module.parameters()) - sum(recorder.unread.values())
    traced = Trace(recorder.calls, recorder.maker.get(id(output)), output, recorder.counts, parameters)
    for call in traced.leading_to(traced.last):
        for source in call.sources:
            source.users.append(call)
    return traced


def is_on_every_path(calls: list[Call], gate: Call) -> bool:
    """Whether all numbers that flow from the input to the last of `calls` go through `gate`. Masks may go round it."""
    reached = {calls[-1]}
    for call in reversed(calls):
        if call in reached and call is not gate:
            if not call.input.is_floating_point() and call.operation != "embedding":
                continue
            reached.update(call.sources)
            if call.operation == "embedding" or any(source.position < 0 for source in call.sources):
                return False
    return True
