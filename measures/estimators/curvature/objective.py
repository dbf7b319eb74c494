"""A network's training loss as a function of its own parameters, taken as one flat vector."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor

from ... import Network, NotApplicable, shared
from ...graph.folded import Folded
from ...graph.replay import Around
from ...views.batching import batch_slices
from ...views.model import finite
from ..numerics.rough_passes import halved
from .importance import WeightedRows, hard_rows
from .trilinear import TrilinearConvolutions, has_slow_weight_gradients

Loss = Callable[[Tensor, Tensor], Tensor]
"""From logits and class numbers to a loss for each row."""


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    # In float32, the loss of a well-fitted example is mostly rounding.
    return F.cross_entropy(logits.double(), y, reduction="none")


def logit_gradients(logits: Tensor, y: Tensor) -> Tensor:
    """Of each row's cross-entropy: p − y."""
    return logits.double().softmax(1) - F.one_hot(y, logits.shape[1])


def derivatives(
    output: Tensor | Sequence[Tensor],
    inputs: Sequence[Tensor],
    cotangent: Tensor | Sequence[Tensor] | None = None,
    again: bool = False,
) -> tuple[Tensor, ...]:
    """`autograd.grad` that keeps the graph and gives zeros for unused inputs. `again` records it in turn."""
    try:
        return torch.autograd.grad(output, inputs, cotangent, True, again, materialize_grads=True)
    except RuntimeError as error:
        if not any(sign in str(error) for sign in ("not implemented", "differentiate twice", "require grad")):
            raise
        raise NotApplicable(f"torch cannot differentiate the model: {error}") from error


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.to_dense().reshape(-1) for tensor in tensors])


def add_to(totals: Sequence[Tensor], terms: Sequence[Tensor]) -> None:
    for total, term in zip(totals, terms, strict=True):
        total += term


@shared
def _as_trained(model: Network) -> tuple[list[Tensor], Folded]:
    parameters, fold = model.trainable()
    if not parameters:
        raise NotApplicable("the model has no parameters")
    folded = fold()
    finite(folded.reference, "the model's outputs")
    return parameters, folded


class Objective:
    """The loss of training rows, on a copy of the parameters. The copy is shared until it is moved.

    Passes run on the folded network, which is cheaper, and derivatives go on through the fold.

    Attributes:
        is_rough: whether passes are in bfloat16.
    """

    def __init__(self, model: Network, loss: Loss = cross_entropy) -> None:
        self.model, self.loss, self.is_rough = model, loss, False
        self.parameters, self.folded = _as_trained(model)
        self.sizes = [parameter.numel() for parameter in self.parameters]
        self._fold: Callable[[], Folded] | None = None
        self._halved: list[Tensor] | None = None

    def unflatten(self, vector: Tensor) -> list[Tensor]:
        return [part.view(p.shape) for part, p in zip(vector.split(self.sizes), self.parameters, strict=True)]

    def move_to(self, point: Tensor) -> None:
        if self._fold is None:
            with torch.enable_grad():  # gradients tell which parameters a merged layer replaces
                self.parameters, self._fold = self.model.trainable()
        with torch.no_grad():
            for parameter, value in zip(self.parameters, self.unflatten(point), strict=True):
                parameter.copy_(value)
        self.folded, self._halved = self._fold(), None

    def batches(self, index: Tensor) -> list[slice]:
        return batch_slices(len(index), self.model.gradient_batch_size)

    def logits(self, index: Tensor, around: Around | None = None) -> Tensor:
        if self.is_rough and self._halved is None:
            with torch.enable_grad():
                self._halved = halved(self.folded, self.folded.tensors)
        return self.folded(self.model.x[index], self._halved if self.is_rough else None, around)

    def losses(self, index: Tensor) -> Tensor:
        return self.loss(self.logits(index), self.model.y[index]).double()

    @torch.no_grad()
    def all_losses(self, rows: WeightedRows) -> Tensor:
        return torch.cat([self.losses(batch) for batch in self.model.batches(rows.index)])

    def losses_and_gradient(self, index: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss, and the gradient of their weighted sum."""
        losses, gradient = [], self.parameters[0].new_zeros(sum(self.sizes))
        has_signals = any(kernel.ndim == 3 and has_slow_weight_gradients(kernel) for kernel in self.folded.tensors)
        for batch in self.batches(index):
            with TrilinearConvolutions() if has_signals else nullcontext():
                loss = self.losses(index[batch])
            add_to(self.unflatten(gradient), derivatives(loss, self.parameters, weights[batch]))
            losses.append(loss.detach())
            del loss  # or its graph would live through the next pass
        return torch.cat(losses), gradient


@shared
def training_gradient(model: Network) -> tuple[Tensor, Tensor]:
    """`losses_and_gradient` of all the rows held, at the trained parameters."""
    rows = hard_rows(model, len(model.x))
    return Objective(model).losses_and_gradient(rows.index, rows.weights)
