"""Rows from a table with numbers, words and empty cells."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..support.errors import InputError
from ..support.names import listing, named
from .rows import Rows

if TYPE_CHECKING:
    import pandas as pd

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet")
FEW_LEVELS = 20
_PADDED = re.compile(r"^0\d|[.,]\d*[1-9]0+$")
"""1 and 1.0 are one number, but 007 and 1.10 are codes, which may stand beside 7 and 1.1."""
_USUAL_LABELS = ("label", "labels", "target", "class", "y")


@dataclass(frozen=True)
class LabelledTable:
    """A table's cells without its label column, and the labels; None for a table of unlabelled rows."""

    cells: "pd.DataFrame"
    labels: np.ndarray | None
    path: Path
    notes: list[str]


def read_labelled(path: Path, label: str | None, ignore: list[str], *, needs_labels: bool = True) -> LabelledTable:
    from ..support.delimited import read_table

    frame = read_table(path, label, may_lack_labels=not needs_labels)
    notes = list(frame.attrs["notes"])
    frame = frame.drop(columns=[named(name, frame, f"column of {path.name}") for name in ignore if needs_labels])
    if not needs_labels:
        return LabelledTable(frame, None, path, notes)
    if label is None:
        usual = [name for name in frame if name.casefold() in _USUAL_LABELS]
        if len(usual) != 1:
            raise InputError(f"say which column of {path.name} is the `label`: {listing(list(frame), 12)}")
        label = str(usual[0])
    label = named(label, frame, f"column of {path.name}")
    is_blank = frame[label].isin(blanks := _spellings_of_no_label(frame[label], frame.attrs["decimal_mark"]))
    if blanks:
        spellings = listing([repr(cell) for cell in blanks], 4)
        notes.append(f"{is_blank.sum():,} rows have no {label} ({spellings}), and were passed over.")
    frame = frame[~is_blank]
    if frame.empty or len(frame.columns) < 2:
        raise InputError(f"{path} has no labelled rows, or no column besides '{label}'")
    labels, merged = _classes_in(frame[label], frame.attrs["decimal_mark"])
    if merged:
        notes.append(f"These spellings of {label} count as one class each: {listing(merged, 6)}.")
    return LabelledTable(frame.drop(columns=label), labels, path, notes)


def _spellings_of_no_label(column: "pd.Series", mark: str | None) -> list[str]:
    """Among words, "none" and "-" are classes like "mild" and "+". Among numbers, they are not."""
    from ..support.cells import is_missing, levels

    distinct = column.drop_duplicates()
    has_words = any(isinstance(level, str) and level != "None" for level in levels(distinct, mark))
    return [cell for cell in distinct if is_missing(cell) and not (has_words and cell.casefold() in ("none", "-"))]


def _classes_in(column: "pd.Series", mark: str | None) -> tuple[np.ndarray, list[str]]:
    """Numbers if all the cells are plain ones, or else words as they are most often spelt; and what was merged."""
    from ..support.cells import as_typed_plainly, level_text, levels

    counts, distinct = Counter(column), column.drop_duplicates()
    values = dict(zip(distinct, levels(distinct, mark), strict=True))
    are_numbers = all(isinstance(value, float) for value in values.values())
    are_whole = are_numbers and all(value.is_integer() for value in values.values())
    seen_once = sum(count == 1 for count in counts.values())
    if seen_once > max(FEW_LEVELS, len(counts) / 10) or (are_numbers and not are_whole and len(counts) > FEW_LEVELS):
        raise InputError(
            f"the column '{column.name}' has {len(counts):,} different values, so it holds measurements or names, "
            "but labels must be classes"
        )
    if are_numbers and not any(map(_PADDED.search, counts)):
        return np.array([int(values[cell]) if are_whole else level_text(values[cell]) for cell in column]), []
    spellings: dict[str, list[str]] = {}
    plain = {cell: re.sub(r"^\+|[.,]0+$", "", cell) if are_numbers else as_typed_plainly(cell) for cell in counts}
    for cell, _ in counts.most_common():
        spellings.setdefault(plain[cell], []).append(cell)
    merged = [" = ".join(map(repr, alike)) for alike in spellings.values() if len(alike) > 1]
    return np.array([spellings[plain[cell]][0] for cell in column]), merged


class TableRows(Rows):
    """A table before its encoding: a number for each cell, NaN if it is empty. A word is its place in `words`.

    Attributes:
        words: for each column of words, its distinct ones in order and in lower case; None for a column of numbers.
    """

    def __init__(self, x: np.ndarray, y: np.ndarray, columns: list[str], words: list[list[str] | None]) -> None:
        super().__init__(x, y)
        self.columns, self.words = columns, words

    def in_memory_if_small(self) -> Rows:
        return self

    def without(self, columns: Collection[str]) -> "TableRows":
        kept = [i for i, name in enumerate(self.columns) if name not in columns]
        return TableRows(
            np.asarray(self.x)[:, kept], self.y, [self.columns[i] for i in kept], [self.words[i] for i in kept]
        )


def numeric_table(path: Path, label: str) -> TableRows:
    import pandas as pd

    frame = pd.read_csv(path, sep="\t")
    cells = frame.drop(columns=label)
    return TableRows(cells.to_numpy(float), frame[label].to_numpy(), list(cells), [None] * cells.shape[1])


def table_rows(table: LabelledTable, like: TableRows | None = None) -> TableRows:
    """A test table takes its columns, and the numbers of its words, from its training table `like`."""
    cells, mark = table.cells, table.cells.attrs["decimal_mark"]
    columns = like.columns if like else list(cells)
    parsed = []
    try:
        for i, name in enumerate(columns):
            column = cells[named(name, cells, "column")]
            parsed.append(_parse_column(column, mark) if like is None else _parse_like(column, mark, like.words[i]))
    except InputError as error:
        raise InputError(f"{table.path}: {error}") from error
    x = np.column_stack([values for values, _ in parsed])
    labels = np.zeros(len(x), int) if table.labels is None else table.labels
    return TableRows(x, labels, columns, [words for _, words in parsed])


def _parse_column(column: "pd.Series", mark: str | None) -> tuple[np.ndarray, list[str] | None]:
    from ..support.cells import numbers

    try:
        values = numbers(column, mark, required=False)
    except InputError:
        # A few kinds, such as 2, 3 and "more", are categories. One word among many numbers is a mistake.
        if column.nunique() > FEW_LEVELS:
            raise
        values = None
    if values is not None:
        return np.where(np.isinf(values), np.nan, values), None
    return _parse_like(column, mark, sorted(set(_words_of(column, mark)) - {""}))


def _parse_like(column: "pd.Series", mark: str | None, words: list[str] | None) -> tuple[np.ndarray, list[str] | None]:
    from ..support.cells import numbers

    if words is None:
        values: Any = numbers(column, mark)
        return np.where(np.isinf(values), np.nan, values), None
    place = {word: i for i, word in enumerate(words)}
    return np.array([place.get(word, np.nan) for word in _words_of(column, mark)], float), words


def _words_of(column: "pd.Series", mark: str | None) -> list[str]:
    from ..support.cells import as_typed_plainly, level_text, levels

    distinct, words = column.drop_duplicates(), {}
    for cell, level in zip(distinct, levels(distinct, mark), strict=True):
        word = as_typed_plainly(level_text(level))
        words[cell] = "" if word == "none" and cell.casefold() != "none" else word
    return [words[cell] for cell in column.tolist()]
