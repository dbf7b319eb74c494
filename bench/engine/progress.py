"""Progress and messages. They go to standard error, so that standard output holds only data."""

import time
from collections.abc import Generator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from ...zoo.support.names import counted

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_LOG_EVERY_SECONDS = 30
# Before this share of the work is done, the time so far is mostly the workers' start.
_ENOUGH_TO_JUDGE = 0.02


class Advance(Protocol):
    def __call__(self, work: float = 1, *, finished: bool = True, now: str = "") -> None:
        """Some `work` was done, which may have `finished` a model. `now` names what starts next."""


def say(message: str) -> None:
    _console.print(message)


def duration(seconds: float) -> str:
    units = ((2 * 86_400, 86_400, "days"), (2 * 3600, 3600, "h"), (120, 60, "min"), (0, 1, "s"))
    return next(f"{seconds / size:,.0f} {name}" for least, size, name in units if seconds >= least)


@contextmanager
def progress_bar(title: str, models: int, work: float | None = None) -> Generator[Advance]:
    """A bar with the time left on a terminal, and a line now and then in a log. By default, a model is 1 of `work`."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[state]}", markup=False),
    )
    start = logged = time.monotonic()
    total, work_done, models_done = work or models, 0.0, 0
    with Progress(*columns, console=_console, transient=True, disable=not _console.is_terminal) as bar:
        task = bar.add_task(title, total=total, state=f"0/{models} models")

        def advance(work: float = 1, *, finished: bool = True, now: str = "") -> None:
            nonlocal logged, work_done, models_done
            moment, work_done, models_done = time.monotonic(), work_done + work, models_done + finished
            state = f"{models_done}/{models} models"
            if work_done > total * _ENOUGH_TO_JUDGE:
                state += f", {duration(max(0, (moment - start) * (total / work_done - 1)))} left"
            state += f", now {now}" if now else ""
            bar.update(task, completed=work_done, state=state)
            if not _console.is_terminal and moment >= logged + _LOG_EVERY_SECONDS:
                logged = moment
                say(f"{title}: {state}")

        yield advance
    say(f"{title}: {counted(models, 'model')} in {duration(time.monotonic() - start)}")
