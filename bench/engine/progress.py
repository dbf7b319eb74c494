"""A bar with the time left on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Generator
from contextlib import contextmanager

from rich.progress import BarColumn, Progress, TextColumn

from ...zoo.support.names import counted
from ..messages import console, duration, say

_LOG_EVERY_SECONDS = 30
# Before this share of the work is done, the time so far is mostly the workers' start.
_ENOUGH_TO_JUDGE = 0.02


@contextmanager
def progress_bar(title: str, models: int, work: float) -> Generator[Callable[[float, str | None], None]]:
    """Gives a function to call with the work just done, and with what starts next or None if a model is finished."""
    texts = [TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[state]}")]
    start = logged = time.monotonic()
    work_done, models_done = 0.0, 0
    with Progress(
        texts[0], BarColumn(), texts[1], console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=work, state=f"0/{models} models")

        def advance(amount: float, following: str | None) -> None:
            nonlocal logged, work_done, models_done
            moment, work_done, models_done = time.monotonic(), work_done + amount, models_done + (following is None)
            state = f"{models_done}/{models} models"
            if work_done > work * _ENOUGH_TO_JUDGE:
                state += f", {duration(max(0, (moment - start) * (work / work_done - 1)))} left"
            state += f", now {following}" if following else ""
            bar.update(task, completed=work_done, state=state)
            if not console.is_terminal and moment >= logged + _LOG_EVERY_SECONDS:
                logged = moment
                say(f"{title}: {state}")

        yield advance
    say(f"{title}: {counted(models, 'model')} in {duration(time.monotonic() - start)}")
