"""Figures at the width of a paper's column or page, with type that needs no scaling."""

import math
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

import numpy as np

from ...zoo.support.errors import InputError
from ...zoo.support.names import named
from ..scores.leaderboard import measures_of
from ..scores.scorecard import Scorecard
from ..scores.summary import FAMILIES, OWN, family_lines, summarise
from .axis_tables import NO_AXES, axis_tables
from .labels import kind_name, label, number, paper_name
from .plotting import BLUE, GREY, ORANGE, panels, scatter
from .table_parts import Table
from .zoo_tables import DEFAULT_TOP

Width = Literal["column", "page"]
_INCHES = {"column": 3.25, "page": 6.75}
_PANELS_ACROSS = {"column": 2, "page": 4}


def figure_path(folder: Path, name: str, suffix: str) -> Path:
    return folder / f"{quote(name.replace('/', '_'), safe='= ')}.{suffix}"


def summary_figure(cards: list[Scorecard], path: Path, width: Width = "column") -> None:
    """Each line of the summary as its mean τ with an interval, and a tick at its worst zoo."""
    summary = summarise(cards)
    roles = {line.measure: line.role for line in reversed(summary.lines)}
    names = list(dict.fromkeys(line.measure for line in summary.lines))
    size = _INCHES[width], 0.75 + 0.19 * len(names)
    with panels(path, size=size) as (axes,):
        offsets = np.linspace(-0.16, 0.16, len(summary.zoos)) if len(summary.zoos) > 1 else [0]
        for (kind, zoos), offset, colour, marker in zip(
            summary.zoos.items(), offsets, (BLUE, ORANGE, GREY), "osD", strict=False
        ):
            board = summary.boards[kind]["kendall"].reindex(names)
            turned = (
                board[["mean", "mean_low", "mean_high", "worst"]]
                .astype(float)
                .mul(board["direction"].astype(float), axis=0)
            )
            places = np.arange(len(names)) + offset
            axes.hlines(places, turned["mean_low"], turned["mean_high"], color=colour, linewidth=1.2)
            axes.plot(turned["mean"], places, marker, color=colour, markersize=3.2, label=kind_name(kind, zoos))
            if len(zoos) > 1:
                axes.plot(turned["worst"], places, "|", color=colour, markersize=4)
        if any(len(zoos) > 1 for zoos in summary.zoos.values()):
            axes.plot([], [], "|", color="black", label="worst zoo")
        axes.axvline(0, color=GREY, linewidth=0.6, zorder=0)
        axes.axhline(sum(line.role in FAMILIES for line in summary.lines) - 0.5, color=GREY, linewidth=0.4)
        labels = [paper_name(name, summary.infos[name]) for name in names]
        axes.set_yticks(range(len(names)), [textwrap.fill(text, 26 if width == "column" else 60) for text in labels])
        for tick, name in zip(axes.get_yticklabels(), names, strict=True):
            tick.set(
                fontsize=7,
                linespacing=0.9,
                fontweight="bold" if roles[name] == OWN or summary.infos[name].family == "plugins" else "normal",
            )
        axes.set(xlim=(-1, 1), ylim=(len(names) - 0.4, -0.6), xticks=[-1, 0, 1], xlabel="mean Kendall τ")
        axes.figure.legend(
            loc="outside upper right", ncols=3, frameon=False, fontsize=7, handletextpad=0.1, columnspacing=0.8
        )


def axis_figure(cards: list[Scorecard], path: Path, width: Width = "column") -> None:
    """The tables by axis as heat maps, one under the other."""
    if not (tables := axis_tables(cards, DEFAULT_TOP)):
        raise InputError(NO_AXES)
    tables = list(map(_families_first, tables))
    heights = [len(table.rows) + 5 for table in tables]
    with panels(path, len(tables), columns=1, size=(_INCHES[width], 0.155 * np.mean(heights))) as grid:
        grid[0].get_gridspec().set_height_ratios([len(table.rows) for table in tables])
        for axes, table in zip(grid, tables, strict=True):
            taus = np.array([[row[column].merit for column in table.heat] for row in table.rows], float)
            axes.imshow(taus, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
            for (row, column), tau in np.ndenumerate(taus) if width == "page" else ():
                ink = "white" if abs(tau) > 0.6 else "black"
                axes.text(column, row, number(tau, 2), ha="center", va="center", color=ink, fontsize=6.5)
            axes.axvline(0.5, color="white", linewidth=2)
            if families := len(family_lines([row[0].measure for row in table.rows])):
                axes.axhline(families - 0.5, color="white", linewidth=2)
            names = [table.header[column].replace("_", " ") for column in table.heat]
            axes.set_xticks(range(len(names)), names, rotation=50, ha="right", rotation_mode="anchor")
            labels = [row[0].in_paper for row in table.rows]
            axes.set_yticks(range(len(labels)), labels)
            axes.set_title(table.data["board"].iloc[0])
            axes.tick_params(length=0, labelsize=6.5)
            axes.spines[:].set_visible(False)
        style = {"location": "bottom", "shrink": 0.8, "aspect": 30, "pad": 0.01, "ticks": [-1, 0, 1]}
        grid[0].figure.colorbar(grid[0].images[0], ax=grid, label="Kendall τ", **style)


def _families_first(table: Table) -> Table:
    """Then the other measures, and of the baselines only the best one and pure noise."""
    rows = {row[0].measure: row for row in table.rows}
    baselines = [name for name, row in rows.items() if row[0].quiet]
    families, others = [line.measure for line in family_lines(rows)], [name for name in rows if name not in baselines]
    names = dict.fromkeys([*families, *others, *baselines[:1], *({"noise"} & rows.keys())])
    return replace(table, rows=[rows[name] for name in names])


def measure_figure(
    cards: list[Scorecard], measure: str, path: Path, width: Width = "column", colour: str | None = None
) -> None:
    """One measure against the gap, with a panel for each zoo on which it has a score."""
    measure = named(measure, measures_of(cards), "measure")
    if colour is not None:
        colour = named(
            colour.removeprefix("hp."), {axis: None for card in cards for axis in card.hparams}, "hyperparameter"
        )
    scored = [card for card in cards if measure in card.measures and measure not in card.obstacles]
    if not scored:
        raise InputError(f"{measure} has no score on any of these zoos")
    across = min(len(scored), _PANELS_ACROSS[width])
    side, down = _INCHES[width] / across, math.ceil(len(scored) / across)
    info = scored[0].measures[measure]
    with panels(path, len(scored), columns=across, size=(side, min(side, 2.2) + 0.25 / down)) as grid:
        for axes, card in zip(grid, scored, strict=True):
            _panel(axes, card, measure, colour)
        grid[0].figure.supxlabel(label(paper_name(measure, info), info.direction), fontsize=8)
        grid[0].figure.supylabel(str(scored[0].target.name).replace("_", " "), fontsize=8)


def _panel(axes: Any, card: Scorecard, measure: str, colour: str | None) -> None:
    axis = colour or next(iter(card.hparams), None)
    by = card.hparams.get(axis)
    scatter(axes, card.values[measure].replace([np.inf, -np.inf], np.nan), card.target, by)
    tau = card.column("kendall").at[measure, "kendall"] * card.measures[measure].direction
    axes.set_title(f"{card.name}: τ = {number(tau, 2)}", fontsize=7)
    axes.tick_params(labelsize=6.5)
    handles, labels = axes.get_legend_handles_labels()
    if handles:
        some = slice(None, None, math.ceil(len(handles) / 4))
        style = {"fontsize": 6, "title_fontsize": 6, "handletextpad": 0, "borderpad": 0, "columnspacing": 0.2}
        # Room above the points, so that the legend hides none of them.
        low, high = axes.get_ylim()
        axes.set_ylim(low, high + 0.3 * (high - low))
        axes.legend(
            handles[some], labels[some], title=axis, frameon=False, loc="upper center", ncols=4, handlelength=1, **style
        )
