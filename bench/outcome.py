"""What a run returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..reports import Results

OnResults = Callable[[Results, list[str]], None]
"""Takes a zoo's results as it ends, and the names of the columns that were asked for."""


@dataclass
class Outcome:
    """
    Attributes:
        results: of each zoo, as written to its folder.
        measures: the names of the columns that this run asked for.
        made: how many models were trained, or seen for the first time.
        computed: how many values were computed rather than found in the store.
        failures: a line for each kind of failure.
    """

    results: list[Results] = field(default_factory=list)
    measures: list[str] = field(default_factory=list)
    made: int = 0
    computed: int = 0
    failures: list[str] = field(default_factory=list)
