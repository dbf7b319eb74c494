"""Rank a set of models by their likely test error, without test data, by the measure with the best record."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..result_files import Results
from .correlations import tau
from .health import FITS_BELOW

RECORDS_FILE = Path(__file__).with_name("track_records.json")
"""`make docs` writes it from the results on the development zoos."""

_NOT_OF_CHECKPOINTS = ("inverse_training_size", "training_steps", "training_speed", "noise")


class TrackRecord(NamedTuple):
    """Means over `zoos` zoos of networks.

    Attributes:
        tau: Kendall's, between the measure's order and that of the test errors.
        regret: the test error of the model that it puts first, minus the best.
    """

    tau: float
    regret: float
    zoos: int


class Ranking(NamedTuple):
    """
    Attributes:
        predicted: each model's test error, or None if the measure only gives an order.
        rank: one more than the number of models that are better by over two standard errors.
    """

    measure: str
    record: TrackRecord | None
    predicted: pd.Series | None
    stderr: pd.Series
    rank: pd.Series


@cache
def stored_records() -> dict[str, TrackRecord]:
    return {name: TrackRecord(**record) for name, record in json.loads(RECORDS_FILE.read_bytes()).items()}


def _usable(results: Results) -> pd.DataFrame:
    return results.table[results.models["status"] == "ok"]


def _estimates(results: Results, measure: str) -> str | None:
    return results.manifest["measures"][measure].get("estimates")


def _badness(results: Results, measure: str, table: pd.DataFrame) -> pd.Series:
    """Lower is better. A model that underfits has a small gap too, so it goes behind those that fit."""
    values = table[measure].astype(float) * results.manifest["measures"][measure]["direction"]
    if estimates := _estimates(results, measure):
        return values + table["train_error"] if estimates == "gap" else values
    underfits = table["train_error"] > table["train_error"].min() + FITS_BELOW
    return values.mask(underfits, np.finfo(np.float32).max * (1 + table["train_error"]))


def _complete(results: Results) -> list[str]:
    table = _usable(results)
    return [name for name in results.manifest["measures"] if len(table) and table[name].notna().all()]


def _record_on(zoo: Results, measure: str) -> np.ndarray:
    """τ and the regret. Checkpoints share their training set, so only models that do are ranked together."""
    table, found = _usable(zoo), []
    for _, alike in table.groupby(zoo.models["train_rows"]):
        badness, errors = _badness(zoo, measure, alike), alike["test_error"]
        regret = errors[badness == badness.min()].mean() - errors.min()
        found.append([np.nan_to_num(tau(badness.to_numpy(), errors.to_numpy())), regret])
    return np.mean(found, 0)


def track_records(zoos: list[Results]) -> dict[str, TrackRecord]:
    """Of the measures that have a value for every model of these zoos, the best first."""
    records = {}
    for measure in sorted(set.intersection(*(set(_complete(zoo)) for zoo in zoos)) - {*_NOT_OF_CHECKPOINTS}):
        mean_tau, regret = np.mean([_record_on(zoo, measure) for zoo in zoos], 0).tolist()
        records[measure] = TrackRecord(round(mean_tau, 3), round(regret, 4), len(zoos))
    return dict(sorted(records.items(), key=lambda item: -item[1].tau))


def _stderrs(results: Results, measure: str) -> pd.Series:
    details = results.details[results.details["measure"] == measure]
    return _usable(results)["model"].map(details.set_index("model")["stderr"]).astype(float)


def ranking(results: Results, measures: list[str]) -> Ranking | None:
    """None if no measure with a value for every model estimates the error or has a record better than chance."""
    records = stored_records()
    candidates = [name for name in _complete(results) if name in measures and name in records and records[name].tau > 0]
    candidates.sort(key=lambda name: -records[name].tau)
    # An estimate of the error ranks better than any measure of the training set, even if it has no record yet.
    estimates = [name for name in (*candidates, *_complete(results)) if name in measures and _estimates(results, name)]
    if (measure := next(iter(estimates + candidates), None)) is None:
        return None
    badness, stderr = _badness(results, measure, _usable(results)), _stderrs(results, measure)
    if _estimates(results, measure) == "gap" and not results.manifest["test_size"]:
        # Without test data, the training error that is added back is that of the very sample that was taken off.
        stderr = (stderr**2 - _stderrs(results, "train_error").fillna(0) ** 2).clip(lower=0) ** 0.5
    values, errors = badness.to_numpy(), stderr.fillna(0).to_numpy()
    better = [(value - values > 2 * np.hypot(error, errors)).sum() for value, error in zip(values, errors, strict=True)]
    rank = pd.Series(better, badness.index, dtype="Int64") + 1
    predicted = badness.clip(0, 1) if _estimates(results, measure) else None
    order = badness.sort_values(kind="stable").index
    return Ranking(measure, records.get(measure), predicted, stderr, rank[order])
