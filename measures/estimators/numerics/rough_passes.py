"""Passes in bfloat16, which take about half the time on a processor that multiplies in it.

They serve where rounding cannot reach the result: for a label that wins clearly, under noise that is far larger, and
in a search whose outcome is then checked in full precision. They do not serve for a mean, which the rounding of the
weights would move by about 1%.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ... import Model, Network, NotApplicable, Undefined, shared
from ...graph.folded import Folded, in_fast_layout

InputsAt = Callable[[Tensor], Tensor]
"""From the numbers of some inputs to those inputs."""

_TRIAL_ROWS = 16
# In root-mean-square errors of a logit. The error of a lead is √2 of one, so this is over five deviations.
_SAFE_LEAD = 8
_MOST_DOUBTFUL = 0.35
_SIZE_STEP = 8


class Roughness(NamedTuple):
    """
    Attributes:
        tensors: stand in for the folded ones.
        doubt: a class that leads by less may not be the true winner, among logits of about the size `scale`.
    """

    tensors: list[Tensor]
    doubt: float
    scale: float

    def leaves_in_doubt(self, logits: Tensor) -> Tensor:
        first, second = logits.topk(2).values.unbind(1)
        return ~(first - second > self.doubt * (logits.std(1) / self.scale).clamp_min(1))


def multiplies_in_bfloat16(device: torch.device) -> bool:
    capabilities = getattr(torch.cpu, "get_capabilities", dict)  # older versions of torch cannot say
    return device.type == "cpu" and bool(capabilities().get("avx512_bf16"))


def halved(folded: Folded, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The last layer keeps its precision, since it costs little and its rounding would be most of the error."""
    layers = folded.structure.layers
    whole = [layers[-1], *(layer for layer in layers if layer.is_embedding)]
    kept = {id(folded.stored_as[id(part)]) for one in whole for part in (one.weight, one.bias) if part is not None}
    pairs = zip(folded.tensors, tensors, strict=True)
    return [tensor if id(own) in kept else in_fast_layout(tensor.bfloat16()) for own, tensor in pairs]


@shared
def roughness(model: Network) -> Roughness | None:
    """From a trial on training rows and on midpoints between them. None if rough passes would not pay, or not work."""
    is_worth_trying = model.is_large and model.dtype == torch.float32 and multiplies_in_bfloat16(model.device)
    if not is_worth_trying or not model.structure.layers:
        return None
    x, tensors = _trial_inputs(model), halved(model.folded, model.folded.tensors)
    try:
        exact, rough = model.scores(x), model.scores(x, tensors)
    except (RuntimeError, Undefined):  # some operations refuse to mix precisions
        return None
    error = rough - exact
    doubt = _SAFE_LEAD * float((error - error.mean(1, keepdim=True)).square().mean().sqrt())
    # Removing the shift of all logits took one of their degrees of freedom.
    found = Roughness(tensors, doubt * (model.classes / (model.classes - 1)) ** 0.5, float(exact.std(1).mean()))
    return found if found.leaves_in_doubt(exact).double().mean() <= _MOST_DOUBTFUL else None


def _trial_inputs(model: Network) -> Tensor:
    rows = torch.linspace(0, len(model.x) - 1, 2 * _TRIAL_ROWS).long().to(model.device)
    try:
        ends, others = model.points[rows].chunk(2)
    except NotApplicable:
        return model.x[rows]
    return torch.cat([ends, (ends + others) / 2])


def deciding_logits(model: Network, inputs_at: InputsAt, count: int) -> Tensor:
    """Logits of `count` inputs that may be slightly off, but have the right class on top."""
    numbers = torch.arange(count, device=model.device)
    if (rough := roughness(model)) is None:
        return torch.cat([model.scores(inputs_at(batch)) for batch in model.batches(numbers)])
    logits, doubtful, tried = torch.empty(count, model.classes, device=model.device), [], 0
    for batch in numbers.split(model.batch_size):
        # Points that were chosen for lying near a boundary would mostly be run twice.
        if sum(map(len, doubtful)) > _MOST_DOUBTFUL * tried:
            doubtful.append(batch)
            continue
        with torch.no_grad():
            logits[batch] = model.folded(model.inputs(inputs_at(_padded(batch))), rough.tensors)[: len(batch)]
        doubtful.append(batch[rough.leaves_in_doubt(logits[batch])])
        tried += len(batch)
    for batch in torch.cat(doubtful).split(model.batch_size):
        if len(batch):
            logits[batch] = model.scores(inputs_at(_padded(batch)))[: len(batch)]
    return logits


def _padded(batch: Tensor) -> Tensor:
    """torch prepares its convolutions anew for each size of batch, so only a few sizes are used."""
    step = 2 if len(batch) < _SIZE_STEP else _SIZE_STEP
    return torch.cat([batch, batch[:1].expand(-len(batch) % step)])


def predicted_labels(model: Model, inputs_at: InputsAt, count: int) -> Tensor:
    if isinstance(model, Network):
        return deciding_logits(model, inputs_at, count).argmax(1)
    return torch.cat([model.predict(inputs_at(batch)) for batch in model.batches(torch.arange(count))])
