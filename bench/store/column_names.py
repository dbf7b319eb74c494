"""Which of the columns that were ever run a table shows, and under what names."""

from collections.abc import Callable

from ...reports.columns import RUN_SETTINGS
from ...zoo.support.names import settings_text
from .folders import Column

Finished = Callable[[Column], set[int]]
"""Gives the rows of the table in which a column has been computed."""


def named_columns(columns: list[Column], finished: Finished) -> dict[str, Column]:
    """The latest run of each name keeps that name, and an earlier run gets a suffix that says how it differs.

    Args:
        columns: in the order they were run.
    """
    runs_of: dict[str, dict[tuple[str, str], Column]] = {}
    for column in columns:
        runs, identity = runs_of.setdefault(column.measure, {}), (column.name, column.key)
        # Of runs among different peers, a table shows only the latest that has any of its models.
        earlier = runs.pop(identity, None)
        runs[identity] = earlier if earlier and not finished(column) else column
    return {name: run for runs in runs_of.values() for name, run in _named([*runs.values()], finished).items()}


def _named(runs: list[Column], finished: Finished) -> dict[str, Column]:
    """One measure's plain name, then its sweeps, then its earlier runs with the latest first."""
    latest = {run.name: run for run in runs}
    named = {name: run for name, run in latest.items() if name == run.measure}
    named |= {name: run for name, run in latest.items() if not _is_superseded(run, runs, finished)}
    for run in reversed(runs):
        is_shown = latest[run.name] is run or any(run.key == other.key for other in named.values())
        if not is_shown and finished(run) and not _is_superseded(run, runs, finished):
            named[next(name for name in _suffixed(run, runs) if name not in named)] = run
    return named


def _newer_code(run: Column, runs: list[Column]) -> list[Column]:
    """The later runs that differ from this one in nothing but their code."""
    later = [other for other in runs[runs.index(run) + 1 :] if other.key != run.key]
    return [other for other in later if other.settings == run.settings or _in_full(other) == _in_full(run)]


def _is_superseded(run: Column, runs: list[Column], finished: Finished) -> bool:
    newer = _newer_code(run, runs)
    return bool(newer) and finished(run) <= set().union(*map(finished, newer))


def _in_full(run: Column) -> str:
    shared = {name: getattr(run, name) for name in RUN_SETTINGS}
    return settings_text(run.options | {name: value for name, value in shared.items() if value is not None})


def _suffixed(run: Column, runs: list[Column]) -> list[str]:
    """Names for an earlier run, the shortest first."""
    code = f"code={run.key[:6]}"
    if _newer_code(run, runs):
        suffixes = [f"{run.settings},{code}".lstrip(",")]
    else:
        suffixes = [run.settings or "defaults", _in_full(run)]
    return [f"{run.measure}[{suffix}]" for suffix in [*suffixes, f"{_in_full(run)},{code}"]]
