"""The table of measures by hyperparameters."""

from itertools import groupby

import numpy as np

from ...zoo.support.names import counted
from ..scores.axes import across_axes, by_axis, turned_grid, zoos_by_axis
from ..scores.leaderboard import by_kind, measures_of, repeated_on
from ..scores.measure_info import MeasureInfo
from ..scores.scorecard import Scorecard
from ..scores.summary import family_lines
from ..scores.versions import aligned
from .labels import TURNED, kind_name, target_name
from .measure_rows import ALWAYS_SHOWN, name_cell, row_style, score_cell
from .table_parts import Cell, Table

NO_AXES = "scores by axis need models that differ in one hyperparameter alone, and a value for every model"


def axis_tables(cards: list[Scorecard], top: int | None) -> list[Table]:
    """One for each kind of model whose zoos have an axis."""
    kinds = by_kind(aligned(cards))
    return [_axis_table(kind_name(kind, zoos), zoos, top) for kind, zoos in kinds.items() if zoos_by_axis(zoos)]


def _leading(names: list[str], infos: dict[str, MeasureInfo], top: int | None) -> list[str]:
    """The `top` measures, the seven families, the baselines and the user's own measures."""
    fixed = {line.measure for line in family_lines(names)} | {n for n in names if infos[n].family in ALWAYS_SHOWN}
    return [name for place, name in enumerate(names) if not top or place < top or name in fixed]


def _cell(turned: float) -> Cell:
    return score_cell("kendall", turned, 1, digits=2, reason="some models have no value")


def _axis_table(kind: str, cards: list[Scorecard], top: int | None) -> Table:
    cells, infos, axes = by_axis(cards), measures_of(cards), zoos_by_axis(cards)
    grid, overall, repeats = turned_grid(cells).reindex(columns=list(axes)), across_axes(cells), repeated_on(cards)
    valued = [name for card in cards for name, values in card.values.items() if values.notna().any()]
    listed = [name for name in dict.fromkeys([*overall.index, *grid.index, *valued]) if name not in repeats]
    grid = grid.reindex(listed)
    shown, rows = _leading(listed, infos, top), []
    for name in shown:
        scores = [overall["mean"].get(name, np.nan), *grid.loc[name]]
        rows.append([name_cell(name, infos[name]), *map(_cell, scores)])
    what = (
        f"Kendall τ with {target_name(cards[0].target.name)} as one hyperparameter moves and the others stay fixed. "
        "Seeds are averaged. A cell is a mean over zoos in which each data set counts once, and the mean weighs the "
        "axes equally."
    )
    by_size = groupby(axes, key=lambda axis: len(axes[axis]))
    sizes = " ".join(f"{counted(size, 'zoo')}: {', '.join(names)}." for size, names in by_size)
    below = [TURNED, sizes]
    if tied := [*dict.fromkeys(axis for card in cards for axis in card.hparams if axis not in axes)]:
        below.append(f"Left out, since they never move alone: {', '.join(map(str, tied))}.")
    if hidden := len(listed) - len(shown):
        below.append(f"{counted(hidden, 'more measure')} not shown; --top 0 shows all.")
    return Table(
        f"Which measure follows which hyperparameter, on {kind}?",
        ["measure", "mean", *axes],
        rows,
        cells.assign(board=kind)[["board", *cells]],
        above=[what],
        below=below,
        text_columns=(0,),
        caption=[what, "Scores are signed by each measure's declared direction, so that higher is better.", sizes],
        key=f"by axis {kind}",
        styles=[row_style(infos[name]) for name in shown],
        stacks_headings=True,
        heat=tuple(range(1, len(axes) + 2)),
    )
