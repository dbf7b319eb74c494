"""Fit a measure of the training set to the atlas's first half: `python benchmarks/atlas_measure.py`.

It is a weighted sum of log m and the logarithms of other measures. The weights are those of a logistic regression that
tells, for two settings along one axis, which has the larger gap. Terms are added one at a time, by their mean τ over
the axes on data sets that were left out of the fit. The second half is never read.
"""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from gapbench.reports import by_axis, score_zoos
from gapbench.reports.scores.axes import across_axes
from gapbench.reports.scores.leaderboard import by_kind

RESULTS = Path(__file__).parents[1] / "docs/results"
SIZE = "inverse_training_size"
MOST_TERMS = 6
LEAST_GAIN = 0.01


def is_of_training_set(info):
    """The baselines read hyperparameters, such as the number of steps."""
    return not info.needs and info.family != "baselines"


def terms_of(card):
    """A column for each measure that has a finite logarithm on every model, or is a logarithm already."""
    names = [name for name, info in card.measures.items() if is_of_training_set(info) and not info.derived]
    values = card.values[[SIZE, *names]]
    logs = values.apply(lambda column: column if column.name.startswith("log_") else np.log(column.where(column > 0)))
    return logs.loc[:, np.isfinite(logs).all()]


def pairs_of(card):
    """A row for each two settings of one axis: the terms of the one with the larger gap, less those of the other."""
    means = terms_of(card).assign(gap=card.target).groupby(card.configuration).mean()
    settings, rows = card.hparams.groupby(card.configuration).first(), []
    for a, b in combinations(means.index, 2):
        moved = settings.columns[settings.loc[a] != settings.loc[b]]
        if len(moved) == 1 and (difference := means.loc[a] - means.loc[b])["gap"]:
            where = {"axis": moved[0], "zoo": card.name, "data_set": card.data_set}
            rows.append((difference * np.sign(difference["gap"])).drop("gap").to_dict() | where)
    return pd.DataFrame(rows)


def fit(pairs, terms):
    x = pairs[terms].to_numpy()
    scale = np.sqrt((x**2).mean(0))
    weights = 1 / pairs.groupby("axis")["axis"].transform("size").to_numpy()
    model = LogisticRegression(fit_intercept=False)
    model.fit(np.r_[x, -x] / scale, np.repeat([1, 0], len(x)), np.tile(weights / weights.mean(), 2))
    return pd.Series(model.coef_[0] / scale, terms)


def left_out_tau(pairs, terms):
    signs = pd.concat(
        np.sign(own[terms] @ fit(pairs[pairs["data_set"] != name], terms)) for name, own in pairs.groupby("data_set")
    )
    by_zoo = signs.groupby([pairs["axis"], pairs["data_set"], pairs["zoo"]]).mean()
    return by_zoo.groupby(["axis", "data_set"]).mean().groupby("axis").mean().mean()


def best_single(cards):
    board = across_axes(by_axis(cards))
    infos = {name: info for card in cards for name, info in card.measures.items()}
    return next(name for name in board.index if is_of_training_set(infos[name]))


def main():
    cards = by_kind(score_zoos(RESULTS, ["atlas_first"]))["networks"]
    pairs = pd.concat(map(pairs_of, cards), ignore_index=True).dropna(axis=1)
    candidates, terms, best = pairs.columns.drop(["axis", "zoo", "data_set"]), [SIZE], -1.0
    while len(terms) < MOST_TERMS:
        taus = pd.Series({name: left_out_tau(pairs, [*terms, name]) for name in candidates.drop(terms)})
        if taus.max() < best + LEAST_GAIN:
            break
        terms, best = [*terms, taus.idxmax()], taus.max()
        print(f"{terms[-1]}: {best:.3f}")
    frozen = {
        "weights": fit(pairs, terms).round(2).to_dict(),
        "tau_on_data_sets_left_out": round(best, 3),
        "best_single": best_single(cards),
    }
    (RESULTS / "atlas_measure.json").write_text(json.dumps(frozen, indent=1) + "\n")


if __name__ == "__main__":
    main()
