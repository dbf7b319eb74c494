"""What can be said of some checkpoints without a label: which ones underfit, and perhaps an order by disagreement."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ..result_files import Results
from ..scores.health import FITS_BELOW

MEASURE = "committee_disagreement"
RECORDS_FILE = Path(__file__).with_name("track_records.json")
"""`benchmarks/picker.py` writes it, from other people's models."""
_FEWEST_MODELS = 3
_GOOD_TAU, _GOOD_WORST_TAU, _GOOD_SHARE_OF_BLIND_REGRET = 0.5, 0.2, 0.5


class TrackRecord(NamedTuple):
    """Of the order by disagreement, in random sets of `models` from each of some `pools`.

    Attributes:
        tau: the mean Kendall τ with the test error.
        worst_tau: that of the worst pool.
        regret: the mean test error of the first model, less the best.
        blind_regret: the same for a model that is taken at random.
    """

    models: int
    pools: int
    tau: float
    worst_tau: float
    regret: float
    blind_regret: float

    @property
    def is_good(self) -> bool:
        is_better = self.regret <= _GOOD_SHARE_OF_BLIND_REGRET * self.blind_regret
        return self.tau >= _GOOD_TAU and self.worst_tau >= _GOOD_WORST_TAU and is_better


class Ranking(NamedTuple):
    """
    Attributes:
        rank: in the order to show. It is empty for those that underfit, and for all if no winner is named.
        underfits: the models whose training error is well above the lowest. They come last.
        disagreement: the share of the unlabelled rows on which each model differs from its peers, if that is known.
        record: of sets of about this size.
    """

    rank: pd.Series
    underfits: pd.Series
    disagreement: pd.Series | None = None
    record: TrackRecord | None = None


@cache
def stored_records() -> list[TrackRecord]:
    return [TrackRecord(**record) for record in json.loads(RECORDS_FILE.read_bytes())]


def ranking(results: Results) -> Ranking:
    table = results.table[results.models["status"] == "ok"]
    underfits = table["train_error"] > table["train_error"].min() + FITS_BELOW + 1e-12
    # Those that underfit go in the order of their training errors, since disagreement favours the most typical.
    keys = pd.DataFrame({"fit": table["train_error"].where(underfits, -1.0)})
    rank = pd.Series(pd.NA, table.index, "Int64")
    if len(table) < _FEWEST_MODELS or MEASURE not in table or table[MEASURE].isna().any():
        return Ranking(rank[keys.sort_values("fit", kind="stable").index], underfits)
    keys["disagreement"] = (table[MEASURE] + table["train_error"]).round(12)
    order = keys.sort_values(["fit", "disagreement"], kind="stable").index
    fitting = keys["disagreement"][~underfits]
    record = max((one for one in stored_records() if one.models <= len(fitting)), default=None)
    if record and record.is_good:
        rank[fitting.index] = fitting.rank(method="min").astype(int)
    return Ranking(rank[order], underfits, keys["disagreement"], record)
