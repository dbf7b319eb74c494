"""Find a network's logits when what it returns are probabilities, or their logarithms."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...zoo.networks.outputs import score_per_class
from .tracing import RESHAPES, Call, CallKey, Trace, is_on_every_path

_NORMALISING = ("softmax", "log_softmax", "special_softmax", "exp", "sigmoid", "logsumexp", "special_expit")
_FLOORS = ("clamp", "clamp_min", "clip", "maximum", "max")


class Logits(NamedTuple):
    """
    Attributes:
        read_by: the call whose input they are; None if they are the output itself.
        are_lost: whether no tensor holds them, as when softmaxes are averaged, so that the logarithms of the
            probabilities have to stand in for them.
        take_log: whether the output has to go through a logarithm for that.
    """

    read_by: CallKey | None = None
    are_lost: bool = False
    take_log: bool = False


def find_logits(traced: Trace) -> Logits:
    """A final softmax or sigmoid is known by its name, and any other way to normalise by the values that come out."""
    if traced.last and (squashing := _final_squashing(traced.last)):
        return Logits(squashing.key)
    calls, output = traced.leading_to(traced.last), traced.output.detach()
    if output.ndim == 0 or not output.is_floating_point():
        return Logits()
    output = output.reshape(len(output), -1).double()
    weighted = [i for i, call in enumerate(calls) if any(constant.ndim > 1 for constant in call.constants)]
    tail = calls[weighted[-1] + 1 :] if weighted else calls
    normalises = any(call.operation in _NORMALISING for call in tail)
    has_floor = any(call.operation in _FLOORS for call in tail)
    is_log = bool((output < 0).any())
    probabilities = output.exp() if is_log else output
    if probabilities.shape[1] == 1 and normalises:
        probabilities = torch.cat([1 - probabilities, probabilities], 1)
    tolerance = 0.1 if normalises and has_floor else 1e-4
    is_normalised = (probabilities >= 0).all() and ((probabilities.sum(1) - 1).abs() < tolerance).all()
    if probabilities.shape[1] == 1 or not is_normalised:
        return Logits()
    if reader := _reader_of_logits(traced, tail, probabilities, has_floor):
        return Logits(reader.key)
    return Logits(are_lost=True, take_log=not is_log)


def _final_squashing(call: Call) -> Call | None:
    passed = {*RESHAPES, "log", "exp"}
    while len(call.sources) == 1 and call.operation in passed and not call.constants:
        # A small constant under a logarithm only guards against zero.
        if call.operation == "log":
            passed |= {"add", "clamp", "clamp_min"}
        call = call.sources[0]
    is_squashing = call.operation in ("softmax", "log_softmax", "sigmoid", "log_sigmoid")
    return call if is_squashing and not call.is_opaque else None


def _reader_of_logits(traced: Trace, tail: list[Call], probabilities: Tensor, has_floor: bool) -> Call | None:
    """The first call on a tensor whose softmax is the output, provided that nothing else shapes the output."""
    floor = probabilities.min() * 1.001 if has_floor else 0.0
    matching: list[tuple[Call, Tensor]] = []
    for call in tail:
        rows, values = len(probabilities), call.input.detach()
        if values.is_floating_point() and values.shape[:1] == (rows,) and not call.is_opaque:
            scores = score_per_class(values.reshape(rows, -1).double())
            if scores.shape == probabilities.shape:
                own = scores.softmax(1)
                is_close = own.isclose(probabilities, rtol=2e-3, atol=2e-7)
                if (is_close | ((own <= probabilities) & (probabilities <= floor))).all():
                    matching.append((call, scores.log_softmax(1)))
    # Saturated probabilities fit the logits before a temperature too, but those differ by more than a shift.
    finite = [(call, logs) for call, logs in matching if logs.isfinite().all()]
    unshifted = (call for call, logs in finite if logs.allclose(finite[-1][1], rtol=1e-3, atol=1e-3))
    calls = traced.leading_to(traced.last)
    return next((call for call in unshifted if is_on_every_path(calls, call.sources[0])), None)


def logarithms(probabilities: Tensor) -> Tensor:
    if probabilities.shape[1] == 1:
        probabilities = torch.cat([1 - probabilities, probabilities], 1)
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()
