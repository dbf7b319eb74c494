"""Predictions halfway between training examples of one class."""

import math

import torch
from torch import Tensor

from ... import Estimate, Model, Undefined, shared
from ..numerics.rough_passes import predicted_labels


def _same_class_pairs(y: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Independent pairs of distinct rows, as (count, 2): any row that has a classmate, and one of those."""
    labels, order = y.sort(stable=True)
    start = torch.searchsorted(labels, labels)
    size = torch.searchsorted(labels, labels, right=True) - start
    if not len(eligible := (size > 1).nonzero()[:, 0]):
        raise Undefined("no class has two examples among the rows held")
    which, how_far = torch.rand(2, count, generator=generator, dtype=torch.float64)
    first = eligible[(which * len(eligible)).long()]
    start, size = start[first], size[first]
    second = start + (first - start + 1 + (how_far * (size - 1)).long()) % size
    return order[torch.stack([first, second], 1)]


@shared
def midpoint_accuracy(model: Model, pairs: int) -> Estimate:
    points, y = model.points, model.y
    ends = _same_class_pairs(y.cpu(), pairs, model.generator).to(y.device)
    predicted = predicted_labels(model, lambda some: points[ends[some]].mean(1), pairs)
    hits = int((predicted == y[ends[:, 0]]).sum())
    # No miss in one run does not mean none in the next: the error counts one more hit and one more miss.
    share = (hits + 1) / (pairs + 2)
    # If the rows held are a sample, they add at most the error of half as many independent pairs.
    held = int(y.bincount()[y].gt(1).sum())
    return Estimate(hits / pairs, math.sqrt(share * (1 - share) * (1 / pairs + 2 * model.unseen(len(y)) / held)))
