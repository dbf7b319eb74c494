"""The table of measures by hyperparameters."""

import numpy as np
import pandas as pd

from ...zoo.support.names import counted
from ..scores.axes import by_axis, zoos_by_axis
from ..scores.leaderboard import by_kind, measures_of, repeated_on
from ..scores.measure_info import MeasureInfo
from ..scores.scorecard import Scorecard
from ..scores.summary import FAMILIES
from ..scores.versions import aligned
from .labels import TURNED, kind_name, target_name
from .measure_rows import ALWAYS_SHOWN, name_cell, row_style, score_cell
from .table_parts import Cell, Table

NO_AXES = "scores by axis need models that differ in one hyperparameter alone"


def axis_tables(cards: list[Scorecard], top: int | None) -> list[Table]:
    """One for each kind of model whose zoos have an axis."""
    kinds = by_kind(aligned(cards))
    return [_axis_table(kind_name(kind, zoos), zoos, top) for kind, zoos in kinds.items() if zoos_by_axis(zoos)]


def _leading(board: pd.DataFrame, infos: dict[str, MeasureInfo], top: int | None) -> pd.DataFrame:
    """The `top` rows, the seven families, the baselines and the user's own measures."""
    is_fixed = [name in FAMILIES.values() or infos[name].family in ALWAYS_SHOWN for name in board.index]
    return board[np.array(is_fixed, bool) | (np.arange(len(board)) < (top or len(board)))]


def _axis_table(kind: str, cards: list[Scorecard], top: int | None) -> Table:
    board, infos, axes = by_axis(cards), measures_of(cards), zoos_by_axis(cards)
    listed = board.drop(index=repeated_on(cards), errors="ignore")
    shown, rows = _leading(listed, infos, top), []
    for name, row in shown.to_dict("index").items():
        scores = [
            score_cell("kendall", row[column], row["direction"], digits=2, reason="some models have no value")
            for column in ("mean", *(f"axis.{axis}" for axis in axes))
        ]
        worst = Cell("" if pd.isna(row["worst_axis"]) else row["worst_axis"], quiet=True)
        rows.append([name_cell(name, infos[name]), *scores, worst])
    what = (
        f"Kendall τ with {target_name(cards[0].target.name)} as one hyperparameter moves and the others stay fixed. "
        "Seeds are averaged. A cell is a mean over zoos in which each data set counts once, and the mean weighs the "
        "axes equally."
    )
    sizes = "; ".join(f"{axis}: {counted(len(zoos), 'zoo')}" for axis, zoos in axes.items()) + "."
    below = [TURNED, sizes]
    if hidden := len(listed) - len(shown):
        below.append(f"{counted(hidden, 'more measure')} not shown; --top 0 shows all.")
    return Table(
        f"Which measure follows which hyperparameter, on {kind}?",
        ["measure", "mean", *axes, "worst axis"],
        rows,
        board.reset_index().assign(board=kind),
        above=[what],
        below=below,
        text_columns=(0, len(axes) + 2),
        caption=[what, "Scores are signed by each measure's declared direction, so that higher is better.", sizes],
        key=f"by axis {kind}",
        styles=[row_style(infos[name]) for name in shown.index],
        heat=tuple(range(1, len(axes) + 2)),
    )
