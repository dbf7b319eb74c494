"""The picker on other people's predictions: `python benchmarks/picker.py FOLDER [records] [quality] [speed]`.

`pools.py` says what FOLDER holds. If the package `coda` (Kay et al. 2025) is installed, `quality` and `speed` also
run its CODA and its Model Selector (Okanovic et al. 2025).
"""

import importlib.util
import json
import random
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from pools import HALVES, read_pool
from tables import FOLDER, keep_row

from gapbench.reports import Picker
from gapbench.reports.display.plotting import panels
from gapbench.reports.picking.without_labels import RECORDS_FILE, TrackRecord
from gapbench.reports.scores.correlations import tau

LABELS = (10, 25, 50, 100)
ROWS_A_ROUND = 5
HAS_PEERS = importlib.util.find_spec("coda") is not None


def judged(order_by, errors):
    """Lower goes first, and a tie is broken at random."""
    regret = errors[order_by == order_by.min()].mean() - errors.min()
    return {"tau": np.nan_to_num(tau(order_by.astype(float), errors)), "regret": regret}


def committee_disagreement(predictions):
    """With the class that most of the other models predict."""
    votes = predictions[:, :, None] == np.arange(predictions.max() + 1)
    return ((votes.sum(1, keepdims=True) - votes).argmax(2) != predictions).mean(0)


def records(folder):
    pools, found = [read_pool(folder, name) for names in HALVES.values() for name in names], []
    for size in (3, 4, 6, 8, 12, 24):
        generator, means = np.random.default_rng(0), []
        for predictions, labels in (pool for pool in pools if pool[0].shape[1] >= size):
            sets = []
            for _ in range(100):
                some = predictions[:, generator.choice(predictions.shape[1], size, replace=False)]
                errors = (some != labels[:, None]).mean(0)
                sets.append(judged(committee_disagreement(some), errors) | {"blind": errors.mean() - errors.min()})
            means.append(pd.DataFrame(sets).mean())
        mean, worst = pd.DataFrame(means).mean().round(3), round(min(one["tau"] for one in means), 3)
        found.append(TrackRecord(size, len(means), mean["tau"], worst, mean["regret"], mean["blind"]))
    RECORDS_FILE.write_text("[\n" + ",\n".join(f" {json.dumps(one._asdict())}" for one in found) + "\n]\n")


def with_picker(predictions, labels, errors, seed):
    picker = Picker(dict(enumerate(predictions.T)), seed)
    while picker.labelled < max(LABELS):
        rows = picker.ask(ROWS_A_ROUND)
        picker.tell(rows, labels[rows])
        if picker.labelled in LABELS:
            table = picker.table().assign(place=range(len(errors))).sort_index()
            covered = (table["error_low"] <= errors) & (errors <= table["error_high"])
            levels = {"miss": (table["error"] - errors).abs().mean(), "covered": covered.mean()}
            yield {"labels": picker.labelled} | judged(table["place"].to_numpy(), errors) | levels


def at_random(predictions, labels, errors, seed):
    order = np.random.default_rng(seed).permutation(len(labels))
    for count in (*LABELS, 400):
        estimates = (predictions != labels[:, None])[order[:count]].mean(0)
        yield {"labels": count, "miss": np.abs(estimates - errors).mean()} | judged(estimates, errors)


def peer(name, predictions, seed):
    import torch
    from coda import CODA
    from coda.baselines import ModelPicker

    random.seed(seed)
    torch.manual_seed(seed)
    pool = SimpleNamespace(preds=torch.nn.functional.one_hot(torch.from_numpy(predictions.T)).float())
    return CODA(pool, prefilter_n=100) if name == "CODA" else ModelPicker(pool)


def with_peer(name, predictions, labels, errors, seed):
    selector = peer(name, predictions, seed)
    for count in range(1, max(LABELS) + 1):
        row, chance = selector.get_next_item_to_label()
        selector.add_label(row, int(labels[row]), chance)
        if count in LABELS:
            yield {"labels": count, "regret": errors[int(selector.get_best_model_prediction())] - errors.min()}


def quality(folder):
    methods = {"gapbench": (with_picker, 20), "random labels": (at_random, 500)}
    if HAS_PEERS:
        methods |= {name: (partial(with_peer, name), seeds) for name, seeds in (("Model Selector", 5), ("CODA", 2))}
    rows = []
    for half, name in ((half, name) for half, names in HALVES.items() for name in names):
        predictions, labels = read_pool(folder, name)
        errors = (predictions != labels[:, None]).mean(0)
        for method, (episode, seeds) in methods.items():
            about = {"half": half, "pool": name, "method": method}
            rows += [about | row for seed in range(seeds) for row in episode(predictions, labels, errors, seed)]
    table = pd.DataFrame(rows).groupby(["half", "pool", "method", "labels"], sort=False).mean().round(4)
    table.to_csv(FOLDER / "picker.csv")
    with panels(FOLDER / "picker.png", len(HALVES), size=(3.4, 2.6)) as grid:
        for axes, half in zip(grid, HALVES, strict=True):
            for method, regrets in table.loc[half, "regret"].groupby("method", sort=False):
                axes.plot(regrets.groupby("labels").mean(), "o-", label=method)
            axes.set(xscale="log", xlabel="labels", ylabel="error of the pick, less the best", title=f"{half} pools")
            axes.set_ylim(bottom=0)
        grid[0].legend(frameon=False)


def seconds_of(work):
    start = time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.2g}"


def speed(_):
    for models, rows in ((5, 1000), (100, 10_000), (100, 100_000)):
        generator = np.random.default_rng(0)
        labels, guesses = generator.integers(10, size=rows), generator.integers(10, size=(rows, models))
        is_wrong = generator.random((rows, models)) < generator.beta(0.5, 2, (rows, 1))
        predictions = np.where(is_wrong, guesses, labels[:, None])
        row = {"pool": f"{models} models, {rows:,} rows"}
        row["start s"] = seconds_of(partial(Picker, dict(enumerate(predictions.T))))
        picker = Picker(dict(enumerate(predictions.T)))
        picker.tell(range(50), labels[:50])
        row |= {"one question s": seconds_of(partial(picker.ask, 1)), "the table s": seconds_of(picker.table)}
        races = HAS_PEERS and rows <= 10_000
        row["CODA's question s"] = seconds_of(peer("CODA", predictions, 0).get_next_item_to_label) if races else ""
        keep_row("picker_speed", row)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (records, quality, speed)}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
