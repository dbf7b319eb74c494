"""The tables and the figure of the atlas."""

import json
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from result_blocks import KINDS, RESULTS, grid

from gapbench.reports import Scorecard, by_axis, render, score_zoos
from gapbench.reports.display.axis_tables import axis_tables
from gapbench.reports.display.labels import number
from gapbench.reports.display.paper_figures import axis_figure
from gapbench.reports.scores.axes import across_axes, turned_grid
from gapbench.reports.scores.correlations import tau
from gapbench.reports.scores.leaderboard import by_kind, measures_of, repeated_on
from gapbench.reports.scores.measure_info import MeasureInfo
from gapbench.zoo.spec import read_zoo
from gapbench.zoo.support.suites import SUITES

HALVES = ("atlas_first", "atlas_second")
COMBINATION = "combination"


@cache
def _all_cards() -> list:
    return score_zoos(RESULTS, ["atlas"])


def _cards(suite: str, kind: str) -> list:
    return [card for card in by_kind(_all_cards())[kind] if card.name in SUITES[suite]]


def atlas(kind: str) -> str:
    (table,) = axis_tables(_cards("atlas", kind), top=8)
    return render([replace(table, title="", above=[], below=table.below[1:2])], "md")


def draw_atlas(path: Path) -> None:
    axis_figure(_cards("atlas", "networks"), path, "page")


def atlas_agreement(kind: str) -> str:
    """Over the measures that have every axis in both halves, and over those of them that read only the training set."""
    first, second = (turned_grid(by_axis(_cards(half, kind))).dropna() for half in HALVES)
    cards = _cards("atlas", kind)
    infos, names = measures_of(cards), first.index.intersection(second.index).difference(repeated_on(cards))
    names = [name for name in names if infos[name].family != "baselines"]
    groups = [names, [name for name in names if not infos[name].needs]]
    axes = first.columns.intersection(second.columns)
    columns = []
    for some in groups:
        a, b = first.loc[some, axes], second.loc[some, axes]
        taus = pd.Series({axis: tau(a[axis].round(9).to_numpy(), b[axis].round(9).to_numpy()) for axis in axes})
        overall = {
            "mean τ over the axes": taus.mean(),
            "r over all cells": np.corrcoef(a.to_numpy().ravel(), b.to_numpy().ravel())[0, 1],
            "τ of the order by the mean over axes": tau(a.mean(axis=1).to_numpy(), b.mean(axis=1).to_numpy()),
        }
        columns.append(pd.concat([taus.add_prefix("τ along "), pd.Series(overall)]))
    rows = [[name, *(number(value, 2) for value in row)] for name, row in pd.concat(columns, axis=1).iterrows()]
    return grid([KINDS[kind], f"{len(groups[0])} measures", f"the {len(groups[1])} of the training set"], rows, (0,))


def _with_combination(card: Scorecard, weights: dict[str, float], singles: list[str]) -> Scorecard:
    logs = {name: card.values[name] if name.startswith("log_") else np.log(card.values[name]) for name in weights}
    values = card.values[singles].assign(**{COMBINATION: sum(weights[name] * logs[name] for name in weights)})
    return replace(card, values=values, measures={COMBINATION: MeasureInfo()} | {n: card.measures[n] for n in singles})


def atlas_measure() -> str:
    frozen, second = json.loads((RESULTS / "atlas_measure.json").read_bytes()), _cards(HALVES[1], "networks")
    infos = measures_of(second)
    in_hindsight = next(name for name in across_axes(by_axis(second)).index if not infos[name].needs)
    singles, rows = [frozen["best_single"], in_hindsight], []
    axes = list(second[0].by_axis)
    for half, word in zip(HALVES, ("first", "second"), strict=True):
        cells = by_axis([_with_combination(card, frozen["weights"], singles) for card in _cards(half, "networks")])
        scores, means = turned_grid(cells)[axes], across_axes(cells)["mean"]
        for name in (COMBINATION, *singles):
            rows.append([word, name, *(number(value, 2) for value in (means[name], *scores.loc[name]))])
    return grid(["half", "measure", "mean", *axes], rows, (0, 1))


def atlas_tasks() -> str:
    rows = []
    for card in _all_cards():
        recipe = read_zoo(card.name).source["grid"]
        settings = Counter({axis: 1 + len(values) for axis, values in recipe["vary"].items()})
        axes = [key for key in recipe if key not in ("model", "seeds", "vary", "patch")]
        short = [f"{axis} has {settings[axis] or 1}" for axis in axes if settings[axis] < 3]
        errors = f"{number(card.test_error.min(), 2)} to {number(card.test_error.max(), 2)}"
        half = "first" if card.name in SUITES[HALVES[0]] else "second"
        rows.append([card.name, half, f"{card.n}", errors, ", ".join(short)])
    return grid(["zoo", "half", "models", "test errors", "axes with under 3 settings"], rows, (0, 1, 4))


BLOCKS = (atlas, atlas_agreement, atlas_measure, atlas_tasks)
