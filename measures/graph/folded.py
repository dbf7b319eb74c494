"""Run a module with its batch norms folded away, with other weights, or with its steps watched."""

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ...zoo.networks.outputs import first_output, score_per_class
from ...zoo.networks.slopes import twice_differentiable
from ..result import NotApplicable
from .embedded import EmbeddedSequences
from .layers import Layer
from .logits import logarithms
from .precision import FullPrecision
from .replay import Around, Replay
from .structure import Readout, Step, structure_of
from .trace_checks import check_trace
from .tracing import Call, CallKey, Trace, trace
from .unfused import Unfused


class Stop(Exception):
    """Raise it inside `around` to end the pass early. The pass then returns `value`."""

    def __init__(self, value: Tensor) -> None:
        self.value = value


class Folded:
    """A module's own Python, run with folded layers in place of its own. Calling it gives logits.

    Attributes:
        structure: the steps and layers, and what else the network holds.
        tensors: the folded weights and biases, a tied one listed once.
        peak_values: the size of the largest activation for one example.
        total_values: the size of all activations for one example, which a backward pass keeps.
        multiplications: by the layers' weights, for one example.
    """

    def __init__(
        self,
        module: nn.Module,
        example: Tensor,
        like: "Folded | None" = None,
        merged: Mapping[CallKey, Layer] | None = None,
    ) -> None:
        """Gradients flow from `tensors` back to those parameters of `module` that require them.

        Args:
            example: three inputs.
            like: the same network with other weights, whose trace checks hold for this one too.
            merged: stands in for the layers that are sums of parallel paths.
        """
        self.module, self._example = module, example
        self._corrections: list[FullPrecision | Unfused] = (
            like._corrections if like else [Unfused(), FullPrecision(example.device)]
        )
        with self._corrected():
            traced = trace(module, example)
            self.checks = like.checks if like else check_trace(module, example, traced)
        # Each of them adds to the cost of every call, and few models need any.
        self._corrections = [correction for correction in self._corrections if correction.needed]
        self.sequences: EmbeddedSequences | None = None
        """Once it is set, a pass also takes points between token sequences."""
        calls, reader = self._calls_to_logits(traced)
        self.reference = self._as_logits((reader.input if reader else traced.output).detach(), len(example))
        self.structure = structure_of(calls, self.checks, merged)
        self.logits_place = reader.input_place if reader else 0
        if self.checks.logits.are_lost and calls:
            mixing = "the code that turns the outputs into probabilities"
            self.structure.unknown.append(f"{mixing}, which no one layer's logits explain,")
            self.structure.readout = (
                "the probabilities are not the softmax of one layer, so there is no one set of features"
            )
        watched = [*self.structure.steps]
        if isinstance(self.structure.readout, Readout):
            watched.append(self.structure.readout.key)
        if reader:
            watched.append(reader.key)
        self.last_position = {name: traced.last_position[name] for name, _ in watched}
        parts = [part for layer in self.structure.layers for part in (layer.weight, layer.bias)]
        # A weight and its transpose are one tensor.
        distinct: dict[Any, Tensor] = {}
        self.stored_as = {id(p): distinct.setdefault(_memory(p), p) for p in parts if p is not None}
        self.tensors = list(distinct.values())
        self._recurrent = any(isinstance(child, nn.RNNBase) for child in module.modules())
        self._is_trainable = any(parameter.requires_grad for parameter in module.parameters())
        is_all_seen = calls and not self.checks.hidden
        self.parameter_count = traced.parameter_count if is_all_seen else sum(p.numel() for p in module.parameters())
        sizes = [example[0].numel()] + [call.shape.numel() // len(example) for call in calls]
        self.peak_values, self.total_values = max(sizes), sum(sizes)
        self.multiplications = sum(_multiplications(call, self.structure.steps.get(call.key)) for call in calls)
        self.multiplications //= len(example)
        self._channels_last = [tensor if tensor.requires_grad else in_fast_layout(tensor) for tensor in self.tensors]

    @contextmanager
    def _corrected(self) -> Generator[None]:
        with ExitStack() as stack:
            for correction in self._corrections:
                stack.enter_context(correction)
            yield

    def _calls_to_logits(self, traced: Trace) -> tuple[list[Call], Call | None]:
        """And the call that reads the logits, if they are not the output."""
        if (key := self.checks.logits.read_by) is None:
            return traced.leading_to(traced.last), None
        if (reader := traced.call_at(key)) is None:
            raise NotApplicable("the model runs different layers for different weights")
        return traced.leading_to(reader.sources[0]), reader

    def plain_logits(self, x: Tensor) -> Tensor:
        """From the module's own layers, to check the folded ones against."""
        with self._corrected():
            traced = trace(self.module, x)
        reader = self._calls_to_logits(traced)[1]
        return self._as_logits(reader.input if reader else traced.output, len(x))

    def plain_pass(self, x: Tensor) -> None:
        """Run the module with its own layers, for hooks on them. Only an embedding is replaced, for points."""
        replay = Replay(self, self._channels_last, None)
        replay.only_embeds = True
        self._run(x, replay)

    def calls(self) -> list[Call]:
        """From a new trace, since keeping them would keep every activation."""
        with torch.no_grad(), self._corrected():
            return self._calls_to_logits(trace(self.module, self._example))[0]

    def _as_logits(self, output: Tensor, rows: int) -> Tensor:
        has_row_axis = output.shape[:1] == (rows,)
        of_one_row = output.shape[1:] if has_row_axis else output.shape
        if sum(size > 1 for size in of_one_row) > 1 or (rows > 1 and not has_row_axis):
            raise NotApplicable(f"the output for {rows} inputs has shape {tuple(output.shape)}, not a score a class")
        scores = output.reshape(rows, -1)
        return logarithms(scores) if self.checks.logits.take_log else score_per_class(scores)

    def __call__(self, x: Tensor, tensors: Sequence[Tensor] | None = None, around: Around | None = None) -> Tensor:
        """One pass over one batch; `tensors` stands in for `self.tensors`."""
        return self._run(x, Replay(self, self._channels_last if tensors is None else tensors, around))

    def side_by_side(self, x: Tensor, stacks: Sequence[Tensor]) -> Tensor:
        """One pass for several copies of `tensors`. `x`, the stacks and the logits have the copies as a first axis."""
        replay = Replay(self, stacks, None)
        replay.is_stacked = True
        return self._run(x.flatten(0, 1), replay).unflatten(0, x.shape[:2])

    def resume(self, start: Step, value: Tensor, around: Around) -> Tensor:
        """The rest of a pass, from `value` as the input of `start`. Nothing after it may read an earlier value.

        The module's Python cannot be entered midway, so the traced examples lead up to the step.
        """

        def swapped(step: Step, x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
            return around(step, value if step is start else x, run)

        return self._run(self._example, Replay(self, self._channels_last, swapped), rows=len(value))

    def peek(self, x: Tensor, see: Callable[[Step, Tensor], object]) -> Tensor:
        """One pass that shows `see` each step's input, which it may not keep. That spares the copies of `around`."""
        replay = Replay(self, self._channels_last, None)
        replay.see = see
        return self._run(x, replay)

    def logits_and_features(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """One pass that also keeps what the readout read. It is cheaper than watching every step with `around`."""
        replay = Replay(self, self._channels_last, None, keeps_features=True)
        return self._run(x, replay), replay.features[0]

    def kernels(self) -> AbstractContextManager[None]:
        """Within it, the module's own passes can be differentiated as folded ones can."""
        is_differentiating = torch.is_grad_enabled() and self.structure.curved
        return twice_differentiable(is_recurrent=self._recurrent) if is_differentiating else nullcontext()

    def _run(self, x: Tensor, replay: Replay, rows: int | None = None) -> Tensor:
        if (
            self.structure.blocked
            and torch.is_grad_enabled()
            and (x.requires_grad or self._is_trainable or any(t.requires_grad for t in replay.tensors.values()))
        ):
            raise NotApplicable(
                f"no gradient passes {self.structure.blocked[0]}, which detaches or quantizes its values, or runs "
                "under no_grad or activation checkpointing"
            )
        if self.sequences and self.sequences.is_point(x):
            packed, replay.embedded = self.sequences.split(x)
            x = packed.reshape(len(x), *self._example.shape[1:]).to(self._example.dtype)
        x = x.clone() if self.structure.in_place else x
        try:
            with self.kernels(), self._corrected(), replay:
                output = first_output(self.module(x))
        except Stop as stop:
            return stop.value
        if any(replay.counts[name] != last for name, last in self.last_position.items()):
            raise NotApplicable("the model runs different layers for different inputs")
        return self._as_logits(output if replay.logits is None else replay.logits, rows or len(x))


def in_fast_layout(tensor: Tensor) -> Tensor:
    """A kernel that has its channels last is not reordered at every pass."""
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _multiplications(call: Call, step: Step | None) -> int:
    if step is None or step.kind == "folded":
        return 0
    return call.shape.numel() * sum(layer.weight.shape[1:].numel() for layer in step.layers if not layer.is_embedding)


def _memory(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), *sorted(zip(tensor.stride(), tensor.shape, strict=True))
