"""The squared norm of each example's own gradient, without a backward pass for each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ... import Estimate, Network, Step, shared
from ...views.batching import at_least_two, batch_slices
from .importance import WeightedRows, mean_on_hard_rows
from .layer_gradients import LayerUse, Pair, is_learned, unfolded_weight
from .objective import Objective, derivatives, flatten, logit_gradients
from .row_copies import RowCopies

# A batch's gradients on a CPU, in values. They are written once and read twice, so they should stay in the cache.
_BATCH_VALUES = 2**22
_TRIAL_ROWS = 64

Gradients = Sequence[Tensor | None]
"""For each parameter, a gradient for each row, or only its length; None if the parameter is unused."""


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
        model, (draws, rows) = self._objective.model, cotangents.shape[:2]
        if draws > 2 and draws * rows <= model.gradient_batch_size and not model.is_large:
            # A draw for a few rows is mostly the cost of the calls, which copies of the rows can share.
            return self.squared_norms(index.repeat(draws), cotangents.flatten(0, 1)[None]).view(draws, rows)
        norms = cotangents.new_zeros(draws, rows, dtype=torch.float64)
        for draw, batch, gradients in self._method(self._objective, index, cotangents.to(model.dtype)):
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
    return examples_first and all(len(use.x) == 2 and use.x.ndim >= use.layer.weight.ndim for use in uses)


def _by_row(objective: Objective, index: Tensor, cotangents: Tensor) -> Iterator[tuple[int, slice, Gradients]]:
    for row in range(cotangents.shape[1]):
        logits = objective.logits(at_least_two(index[row : row + 1]))[0]
        for draw, cotangent in enumerate(cotangents[:, row]):
            gradients = derivatives(logits, objective.parameters, cotangent)
            yield draw, slice(row, row + 1), [gradient.to_dense()[None] for gradient in gradients]


def _batches(objective: Objective, rows: int, least: int, values: int | None = None) -> list[slice]:
    """For gradients of `values` values a row, by default those of all the parameters."""
    model = objective.model
    # On a GPU, the gradients may take the room of a batch's activations.
    room = _BATCH_VALUES if model.device.type == "cpu" else model.gradient_batch_size * objective.folded.total_values
    size = min(model.gradient_batch_size, room // (values or sum(objective.sizes)))
    return batch_slices(rows, max(least, size))


def _through_fold(objective: Objective, pairs: list[Pair]) -> Gradients:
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
    private = _private_weights(objective)
    formed = sum(parameter.numel() for parameter in objective.parameters if id(parameter) not in private)
    for batch in _batches(objective, len(index), least=2, values=max(1, formed)):
        logits, uses = _watch(objective, index[batch])
        for draw, cotangent in enumerate(cotangents[:, batch]):
            lengths, pairs = [], []
            for use, delta in zip(uses, derivatives(logits, [use.output for use in uses], cotangent), strict=True):
                pairs += use.factor_and_bias_gradients(delta)
                if id(weight := unfolded_weight(use.layer)) in private:
                    lengths.append(use.weight_gradient_lengths(delta))
                elif weight.requires_grad:
                    pairs.append(use.weight_gradients(delta))
            yield draw, batch, [*lengths, *(_through_fold(objective, pairs) if pairs else ())]


def _private_weights(objective: Objective) -> set[int]:
    """The ids of the parameters that are one layer's weight and nothing else, so that one gradient is all of theirs."""
    layers = objective.folded.structure.layers
    weights = [unfolded_weight(layer) for layer in layers]
    others = [weight for weight in weights if not weight.is_leaf]
    others += [part for layer in layers for part in (layer.bias, layer.factors and layer.factors[1])]
    sums = [part.sum() for part in others if isinstance(part, Tensor) and part.requires_grad]
    reached = [None] * len(objective.parameters)
    if sums:
        reached = torch.autograd.grad(sums, objective.parameters, retain_graph=True, allow_unused=True)
    uses = Counter(map(id, weights))
    pairs = zip(objective.parameters, reached, strict=True)
    return {id(parameter) for parameter, gradient in pairs if gradient is None and uses[id(parameter)] == 1}


def _watch(objective: Objective, index: Tensor) -> tuple[Tensor, list[LayerUse]]:
    uses: list[LayerUse] = []

    def around(step: Step, x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
        output = run(x)
        if step.kind == "layer" and (is_learned(step.layers[0].weight) or is_learned(step.layers[0].bias)):
            uses.append(LayerUse(step.layers[0], x, output))
        return output

    return objective.logits(index, around), uses
