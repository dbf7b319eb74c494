"""How each measure follows each hyperparameter, over many zoos."""

import numpy as np
import pandas as pd

from .leaderboard import measures_of
from .means import Mean
from .scorecard import Scorecard, data_sets_of
from .versions import aligned

_COLUMNS = ("measure", "axis", "mean", "mean_low", "mean_high", "zoos", "direction", "needs")


def zoos_by_axis(cards: list[Scorecard]) -> dict[str, list[Scorecard]]:
    """The zoos that move each axis alone. The axes that most zoos have come first."""
    zoos: dict[str, list[Scorecard]] = {}
    for card in cards:
        for axis in card.by_axis:
            zoos.setdefault(str(axis), []).append(card)
    return dict(sorted(zoos.items(), key=lambda item: -len(item[1])))


def by_axis(cards: list[Scorecard]) -> pd.DataFrame:
    """A row for each `measure` and `axis`, with its `mean` τ over so many `zoos`, signed as computed.

    Along an axis, the other hyperparameters stay fixed and the seeds are averaged. A mean is over the zoos that have
    the axis, and needs a value on all their models. Data sets are its sample, as on a leaderboard.
    """
    cards, rows = aligned(cards), []
    infos = measures_of(cards)
    for axis, zoos in zoos_by_axis(cards).items():
        taus, data_sets = pd.concat([card.by_axis[axis] for card in zoos], axis=1).dropna(), data_sets_of(zoos)
        for name, own in zip(taus.index, taus.to_numpy(), strict=True):
            mean, info = Mean.over_data_sets(own, data_sets), infos[name]
            # τ over a few settings takes few values, so data sets may all agree by luck.
            low, high = np.clip(mean.interval(), -1, 1) if mean.stderr else (np.nan, np.nan)
            rows.append([name, axis, mean.value + 0.0, low, high, len(zoos), info.direction, info.needs_text])
    return pd.DataFrame(rows, columns=pd.Index(_COLUMNS))


def turned_grid(cells: pd.DataFrame) -> pd.DataFrame:
    """From the rows of `by_axis`: a row a measure and a column an axis, turned so that higher is better."""
    grid = cells.assign(tau=cells["mean"] * cells["direction"]).pivot(index="measure", columns="axis", values="tau")
    return grid.reindex(index=cells["measure"].unique(), columns=cells["axis"].unique()).astype(float)


def across_axes(cells: pd.DataFrame) -> pd.DataFrame:
    """For the measures that have every axis, best first: the turned `mean` of the axes, the `worst`, and its `axis`."""
    grid = turned_grid(cells).dropna()
    worst_axes = [row.idxmin() for _, row in grid.iterrows()]
    table = pd.DataFrame(
        {"mean": grid.mean(axis=1).round(12), "worst": grid.min(axis=1), "axis": worst_axes}, grid.index
    )
    return table.sort_values("mean", ascending=False, kind="stable")
