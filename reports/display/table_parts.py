"""A table as people read it, before it is written in any format."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd


class Cell(NamedTuple):
    """
    Attributes:
        in_paper: what LaTeX shows instead of `text`.
        merit: for sorting and for colour on the page; larger is better.
        reason: why there is no number.
        measure: the measure that the cell names.
    """

    text: str
    best: bool = False
    quiet: bool = False
    in_paper: str | None = None
    merit: float | None = None
    reason: str = ""
    measure: str = ""


class RowStyle(NamedTuple):
    """The `group` that a row is listed under in a paper, and whether it is the user's `own` measure."""

    group: str = ""
    own: bool = False


@dataclass(frozen=True)
class Table:
    """What people read is `header` and `rows`; what programs read is `data`, whole and at full precision.

    Attributes:
        above, below: sentences for the screen.
        caption: the sentences for a paper. By default, the title and those above.
        key: what tells it from other tables, for a LaTeX label and for links.
        spans: headings over several columns, each with its first column and their number.
        wraps: whether the last column is prose, which may take several lines.
        stacks_headings: whether a terminal gives each word of a heading a line, which keeps many columns narrow.
        heat: the columns that the page colours by their merit.
    """

    title: str
    header: list[str]
    rows: list[list[Cell]]
    data: pd.DataFrame
    above: list[str] = field(default_factory=list)
    below: list[str] = field(default_factory=list)
    text_columns: tuple[int, ...] = (1,)
    wraps: bool = False
    caption: list[str] = field(default_factory=list)
    key: str = ""
    spans: list[tuple[str, int, int]] = field(default_factory=list)
    styles: list[RowStyle] = field(default_factory=list)
    stacks_headings: bool = False
    heat: tuple[int, ...] = ()
