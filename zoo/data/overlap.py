"""Rows that occur twice: within one part of the data, or in the training part and in another."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from ..seeding import seeded_globals
from ..support.errors import InputError
from .rows import Rows, Sentences, batches_of

# A predicted error is too low by about the share of the unlabelled rows that the model was trained on.
_HARMLESS_SHARE = 0.02
_HARM = {"training": "make the test error look lower than it is", "test": "flatter the measures that read them"}


def row_hashes(*parts: Any) -> list[np.ndarray]:
    """For `Rows` or loaders, a number for each row that is equal where the inputs are, within this process."""
    if all(isinstance(part, Rows) for part in parts) and not all(part.is_small for part in parts):
        of_files = [hashes for part in parts if (hashes := part.file_hashes()) is not None]
        if len(of_files) == len(parts):
            return of_files
    with seeded_globals("content"):
        return [np.fromiter(_hashes_of_inputs(part), np.int64) for part in parts]


def _hashes_of_inputs(part: Any) -> Iterator[int]:
    for x, _ in batches_of(part):
        yield from (hash(row.tobytes()) for row in _comparable(x, is_padded=isinstance(part, Sentences)))


def _comparable(x: Tensor, *, is_padded: bool) -> Any:
    values = x.cpu().reshape(len(x), -1).float().numpy() + 0.0  # adding zero turns −0.0 into 0.0
    return [ids[mask > 0] for ids, mask in values.reshape(len(x), 2, -1)] if is_padded else values


def recur_by_nature(rows: Any, hashes: np.ndarray) -> bool:
    """Whether equal inputs are separate examples, as in a table of a few categories, and not copies of one.

    Most rows must have a twin. Then either twins often differ in their label, which copies do not, or columns with
    these values would give at least half as many twins by chance.
    """
    _, first, group, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    if not isinstance(rows, Rows) or not rows.is_small or (counts[group] > 1).mean() <= 0.5:
        return False
    x, y = rows.load(np.arange(len(rows)))
    is_later_twin = first[group] != np.arange(len(y))
    if (y != y[first][group])[is_later_twin].mean() > (1 - _chance_of_equal(y)) / 4:
        return True
    by_chance = math.prod(_chance_of_equal(column) for column in x.reshape(len(x), -1).numpy().T)
    return _chance_of_equal(hashes) < 2 * by_chance


def _chance_of_equal(values: np.ndarray) -> float:
    """For two different rows."""
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ (counts - 1)) / (len(values) * (len(values) - 1))


def refuse_training_data_as_test(rows: Any, train: np.ndarray, test: np.ndarray) -> None:
    """From the training `rows`, their hashes and those of the test rows."""
    if np.isin(test, train).all() and (np.array_equal(train, test) or not recur_by_nature(rows, train)):
        raise InputError("every test row is also a training row, so there is no gap to measure. Name other test data")


def refuse_seen_rows(seen: np.ndarray, unlabelled: np.ndarray, part: str = "training", size: int | None = None) -> None:
    """From the hashes of the unlabelled rows, and of all the rows of a `part` or a uniform sample of `size` of them.

    Some inputs recur by nature, as in a table of few columns. A fresh row then equals a training row about as often as
    a training row equals another one (Good 1953), and only a share beyond that is refused.
    """
    _, counts = np.unique(seen, return_counts=True)
    natural = len(unlabelled) * counts[counts > 1].sum() / len(seen)
    found, seen_share = int(np.isin(unlabelled, seen).sum()), len(seen) / (size or len(seen))
    noise = math.sqrt(1 + natural * (1 + 2 * len(unlabelled) / len(seen)))
    is_beyond_chance = found - natural > 3 * noise or (found == len(unlabelled) and natural < found / 2)
    if is_beyond_chance and (found - natural) / seen_share > _HARMLESS_SHARE * len(unlabelled):
        count = f"{found:,}" if seen_share == 1 else f"at least {found:,}"
        raise InputError(
            f"{count} of the {len(unlabelled):,} unlabelled rows are {part} rows, which would {_HARM[part]}. "
            "Leave them out"
        )
