"""How far a small move of the weights can change a network's probabilities."""

import torch
from torch import Tensor

from ... import Network, Undefined
from ...views.batching import batch_slices
from ...views.model import finite
from ..numerics.weight_copies import as_vector, copies_in_a_pass, logits_of_copies
from .objective import derivatives


def divergence(probabilities: Tensor, other_logs: Tensor) -> Tensor:
    """KL(p ‖ q) along the last axis, from p and log q."""
    return (torch.xlogy(probabilities, probabilities) - probabilities * other_logs).sum(-1)


def largest_divergences(model: Network, rows: int, searches: int, radius: float, steps: int) -> Tensor:
    rows = min(rows, len(model.unlabelled))
    groups = torch.arange(searches).split(copies_in_a_pass(model, rows))
    return torch.cat([_search_side_by_side(model, rows, len(group), radius, steps) for group in groups])


def _search_side_by_side(model: Network, rows: int, searches: int, radius: float, steps: int) -> Tensor:
    x, directions = map(torch.stack, zip(*(_start(model, rows) for _ in range(searches)), strict=True))
    before = model.scores(x.flatten(0, 1)).double().softmax(1).unflatten(0, x.shape[:2])
    centre, batches = as_vector(model.tensors), batch_slices(rows, model.gradient_batch_size, balanced=True)

    def divergences(vectors: Tensor, batch: slice) -> Tensor:
        logits = finite(logits_of_copies(model, vectors, x[:, batch]), "the model's outputs")
        return divergence(before[:, batch], logits.double().log_softmax(2))

    for _ in range(steps):
        vectors, directions = (centre + _scaled(directions, radius)).requires_grad_(), torch.zeros_like(directions)
        for batch in batches:
            directions += derivatives(divergences(vectors, batch).sum(), [vectors])[0]
    with torch.no_grad():
        vectors = centre + _scaled(directions, radius)
        return torch.cat([divergences(vectors, batch) for batch in batches], 1).mean(1)


def _start(model: Network, rows: int) -> tuple[Tensor, Tensor]:
    """Random inputs and a random direction."""
    x = model.unlabelled[torch.randperm(len(model.unlabelled), generator=model.generator)[:rows]]
    sizes = [tensor.numel() for tensor in model.tensors]
    noise = torch.randn(sum(sizes), generator=model.device_generator, device=model.device).to(model.dtype)
    return x, as_vector([part.view_as(like) for part, like in zip(noise.split(sizes), model.tensors, strict=True)])


def _scaled(directions: Tensor, radius: float) -> Tensor:
    lengths = directions.double().norm(dim=1, keepdim=True)
    if not lengths.min() > 0:
        raise Undefined("the probabilities do not respond to the weights")
    return (directions.double() * (radius / lengths)).to(directions)
