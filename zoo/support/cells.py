"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pandas as pd

from .errors import InputError

_MISSING = {"", "na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "–", "—", "?", "<na>"}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]{3,}[!?])")
_NUMBER = re.compile(r"([+-]?)(\d[\d.,]*|[.,]\d+)(e[+-]?\d+)?(%?)")
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(\{mark}\d{{2,3}})*\{mark}\d{{3}}") for mark in ".,"}
_CLEANED = str.maketrans({"−": "-", "–": "-", "∞": "inf"} | dict.fromkeys(" \u00a0\u202f\u2009'’"))
_OTHER = {".": ",", ",": "."}


def is_missing(text: str) -> bool:
    return text.strip().casefold() in _MISSING or bool(_SPREADSHEET_ERROR.fullmatch(text.strip()))


def _number_parts(text: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(text.translate(_CLEANED).lower())


def _mark_shown_by(digits: str) -> str | None:
    """The decimal mark that these digits prove. `1,234` and `12` prove none."""
    last = max(".,", key=digits.rfind)
    if last not in digits:
        return None
    if digits.count(last) > 1:
        return _OTHER[last]
    return None if _GROUPED[last].fullmatch(digits) else last


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The one decimal mark that the cells prove, if they prove exactly one."""
    marks = {_mark_shown_by(found[2]) for cell in cells if (found := _number_parts(cell))} - {None}
    return marks.pop() if len(marks) == 1 else None


def refuse_doubtful_points(frame: pd.DataFrame, mark: str | None) -> None:
    """Where cells are parted by semicolons, `1.000` most often means a thousand. `mark` is what the file proves."""
    for name, column in frame.items():
        cells = column.unique().tolist()
        doubtful = list(filter(_GROUPED["."].fullmatch, cells))
        if mark:  # whoever writes 1.000 for one does not write 750 beside it
            doubtful = [cell for cell in doubtful if cell.endswith("0")] if any(map(str.isdigit, cells)) else []
        if doubtful and not decimal_mark(cells):
            raise InputError(
                f"column '{name}': '{doubtful[0]}' could have a decimal point or a thousands point. "
                "Save it without grouping, or with commas between the cells"
            )


def parse_number(text: str, mark: str | None) -> float | None:
    """The number in a cell: NaN if it is empty, None if it is text. `mark` settles cases like `1,234`."""
    if is_missing(text):
        return np.nan
    if (cleaned := text.translate(_CLEANED).lower()).lstrip("+-") in ("inf", "infinity"):
        return -np.inf if cleaned.startswith("-") else np.inf
    if not (found := _number_parts(text)):
        return None
    sign, digits, exponent, percent = found.groups("")
    if (mark := _mark_shown_by(digits) or mark) is None and "," in digits:
        raise InputError(f"'{text}' could have a decimal comma or a thousands comma. Save it without grouping")
    whole, _, fraction = digits.partition(mark := mark or ".")
    if not (fraction or "0").isdigit() or (_OTHER[mark] in whole and not _GROUPED[_OTHER[mark]].fullmatch(whole)):
        return None
    return float(f"{sign}{whole.replace(_OTHER[mark], '') or 0}.{fraction}{exponent}") / (100 if percent else 1)


def _parsed(column: pd.Series, mark: str | None) -> list[float | None]:
    cells = ["" if pd.isna(cell) is True else unicodedata.normalize("NFKC", str(cell)) for cell in column.tolist()]
    distinct = dict.fromkeys(cells)
    mark = decimal_mark(distinct) or mark
    try:
        values = {cell: parse_number(cell, mark) for cell in distinct}
    except InputError as error:
        raise InputError(f"column '{column.name}': {error}") from error
    return [values[cell] for cell in cells]


def _plain(column: pd.Series, mark: str | None) -> np.ndarray | None:
    """The fast path: a column that Python reads as it stands."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    try:
        cells = column.tolist()
        if mark == "," or "_" in "".join(cells):
            return None
        return np.array([float(cell or "nan") for cell in cells])
    except (TypeError, ValueError):
        return None


def numbers(
    column: pd.Series, mark: str | None, *, required: bool = True, text_as_missing: bool = False
) -> np.ndarray | None:
    """A column as floats. Unless it is `required`, one that is mostly text gives None rather than an error."""
    if (plain := _plain(column, mark)) is not None:
        return plain
    values = _parsed(column, mark)
    text = [i for i, value in enumerate(values) if value is None]
    if not required and text and len(text) >= sum(value is not None and not np.isnan(value) for value in values):
        return None
    if text and not text_as_missing:
        where = f"{column.index.name or 'row'} {column.index[text[0]]}"
        raise InputError(f"{where}, column '{column.name}': '{column.iloc[text[0]]}' is not a number")
    return np.array(values, float)


def _lists_in(column: pd.Series, mark: str | None) -> list[bool]:
    """Which cells are lists, such as the layer widths `256,128`, and not numbers with a comma."""
    cells = [str(cell).strip() for cell in column]
    with_comma = [cell for cell in cells if "," in cell]
    if mark == ",":
        are_numbers = all(cell.count(",") == 1 for cell in with_comma)
    else:  # no list has an item such as 024, so `1,024` shows that the column groups thousands
        are_grouped = all(_GROUPED[","].fullmatch(cell) for cell in with_comma)
        are_numbers = are_grouped and any(",0" in cell for cell in with_comma)
    return ["," in cell and not are_numbers for cell in cells]


@lru_cache(maxsize=2**12)
def as_typed_plainly(word: str) -> str:
    """Letter case, spacing, the width of letters and a full stop do not make another word."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold().split()).removesuffix(".") or word


def levels(column: pd.Series, mark: str | None) -> pd.Series:
    """A hyperparameter's values, each as it is most often spelt. An empty cell or `None` is a value like any other."""
    plain = _plain(column, mark) if not pd.api.types.is_bool_dtype(column) else None
    is_list = _lists_in(column, mark) if plain is None else []
    values = _parsed(column.astype(object).mask(is_list, "list"), mark or ".") if plain is None else plain.tolist()
    words = (str(cell).strip() for value, cell in zip(values, column.tolist(), strict=True) if value is None)
    spelling: dict[str, str] = {}
    for word, _ in sorted(Counter(words).items(), key=lambda item: (-item[1], len(item[0].encode()))):
        spelling.setdefault(as_typed_plainly(word), unicodedata.normalize("NFC", word))

    def level(value: float | None, cell: object) -> float | str:
        if value is None:
            return spelling[as_typed_plainly(str(cell).strip())]
        return "None" if np.isnan(value) else value

    return pd.Series(list(map(level, values, column.tolist())), column.index, dtype=object, name=column.name)


def ordered_levels(column: pd.Series) -> list[object]:
    return sorted(
        column.unique().tolist(), key=lambda level: (1, level.casefold()) if isinstance(level, str) else (0, level)
    )


def level_text(level: object) -> str:
    return f"{level:.12g}" if isinstance(level, float) else str(level)
