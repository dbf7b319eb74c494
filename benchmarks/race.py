"""One piece of work, done by gapbench and by a peer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

RACES: dict[str, Callable[[], "Race"]] = {}


class Timed(NamedTuple):
    """The answer of a side that keeps its own time."""

    seconds: float
    answer: Any


@dataclass(frozen=True)
class Race:
    work: str
    peer_name: str
    goal: float
    """The peer's time over ours."""
    ours: Callable[[int], Any]
    peer: Callable[[int], Any]
    """Each side takes a seed and returns its answer, which must pickle."""
    error: Callable[[list[Any]], float | None]
    """One side's relative error, from its answers under seeds 0, 1, …. Not timed."""
    repeats: int = 3
    peer_repeats: int = 1
    details: Callable[[Any, Any], None] = lambda ours, peer: None
    """Keeps any further table, from the first answer of each side."""


def race(setup: Callable[[], Race]) -> Callable[[], Race]:
    """Register a function that prepares a race. The preparation is not timed."""
    RACES[setup.__name__] = setup
    return setup
