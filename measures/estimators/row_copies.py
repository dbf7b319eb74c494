"""One pass over a batch in which every row has its own copy of the network's weights."""

import warnings

import torch
from torch import Tensor, nn

from ..folded import Folded
from .objective import Objective
from .unfused import Unfused


class _FoldedModule(nn.Module):
    """Lets `functional_call` replace the parameters that are in no layer: norms' gains, embeddings and the like."""

    def __init__(self, folded: Folded) -> None:
        super().__init__()
        self.module, self.forward = folded.module, folded


def logits_on_copies(objective: Objective, batch: slice) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """The logits, the learned tensors, and for each of those a leaf of (rows, …) that stood in for it."""
    network, x = _FoldedModule(objective.folded), objective.model.x[objective.rows.index[batch]]
    folded, parameters = objective.folded.tensors, dict(network.named_parameters())

    def copies_of(tensor: Tensor) -> Tensor:
        return tensor.detach().expand(len(x), *tensor.shape).requires_grad_(tensor.requires_grad)

    def one_row(row: Tensor, tensors: list[Tensor], others: list[Tensor]) -> Tensor:
        return torch.func.functional_call(network, dict(zip(parameters, others, strict=True)), (row[None], tensors))[0]

    originals = [*folded, *parameters.values()]
    copies = list(map(copies_of, originals))
    with warnings.catch_warnings(), Unfused():
        warnings.filterwarnings("ignore", "There is a performance drop")
        logits = torch.vmap(one_row)(x, copies[: len(folded)], copies[len(folded) :])
    return logits, [t for t in originals if t.requires_grad], [t for t in copies if t.requires_grad]
