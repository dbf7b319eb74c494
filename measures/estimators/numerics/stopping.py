"""Stop drawing once an estimate is precise enough.

Only a large network stops early. The rule reads the values drawn and never the clock, so results repeat, and a
model that stops sooner has used the first of the draws that the others get.
"""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from ... import Estimate, Model, mean_of


def may_stop_early(model: Model, precision: float) -> bool:
    return precision > 0 and model.is_large


def is_precise(estimate: Estimate, precision: float) -> bool:
    return estimate.stderr <= precision * abs(estimate.value)


def in_rounds(model: Model, chunks: Iterable[Tensor], size: int) -> Iterator[Tensor]:
    """The chunks, cut into rounds of about `size` draws if the model is large."""
    for chunk in chunks:
        yield from model.batches(chunk, size) if model.is_large else [chunk]


def until_precise(
    model: Model,
    rounds: Iterable[Tensor],
    precision: float,
    least: int,
    summary: Callable[[Tensor], Estimate] = mean_of,
) -> Tensor:
    """The draws of as many `rounds` as it takes for their `summary` to reach the relative standard error `precision`.

    It takes `least` draws at any rate, since a few can agree by chance.
    """
    drawn: list[Tensor] = []
    for draws in rounds:
        drawn.append(draws)
        has_enough = may_stop_early(model, precision) and sum(map(len, drawn)) >= least
        if has_enough and is_precise(summary(torch.cat(drawn)), precision):
            break
    return torch.cat(drawn)


def rows_in_random_order(model: Model, rows: int, precision: float) -> Tensor:
    """`model.sample(rows)`, shuffled if only its start may be used: the rows held may be sorted by class."""
    return model.row_order()[:rows] if may_stop_early(model, precision) else model.sample(rows)
