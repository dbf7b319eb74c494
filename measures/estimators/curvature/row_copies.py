"""One pass over a batch in which every row has its own copy of the network's weights."""

import warnings
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...graph.folded import Folded
from .objective import Objective


class RowCopies:
    """The copies are views, so only their gradients take memory."""

    def __init__(self, objective: Objective, index: Tensor) -> None:
        folded, x = objective.folded, objective.model.x[index]
        network = _FoldedModule(folded)
        # A submodule with two names must be listed once, or `functional_call` leaves the copy in it.
        slots = {
            name: parameter
            for path, child in network.named_modules()
            for name, parameter in child.named_parameters(path, recurse=False, remove_duplicate=False)
        }
        self._learned = list({id(t): t for t in (*folded.tensors, *slots.values()) if t.requires_grad}.values())
        self._copies = [t.detach().expand(len(x), *t.shape).requires_grad_() for t in self._learned]

        def logits_of(row: Tensor, copies: list[Tensor]) -> Tensor:
            own = dict(zip(map(id, self._learned), copies, strict=True))
            parameters = {name: own.get(id(t), t) for name, t in slots.items()}
            tensors = [own.get(id(t), t) for t in folded.tensors]
            return torch.func.functional_call(network, parameters, (row[None], tensors), tie_weights=False)[0]

        with warnings.catch_warnings(), _FixedPadding():
            warnings.filterwarnings("ignore", "There is a performance drop")
            self._logits = torch.vmap(logits_of)(x, self._copies)

    def gradients(self, cotangents: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each folded tensor or other parameter that was used, with every row's gradient of ⟨cotangent, logits⟩."""
        found = torch.autograd.grad(self._logits, self._copies, cotangents, retain_graph=True, allow_unused=True)
        return [(t, gradient) for t, gradient in zip(self._learned, found, strict=True) if gradient is not None]


class _FoldedModule(nn.Module):
    """Lets `functional_call` replace the parameters that are in no layer: norms' gains, embeddings and the like."""

    def __init__(self, folded: Folded) -> None:
        super().__init__()
        self.module, self.forward = folded.module, folded


class _FixedPadding(TorchFunctionMode):
    """An embedding's padding has no gradient, but `vmap` sees to that only for the first row of a batch."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs := kwargs or {}))
        if func is not F.embedding or (padding := kwargs.get("padding_idx")) is None:
            return output
        tokens, table = args
        return torch.where((tokens == padding % len(table))[..., None], output.detach(), output)
