"""Read and write CSV files, as spreadsheets save and open them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from functools import cache
from itertools import islice
from pathlib import Path

import pandas as pd

from .cells import decimal_mark
from .errors import InputError
from .summary_rows import count_summary_rows

MAX_ROWS = 500_000
MAX_BYTES = 2**29
_SEPARATORS = "\t;,|"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(inf|\d*\.?\d+([eE][+-]?\d+)?)")


def check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"the table has {rows:,} rows; the limit is {MAX_ROWS:,}")


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_table(path: Path | str, expected: str | None = None, *, fewest_columns: int = 2) -> pd.DataFrame:
    """A CSV file as text cells, indexed by line. `expected` is a column name that marks the header row.

    `attrs` holds the file's `decimal_mark`, and `notes` on any row that was passed over.
    """
    try:
        text = unicodedata.normalize("NFC", read_bytes(Path(path)).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'") from error
    if text.count("\n") > MAX_ROWS:
        check_rows(len(re.findall(r"^.*\w", text, re.MULTILINE)) - 1)
    try:
        if fewest_columns < 2 and not set(_SEPARATORS) & set(text.lstrip().partition("\n")[0]):
            return _one_column(text)
        return _frame(text, *_layout(text, expected))
    except (csv.Error, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def _one_column(text: str) -> pd.DataFrame:
    header, *cells = (row[0].strip() for row in _reader(text, "\0") if _filled(row))
    frame = pd.DataFrame({header: cells}, dtype=object)
    frame.attrs = {"decimal_mark": decimal_mark(cells[:500]), "notes": []}
    return frame


def _reader(text: str, separator: str):  # noqa: ANN202 - the csv module does not name this type
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _layout(text: str, expected: str | None) -> tuple[str, int]:
    """The separator, and how many records stand above the header."""
    found = []
    for preference, separator in enumerate(_SEPARATORS):
        try:
            rows = list(islice(_reader(text[: 2**20], separator), 200))
        except csv.Error:
            continue
        for start, row in enumerate(rows[:50]):
            below = [other for other in rows[start + 1 :] if _filled(other)]
            if _filled(row) < 2 or not below:
                continue
            names_it = expected is not None and expected.strip().casefold() in (c.strip().casefold() for c in row)
            fits = 2 * sum(len(other) == len(row) for other in below) >= len(below)
            # A title is padded with separators, but does not fill the row as a header does.
            fills = _filled(row) + 1 >= min(map(_filled, below[:5])) and _filled(row) >= _filled(below[0]) - 1
            found.append(((not names_it, not fits, not fills, preference, start), separator))
    if not found:
        raise InputError("no header with two or more columns and rows below it was found")
    rank, separator = min(found)
    return separator, rank[-1]


def _frame(text: str, separator: str, start: int) -> pd.DataFrame:
    reader = _reader(text, separator)
    header = [_unescaped(" ".join(cell.split())) for cell in next(islice(reader, start, None))]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"two columns are named '{repeated[0]}'")
    rows, lines, notes = [], [], []
    for row in reader:
        if any("\n" in cell and cell.count(separator) >= len(header) - 1 for cell in row):
            raise InputError(f"a stray quote joins several rows into one, which ends on line {reader.line_num}")
        cells = [cell.strip() for cell in row]
        if not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(f"line {reader.line_num} has {len(cells)} cells, but the header has {len(header)}")
        first = next(filter(None, cells))
        if _filled(cells) == 1 and first == cells[0] and re.search(r"[^\W\d]{4}", first):
            notes.append(f"Line {reader.line_num} holds only text, and was passed over.")
            continue
        if len(cells) < len(header) and any(header[len(cells) :]):
            raise InputError(f"line {reader.line_num} has {len(cells)} cells, but the header has {len(header)}")
        rows.append(cells[: len(header)] + [""] * (len(header) - len(cells)))
        lines.append(reader.line_num)
    mark = decimal_mark(cell for row in rows[:500] for cell in row)
    for _ in range(count_summary_rows(rows, mark)):
        notes.append(f"Line {lines.pop()} is a summary row ('{next(filter(None, rows.pop()))}'), and was passed over.")
    check_rows(len(rows))
    frame = pd.DataFrame(rows, pd.Index(lines, name="line"), pd.Index(header), dtype=object)
    # A column without a name is an index that pandas wrote, or a spreadsheet's margin.
    notes += [
        f"Column {i + 1} has no name, and was passed over."
        for i, name in enumerate(header)
        if i and not name and any(row[i] for row in rows)
    ]
    frame = frame.loc[:, [bool(name) for name in header]]
    frame.attrs = {"decimal_mark": mark, "notes": notes}
    return frame


def _escaped(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def to_csv(frame: pd.DataFrame) -> str:
    """At full precision, and safe to open in a spreadsheet."""
    text = {
        name: column.map({cell: _escaped(cell) for cell in column.unique()})
        for name, column in frame.items()
        if not pd.api.types.is_numeric_dtype(column)
    }
    safe = pd.DataFrame({_escaped(name): text.get(name, column) for name, column in frame.items()})
    return safe.to_csv(index=False, lineterminator="\n")


def from_csv(content: bytes, text_columns: list[str]) -> pd.DataFrame:
    """The inverse of `to_csv`."""
    cells = pd.read_csv(io.BytesIO(content), dtype=object, na_filter=False)
    # Python's own float parser is exact to the last digit, which some versions of pandas' are not.
    return pd.DataFrame(
        {
            name: list(map(cache(_unescaped), column)) if name in text_columns else [float(c or "nan") for c in column]
            for name, column in cells.to_dict("list").items()
        }
    )
