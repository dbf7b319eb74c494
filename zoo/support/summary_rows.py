"""The rows of totals and means that people add under a table. A last row named `max` may also be a real one."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from .cells import parse_number
from .errors import InputError

Row = list[str]

_CERTAIN = ("total", "totals", "grand total")
_DEVIATIONS = (np.std, partial(np.std, ddof=1))
_STATISTICS: dict[str, tuple[Callable[[np.ndarray], float], ...]] = {
    **dict.fromkeys((*_CERTAIN, "sum"), (np.sum,)),
    **dict.fromkeys(("mean", "average", "avg"), (np.mean,)),
    **dict.fromkeys(("std", "sd", "stdev"), _DEVIATIONS),
    "median": (np.median,),
    "min": (np.min,),
    "max": (np.max,),
    "count": (len,),
}
_MOST_DECIMALS = 12


def count_summary_rows(rows: list[Row], mark: str | None) -> int:
    """How many of the last rows hold the statistic of the rows above that their first word names."""
    if not rows or _name(rows[-1]) not in _STATISTICS:
        return 0
    names, start = Counter(map(_name, rows)), len(rows)
    while start > 1 and (name := _name(rows[start - 1])) in _STATISTICS and names[name] == 1:
        start -= 1
    numbers = np.array([[_number(cell, mark) for cell in row] for row in rows])
    for end in range(start, len(rows)):
        if all(_is_summary(rows[place], numbers[place], numbers[:end]) for place in range(end, len(rows))):
            return len(rows) - end
    return 0


def _name(row: Row) -> str:
    return next(filter(None, row)).casefold().rstrip(":")


def _number(cell: str, mark: str | None) -> float:
    with suppress(InputError):
        if (number := parse_number(cell, mark)) is not None:
            return number
    return np.nan


def _is_summary(row: Row, numbers: np.ndarray, above: np.ndarray) -> bool:
    """Over half of its numbers must be right, since a hyperparameter may equal its column's largest by chance."""
    if (name := _name(row)) in _CERTAIN:
        return True
    columns = np.flatnonzero(np.isfinite(numbers))
    right = sum(_is_statistic(name, numbers[column], above[:, column]) for column in columns)
    return 2 * right > len(columns)


def _is_statistic(name: str, shown: float, column: np.ndarray) -> bool:
    """To the last decimal that is shown, allowing for the rounding of the column's own cells."""
    if len(values := column[np.isfinite(column)]) < 2:
        return False
    decimals = next((n for n in range(_MOST_DECIMALS) if round(shown, n) == shown), _MOST_DECIMALS)
    rounding = 0.5001 * 10.0**-decimals if decimals else 0.0
    allowed = rounding if name in ("min", "max", "count") else max(rounding, 0.005 * abs(shown))
    return any(abs(statistic(values) - shown) <= allowed for statistic in _STATISTICS[name])
