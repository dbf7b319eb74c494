"""Read tables as spreadsheets save them, and write CSV files that are safe to open in one."""

import csv
import io
import re
import unicodedata
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from pyarrow import csv as arrow_csv

from .cells import decimal_mark, numbers, refuse_doubtful_points
from .errors import InputError, describe

MAX_ROWS = 500_000
MAX_BYTES = 2**29
_SEPARATORS = "\t;,|"
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_PLAIN_NUMBER = re.compile(r"[+-]?(inf|\d*\.?\d+([eE][+-]?\d+)?)")
_TOTALS = ("total", "totals", "grand total")
_STATISTICS = {name: name for name in ("sum", "mean", "median", "std", "min", "max", "count")}
_STATISTICS |= {"average": "mean", "avg": "mean", "sd": "std", "stdev": "std"} | dict.fromkeys(_TOTALS, "sum")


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


def read_table(path: Path | str, expected: str | None = None, *, may_lack_labels: bool = False) -> pd.DataFrame:
    """A CSV or Parquet file as text cells, indexed by line. `expected` is a column name that marks the header row.

    `attrs` holds the file's `decimal_mark`, and `notes` on any row that was passed over. If the table
    `may_lack_labels`, a sentence alone is a whole row, and one column is a whole table.
    """
    content = read_bytes(Path(path))
    try:
        if Path(path).suffix.lower() == ".parquet":
            return _from_parquet(content)
        text = unicodedata.normalize("NFC", content.decode("utf-8-sig"))
        if text.count("\n") > MAX_ROWS:
            check_rows(len(re.findall(r"^.*\w", text, re.MULTILINE)) - 1)
        csv.field_size_limit(MAX_BYTES)
        is_one_column = may_lack_labels and not set(_SEPARATORS) & set(text.lstrip().partition("\n")[0])
        separator, start = ("\0", 0) if is_one_column else _layout(text, expected, may_lack_labels)
        return _frame(text, separator, start, may_lack_labels)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'") from error
    except (csv.Error, InputError) as error:
        raise InputError(f"{path}: {error}") from error


def _from_parquet(content: bytes) -> pd.DataFrame:
    from pyarrow import parquet

    try:
        check_rows(parquet.read_metadata(io.BytesIO(content)).num_rows)
        table = pd.read_parquet(io.BytesIO(content))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"it cannot be read as Parquet. {describe(error)}") from error
    table = table.reset_index(drop=table.index.names == [None]).rename(columns=str).rename_axis("row")
    frame = table.astype(object).where(table.notna(), "").map(lambda cell: str(cell).strip()).astype(object)
    frame.attrs = {"decimal_mark": ".", "notes": []}
    return frame


def _reader(text: str, separator: str):  # noqa: ANN202 - the csv module does not name this type
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _layout(text: str, expected: str | None, may_lack_labels: bool) -> tuple[str, int]:
    """The separator, and how many records stand above the header. The right pair gives most rows the same width."""
    found = []
    for preference, separator in enumerate(_SEPARATORS):
        rows = list(islice(_reader(text[: 2**22], separator), 200))
        for start, row in enumerate(rows[:50]):
            below = [other for other in rows[start + 1 :] if any(other)]
            if _filled(row) < 2 or not below:
                continue
            names_it = expected is not None and expected.strip().casefold() in (c.strip().casefold() for c in row)
            # A title is padded with separators, but does not fill the row as a header does.
            fills = _filled(row) + 1 >= _filled(below[0])
            narrowest = len(row) - 1 if may_lack_labels else len(row)
            as_wide = sum(len(other) >= narrowest and not any(other[len(row) :]) for other in below)
            found.append(((not names_it, not fills, -as_wide / max(len(rows), 1), preference, start), separator))
    if not found:
        raise InputError("no header with two or more columns and rows below it was found")
    rank, separator = min(found)
    return separator, rank[-1]


def _frame(text: str, separator: str, start: int, may_lack_labels: bool) -> pd.DataFrame:
    reader = _reader(text, separator)
    numbered = ((reader.line_num, [*map(str.strip, row)]) for row in islice(reader, start, None))
    records = {line: cells for line, cells in numbered if any(cells)}
    if len(records) < 2:
        raise InputError("no header with rows below it was found")
    header = next(iter(records.values()))
    rows = {line: cells for line, cells in records.items() if cells != header}
    notes = _drop_remarks(rows) if len(header) > (2 if may_lack_labels else 1) else []
    for line, cells in rows.items():
        if len(cells) != len(header):
            lacks_only_its_label = may_lack_labels and (len(cells), len(header)) == (1, 2)
            if not lacks_only_its_label and (any(cells[len(header) :]) or any(header[len(cells) :])):
                raise InputError(f"line {line} has {len(cells)} cells, but the header has {len(header)}")
            rows[line] = (cells + [""] * len(header))[: len(header)]
    if '"' in text:
        _refuse_stray_quotes(rows, separator)
    names = [unescaped(" ".join(cell.split())) for cell in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"two columns are named '{repeated[0]}'")
    check_rows(len(rows))
    frame = pd.DataFrame(list(rows.values()), pd.Index(rows, name="line"), pd.Index(names), dtype=object)
    # A column without a name is an index that pandas wrote, or a spreadsheet's margin.
    unnamed = [i for i, name in enumerate(names) if i and not name and frame.iloc[:, i].any()]
    notes += [f"Column {i + 1} has no name, and was passed over." for i in unnamed]
    frame = frame.loc[:, [bool(name) for name in names]]
    mark = decimal_mark(frame.iloc[:500].to_numpy().flat)
    if separator == ";" and mark != ",":
        refuse_doubtful_points(frame, mark)
    summaries = _summary_lines(frame, mark)
    notes += [f"Line {line} is a summary row ('{name}'), and was passed over." for line, name in summaries.items()]
    frame = frame.iloc[: len(frame) - len(summaries)]
    frame.attrs = {"decimal_mark": mark, "notes": notes}
    return frame


def _drop_remarks(rows: dict[int, list[str]]) -> list[str]:
    """Take out footnotes and headings, which are a few rows with words in the first cell and nothing else."""
    lines = [line for line, cells in rows.items() if not any(cells[1:]) and re.search(r"[^\W\d]{4}", cells[0])]
    if 2 * len(lines) >= len(rows):
        return []
    for line in lines:
        del rows[line]
    named = [f"Line {line} holds only text, and was passed over." for line in lines]
    return named if len(lines) < 4 else [f"{len(lines):,} lines hold only text, and were passed over."]


def _refuse_stray_quotes(rows: dict[int, list[str]], separator: str) -> None:
    """Two stray quotes make one cell of whole rows. Unlike the pieces of prose, its pieces fit the other columns."""
    columns = [set(column) - {""} for column in zip(*rows.values(), strict=True)]
    for line, cells in rows.items():
        for place, cell in enumerate(cells):
            if "\n" not in cell or cell.count(separator) != cell.count("\n") * (len(cells) - 1):
                continue
            for column, piece in enumerate(map(str.strip, cell.replace("\n", separator).split(separator)), place):
                column %= len(cells)
                if column != place and (piece in columns[column] or _PLAIN_NUMBER.fullmatch(piece)):
                    raise InputError(f"a stray quote joins several rows into one, which ends on line {line}")


def _summary_lines(frame: pd.DataFrame, mark: str | None) -> dict[int, str]:
    """The last rows that hold the statistic that their first word names. A row named `max` may also be a real one."""
    tail = frame.iloc[1:].tail(len(_STATISTICS))
    names = [next(filter(None, cells), "").casefold().rstrip(":") for cells in tail.to_numpy()]
    if not names or names[-1] not in _STATISTICS:
        return {}
    values = frame.apply(lambda column: numbers(column, mark, text_as_missing=True)).replace(np.inf, np.nan)
    for start in range(len(tail)):
        last = dict(zip(tail.index[start:], names[start:], strict=True))
        above = values.drop(index=list(last))
        if all(name in _TOTALS or _is_statistic(name, values.loc[line], above) for line, name in last.items()):
            return last
    return {}


def _is_statistic(name: str, row: pd.Series, above: pd.DataFrame) -> bool:
    """Over half of its numbers must be right, since a hyperparameter may equal its column's largest by chance."""
    if (statistic := _STATISTICS.get(name)) is None or len(above) < 2:
        return False
    shown = row.dropna()
    decimals = shown.map(lambda value: len(np.format_float_positional(value).partition(".")[2]))
    allowed = (0.5001 * 10.0**-decimals).where(decimals > 0, 0.0)
    if statistic not in ("min", "max", "count"):  # the cells above are rounded too
        allowed = np.maximum(allowed, 0.005 * shown.abs())
    candidates = [above.std(ddof=0), above.std()] if statistic == "std" else [above.agg(statistic)]
    return any(((expected[shown.index] - shown).abs() <= allowed).mean() > 0.5 for expected in candidates)


def _escaped(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def unescaped(cell: str) -> str:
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


def with_rows_added(path: Path, rows: pd.DataFrame, expected: str) -> bytes:
    """A user's CSV file with `rows` at its end, and with any columns that it lacks. No cell is changed."""
    text = read_bytes(path).decode("utf-8-sig")
    separator, start = _layout(text, expected, may_lack_labels=False)
    records: list[list[Any]] = list(_reader(text, separator))
    header, mark = records[start], decimal_mark(cell for record in records for cell in record)
    header += [name for name in rows if name.casefold() not in (cell.strip().casefold() for cell in header)]
    for record in records[start + 1 :]:
        record += [""] * (len(header) - len(record))
    for row in rows.rename(columns=str.casefold).to_dict("records"):
        cells = [row.get(name.strip().casefold(), "") for name in header]
        records.append([str(c).replace(".", mark or ".") if isinstance(c, float) else _escaped(c) for c in cells])
    csv.writer(buffer := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(records)
    return buffer.getvalue().encode("utf-8-sig")


def from_csv(content: bytes, text_columns: list[str]) -> pd.DataFrame:
    """The inverse of `to_csv`."""
    names = next(csv.reader([content.partition(b"\n")[0].decode()]))
    # Arrow reads a float to its last digit, which some versions of pandas do not.
    kinds = {name: pyarrow.string() if name in text_columns else pyarrow.float64() for name in names}
    options = arrow_csv.ParseOptions(newlines_in_values=True), arrow_csv.ConvertOptions(column_types=kinds)
    table = arrow_csv.read_csv(io.BytesIO(content), arrow_csv.ReadOptions(use_threads=False), *options)
    frame = table.to_pandas(use_threads=False)
    for name in set(text_columns).intersection(names):
        if escaped := {cell: unescaped(cell) for cell in frame[name].unique() if cell != unescaped(cell)}:
            frame[name] = frame[name].replace(escaped)
    return frame
