"""The squared norm of each example's own gradient, without a backward pass for each."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import Estimate, Layer, Network, Step, shared
from ...views.batching import at_least_two, batch_slices
from .importance import WeightedRows, mean_on_hard_rows
from .objective import Objective, derivatives, flatten, logit_gradients
from .row_copies import RowCopies

# A batch's gradients on a CPU, in values. They are written once and read twice, so they should stay in the cache.
_BATCH_VALUES = 2**22
_TRIAL_ROWS = 64

Gradients = Sequence[Tensor | None]
"""For each parameter, a gradient for each row; None if the parameter is unused."""
Use = tuple[Layer, Tensor, Tensor]
"""A layer with its input and output."""


class RowGradients:
    """Chooses the quickest method that gives this network's gradients rightly."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        if _is_plain(objective):
            self._method = _by_layer
        elif _can_be_mapped(objective):
            self._method = _by_copy
        else:
            self._method = _by_row

    def squared_norms(self, index: Tensor, cotangents: Tensor) -> Tensor:
        """‖∇θ ⟨u, logits of row i⟩‖² as (draws, rows), for `cotangents` u (draws, rows, classes)."""
        norms = cotangents.new_zeros(cotangents.shape[:2], dtype=torch.float64)
        for draw, batch, gradients in self._method(self._objective, index, cotangents.to(self._objective.model.dtype)):
            lengths = [_lengths(gradient) for gradient in gradients if gradient is not None]
            norms[draw, batch] = torch.stack(lengths).double().square().sum(0)
        return norms


def _lengths(gradients: Tensor) -> Tensor:
    return torch.linalg.vector_norm(gradients[..., None], dim=tuple(range(1, gradients.ndim + 1)))


@shared
def mean_squared_gradient(model: Network, rows: int, precision: float) -> tuple[Estimate, WeightedRows]:
    """The mean of ‖∇ℓᵢ‖², with the examples that it was taken on."""
    gradients = RowGradients(Objective(model))

    def squares(index: Tensor) -> Tensor:
        return gradients.squared_norms(index, logit_gradients(model.logits[index], model.y[index])[None])[0]

    return mean_on_hard_rows(model, squares, rows, precision, power=2)


def _is_plain(objective: Objective) -> bool:
    """Whether all parameters act through layers, each of which reads examples along its first dimension."""
    structure = objective.folded.structure
    if structure.unknown or structure.extras or any(s.kind == "attention" for s in structure.steps.values()):
        return False
    if any(layer.is_embedding for layer in structure.layers):
        return False
    with torch.no_grad():
        _, uses = _watch(objective, torch.arange(2, device=objective.model.device))
    examples_first = all(step.example_axis == 0 for step in structure.steps.values() if step.kind == "layer")
    return examples_first and all(len(x) == 2 and x.ndim >= layer.weight.ndim for layer, x, _ in uses)


def _by_row(objective: Objective, index: Tensor, cotangents: Tensor) -> Iterator[tuple[int, slice, Gradients]]:
    for row in range(cotangents.shape[1]):
        logits = objective.logits(at_least_two(index[row : row + 1]))[0]
        for draw, cotangent in enumerate(cotangents[:, row]):
            gradients = derivatives(logits, objective.parameters, cotangent)
            yield draw, slice(row, row + 1), [gradient.to_dense()[None] for gradient in gradients]


def _batches(objective: Objective, rows: int, least: int) -> list[slice]:
    model = objective.model
    # On a GPU, the gradients may take the room of a batch's activations.
    room = _BATCH_VALUES if model.device.type == "cpu" else model.gradient_batch_size * objective.folded.total_values
    size = min(model.gradient_batch_size, room // sum(objective.sizes))
    return batch_slices(rows, max(least, size))


def _through_fold(objective: Objective, pairs: list[tuple[Tensor, Tensor]]) -> Gradients:
    """From each row's gradients of folded tensors, to its gradients of the parameters that they were made of."""
    tensors, gradients = zip(*pairs, strict=True)
    return torch.autograd.grad(
        tensors, objective.parameters, gradients, retain_graph=True, allow_unused=True, is_grads_batched=True
    )


def _by_copy(objective: Objective, index: Tensor, cotangents: Tensor) -> Iterator[tuple[int, slice, Gradients]]:
    """Each row runs on a copy of the parameters of its own, so one backward pass keeps their gradients apart."""
    for batch in _batches(objective, len(index), least=1):
        copies = RowCopies(objective, index[batch])
        for draw, cotangent in enumerate(cotangents[:, batch]):
            yield draw, batch, _through_fold(objective, copies.gradients(cotangent))


def _can_be_mapped(objective: Objective) -> bool:
    """Whether the copies' gradients add up to those of an ordinary pass.

    `vmap` knows no recurrent layers and no branches on values. Some models treat a lone row differently, and
    some reach a parameter by a reference that its copy cannot replace.
    """
    rows = _batches(objective, len(objective.model.x), least=2)[0].stop
    batch = torch.arange(min(rows, _TRIAL_ROWS), device=objective.model.device)
    logits = objective.logits(batch)
    cotangents = torch.arange(logits.numel(), device=logits.device).cos().reshape(logits.shape).to(logits)
    expected = flatten(derivatives(logits, objective.parameters, cotangents))
    try:
        pairs = RowCopies(objective, batch).gradients(cotangents)
        tensors, sums = zip(*((tensor, gradient.sum(0)) for tensor, gradient in pairs), strict=True)
        found = flatten(derivatives(tensors, objective.parameters, sums))
    except Exception:
        return False
    return not any(part.is_sparse for part in sums) and bool((found - expected).norm() <= 1e-4 * expected.norm())


def _by_layer(objective: Objective, index: Tensor, cotangents: Tensor) -> Iterator[tuple[int, slice, Gradients]]:
    """One backward pass gives every row's δ at each layer; with the layer's input, that is its gradient."""
    for batch in _batches(objective, len(index), least=2):
        logits, uses = _watch(objective, index[batch])
        for draw, cotangent in enumerate(cotangents[:, batch]):
            deltas = derivatives(logits, [output for _, _, output in uses], cotangent)
            # Patches are made anew for each draw, since those of all layers together would not stay in the cache.
            pairs = [
                pair
                for (layer, x, _), delta in zip(uses, deltas, strict=True)
                for pair in _folded_gradients(layer, _patches(layer, x.detach()), delta)
            ]
            yield draw, batch, _through_fold(objective, pairs)


def _watch(objective: Objective, index: Tensor) -> tuple[Tensor, list[Use]]:
    uses: list[Use] = []

    def around(step: Step, x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
        output = run(x)
        if step.kind == "layer" and any(map(_is_learned, (step.layers[0].weight, step.layers[0].bias))):
            uses.append((step.layers[0], x, output))
        return output

    return objective.logits(index, around), uses


def _is_learned(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad


def _patches(layer: Layer, x: Tensor) -> Tensor:
    """What the kernel reads at each position, as (rows, groups, positions, values).

    The channels come last among the values, as they do in memory, which makes the copy several times as fast.
    """
    if layer.kind == "linear":
        return x.reshape(len(x), 1, -1, x.shape[-1])
    if layer.kind == "scale":
        return x.reshape(*x.shape[:2], -1, 1)
    kernel, geometry = layer.weight.shape[2:], layer.geometry
    for axis, size in enumerate(kernel):
        stride, dilation, padding = (_along(geometry[key], axis) for key in ("stride", "dilation", "padding"))
        reach = dilation * (size - 1)
        both_sides = {"same": reach, "valid": 0}.get(padding, 2 * padding)
        if both_sides:
            x = F.pad(x, [0, 0] * (len(kernel) - 1) + [both_sides // 2, both_sides - both_sides // 2])
        x = x.unfold(2 + axis, reach + 1, stride)[..., ::dilation]
    grouped = x.unflatten(1, (geometry["groups"], -1)).movedim(2, -1)
    return grouped.reshape(len(x), geometry["groups"], -1, layer.weight[0].numel())


def _along(setting: Any, axis: int) -> Any:
    return setting if isinstance(setting, int | str) else setting[axis % len(setting)]


def _folded_gradients(layer: Layer, patches: Tensor, delta: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """The layer's weight and bias, each with its gradient for every row."""
    rows, groups, positions, _ = patches.shape
    delta = (delta.movedim(-1, 1) if layer.kind == "linear" else delta).reshape(rows, groups, -1, positions)
    if layer.weight.requires_grad:
        outer = delta * patches if positions == 1 else delta @ patches
        outputs, inputs, *kernel = layer.weight.shape
        yield layer.weight, outer.reshape(rows, outputs, *kernel, inputs).movedim(-1, 2)
    if layer.bias is not None and layer.bias.requires_grad:
        yield layer.bias, delta.sum(-1).reshape(rows, -1)
