"""Chains of stochastic gradient Langevin dynamics that are held near a network's trained weights."""

import math

import torch
from torch import Tensor

from ... import Network, Undefined
from ..numerics.noise_pool import NoisePool
from ..numerics.weight_copies import as_vector, copies_in_a_pass, logits_of_copies
from .objective import cross_entropy, derivatives


def mean_loss_rises(
    model: Network, *, chains: int, steps: int, batch: int, step_size: float, weight: float, localization: float
) -> Tensor:
    """For each chain, how much higher the loss of a fresh batch is than at the trained weights, over its second half.

    A chain samples from exp(−`weight` × loss − `localization` × distance² / 2).
    """
    centre, at_centre = as_vector(model.tensors), cross_entropy(model.logits, model.y)
    noise, batch = NoisePool(model, len(centre)), min(batch, len(model.x))

    def losses_at(vectors: Tensor, generators: list[torch.Generator]) -> tuple[Tensor, Tensor]:
        """Each chain's loss on a batch of its own, and how far that has risen."""
        batches = [torch.randperm(len(model.x), generator=generator)[:batch] for generator in generators]
        index = torch.stack(batches).to(model.device)
        # The chain's own noise is far larger than any rounding.
        logits = logits_of_copies(model, vectors, model.x[index], may_be_rough=True)
        losses = cross_entropy(logits.flatten(0, 1), model.y[index].flatten()).view(index.shape).mean(1)
        return losses, losses.detach() - at_centre[index].mean(1)

    def side_by_side(seeds: Tensor) -> Tensor:
        generators = [torch.Generator().manual_seed(seed) for seed in seeds.tolist()]
        vectors, rises = centre.repeat(len(seeds), 1).requires_grad_(), []
        losses, _ = losses_at(vectors, generators)
        for _ in range(steps):
            (gradients,) = derivatives(losses.sum(), [vectors])
            moved = vectors.detach().lerp_(centre, step_size * localization / 2)
            moved.sub_(gradients, alpha=step_size * weight / 2)
            for vector, generator in zip(moved, generators, strict=True):
                vector.add_(noise.window(len(centre), generator), alpha=math.sqrt(step_size))
            losses, rise = losses_at(vectors, generators)
            rises.append(rise)
        means = torch.stack(rises[steps // 2 :]).mean(0)
        if not means.max() < math.log(model.classes):
            raise Undefined("the chain diverged, to a loss above that of chance: lower the step_size")
        return means

    # With a seed each, the chains are the same however many fit in a pass.
    seeds = torch.randint(2**62, (chains,), generator=model.generator)
    return torch.cat([side_by_side(some) for some in seeds.split(copies_in_a_pass(model, batch))])
