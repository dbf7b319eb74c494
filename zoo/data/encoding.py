"""Which of a table's columns a model gets, and how their cells become vectors."""

import numpy as np
import torch
from torch import Tensor

from ..support.errors import InputError
from ..support.names import listing
from .rows import Rows
from .tabular import FEW_LEVELS, TableRows

HARDLY_REPEAT = "its words hardly repeat"
_MOST_LEVELS = 256
_MOST_INDICATOR_VALUES = 2**24


def unfit_columns(table: TableRows) -> dict[str, str]:
    """The columns that would let a model know a row or its label without learning anything, each with the reason."""
    reasons = {}
    for name, words, values in zip(table.columns, table.words, np.asarray(table.x).T, strict=True):
        if words is not None and _hardly_repeat(values):
            reasons[name] = HARDLY_REPEAT
        elif len(values) > FEW_LEVELS and words is None and _counts_rows(values):
            reasons[name] = "it numbers the rows"
        elif len(values) > FEW_LEVELS and _copies(values, table.labels):
            reasons[name] = "it is a copy of the label"
    return reasons


def _hardly_repeat(words: np.ndarray) -> bool:
    present = words[~np.isnan(words)]
    return len(np.unique(present)) > max(FEW_LEVELS, len(present) / 2)


def _counts_rows(values: np.ndarray) -> bool:
    """Whole numbers that only rise or only fall, or that lie too close together to be all different by chance."""
    if not np.array_equal(values, values.round()):
        return False
    steps, ties_by_chance = np.diff(values), len(values) ** 2 / (2 * (np.ptp(values) + 1))
    is_shuffled = ties_by_chance > 10 and len(np.unique(values)) == len(values)
    return bool((steps > 0).all() or (steps < 0).all() or is_shuffled)


def _copies(values: np.ndarray, labels: np.ndarray) -> bool:
    _, first, value = np.unique(values, return_index=True, return_inverse=True)
    return np.array_equal(labels[first][value], labels) and len(first) == len(np.unique(labels)) > 1


def nothing_to_learn(reasons: dict[str, str]) -> InputError:
    causes = listing([f"'{name}', since {reason}" for name, reason in reasons.items()], 5)
    return InputError(f"every column is left out: {causes}. For sentences, name a `tokenizer` under [data]")


class Encoding:
    """Turns cells into vectors: first the numbers, then an indicator for each word, then one for each empty number.

    It is fitted on the training rows alone. An empty number becomes their median, and a word that they lack
    sets no indicator. A column whose words hardly repeat among them is left out.

    Attributes:
        binary: the columns whose words are numbered from the commonest and written in binary digits, because the
            table is too large to hold an indicator for each.
    """

    def __init__(self, table: TableRows, index: np.ndarray, *, standardise: bool) -> None:
        x = np.asarray(table.x)[index]
        is_empty = np.isnan(x)
        self.numeric = [i for i, words in enumerate(table.words) if words is None]
        self.sometimes_empty = [i for i in self.numeric if is_empty[:, i].any()]
        self.medians = np.array([0.0 if is_empty[:, i].all() else np.nanmedian(x[:, i]) for i in self.numeric])
        filled = np.where(is_empty[:, self.numeric], self.medians, x[:, self.numeric])
        self.mean, self.scale = np.zeros(len(self.numeric)), np.ones(len(self.numeric))
        if standardise:
            self.mean, self.scale = filled.mean(0), np.where(np.ptp(filled, axis=0) > 0, filled.std(0), 1)
        worded = {i: words for i, words in enumerate(table.words) if words is not None}
        is_too_large = len(table) * sum(min(len(w), _MOST_LEVELS) for w in worded.values()) > _MOST_INDICATOR_VALUES
        self.left_out = [table.columns[i] for i in worded if _hardly_repeat(x[:, i])]
        self.binary: list[str] = []
        self._codes: dict[int, np.ndarray] = {}
        for i, words in worded.items():
            if table.columns[i] in self.left_out:
                continue
            seen, counts = np.unique(x[~is_empty[:, i], i].astype(int), return_counts=True)
            commonest = seen[np.argsort(-counts, kind="stable")]
            if is_too_large and len(words) > FEW_LEVELS:
                self.binary.append(table.columns[i])
                self._codes[i] = _binary_codes(commonest, len(words))
            else:
                self._codes[i] = np.arange(len(words) + 1)[:, None] == np.sort(commonest[:_MOST_LEVELS])
        if not self.numeric and not self._codes:
            raise nothing_to_learn(dict.fromkeys(self.left_out, HARDLY_REPEAT))

    def __call__(self, cells: Tensor) -> Tensor:
        x = cells.numpy()
        numbers = np.where(np.isnan(x[:, self.numeric]), self.medians, x[:, self.numeric])
        # The last row of the codes is that of an empty cell.
        words = [codes[np.nan_to_num(x[:, i], nan=-1).astype(int)] for i, codes in self._codes.items()]
        parts = [(numbers - self.mean) / self.scale, *words, np.isnan(x[:, self.sometimes_empty])]
        return torch.from_numpy(np.hstack(parts, dtype=np.float32))


def _binary_codes(commonest: np.ndarray, words: int) -> np.ndarray:
    numbers = np.zeros(words + 1, int)
    numbers[commonest] = 1 + np.arange(len(commonest))
    return (numbers[:, None] >> np.arange(len(commonest).bit_length()) & 1).astype(bool)


class Encoded(Rows):
    def __init__(self, table: Rows, encoding: Encoding) -> None:
        self.table, self.encoding, self.y = table, encoding, table.labels

    def take(self, index: np.ndarray) -> tuple[Tensor, np.ndarray]:
        cells, y = self.table.take(index)
        return self.encoding(cells), y
