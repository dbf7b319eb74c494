"""The table of a set's models, which ranks checkpoints."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ..result_files import Results
from ..scores.picking import Ranking, ranking
from ..scores.zoo_scoring import overlap_remark
from .labels import DASH, label, number, significant
from .table_parts import Cell, Table

_HEADLINE = ("region_count", "margin", "pacbayes_flatness", "cdnv")
_ADVICE = "Give --unlabelled with some inputs from outside the training set for a much better ranking."


def models_table(results: Results, measures: Sequence[str] | None = None, columns: int = 2) -> Table:
    """A row a model, with the lowest predicted test error first. People see the values of a few measures."""
    entries = {name: results.manifest["measures"][name] for name in measures or results.manifest["measures"]}
    ranked = ranking(results, list(entries))
    others = [name for name in results.manifest["measures"] if name not in entries and name != "train_error"]
    data = _with_ranking(results.table.drop(columns=["seed", *others]), ranked)
    data = data if results.manifest["test_size"] else data.drop(columns=["test_error", "gap"])
    valued = [name for name in entries if name != "train_error" and data[name].notna().any()]
    shown = _measures_to_show(valued, entries, ranked, columns)
    texts = {"#": ["" if pd.isna(rank) else str(rank) for rank in data["rank"]], "model": list(data["model"])}
    if "predicted_error" in data:
        pairs = zip(data["predicted_error"], data["predicted_stderr"], strict=True)
        texts["predicted error"] = [_with_error(number(value), number(stderr)) for value, stderr in pairs]
    texts |= {name: list(map(number, data[name])) for name in ("train_error", "test_error") if name in data}
    texts |= {label(name, entries[name]["direction"]): _value_texts(results, data, name) for name in shown}
    header, rows = list(texts), [list(map(Cell, row)) for row in zip(*texts.values(), strict=True)]
    below = [*overlap_remark(results.manifest), *_explanation(ranked, results)]
    if len(valued) > len(shown):
        below.append(f"{len(valued) - len(shown)} more measures are in the CSV and JSON formats.")
    return Table(results.name, header, rows, data, below=below)


def _measures_to_show(valued: list[str], entries: dict[str, Any], ranked: Ranking | None, most: int) -> list[str]:
    """The one behind the ranking, unless the predicted error stands for it; then the user's own; then a few more."""
    needed = [name for name in valued if entries[name]["family"] == "plugins"]
    if ranked and ranked.predicted is None:
        needed.insert(0, ranked.measure)
    preferred = list(dict.fromkeys(needed + [name for name in _HEADLINE if name in valued] + valued))
    return preferred if len(valued) <= most + 2 else preferred[: max(most, len(needed))]


def _value_texts(results: Results, data: pd.DataFrame, measure: str) -> list[str]:
    stderrs = results.details[results.details["measure"] == measure].set_index("model")["stderr"]
    pairs = zip(data[measure], data["model"].map(stderrs), strict=True)
    return [_with_error(significant(value), f"{stderr:.2g}" if stderr > 0 else "") for value, stderr in pairs]


def _with_ranking(table: pd.DataFrame, ranked: Ranking | None) -> pd.DataFrame:
    if not ranked:
        return table.assign(rank=pd.array([None] * len(table), "Int64"))
    table = table.copy().assign(rank=ranked.rank)
    if ranked.predicted is not None:
        table = table.assign(predicted_error=ranked.predicted, predicted_stderr=ranked.stderr)
    return table.loc[[*ranked.rank.index, *table.index.difference(ranked.rank.index)]]


def _with_error(value: str, stderr: str) -> str:
    return value if not stderr or value == DASH else f"{value} ± {stderr}"


def _explanation(ranked: Ranking | None, results: Results) -> list[str]:
    advice = [] if "unlabelled_rows" in results.models else [_ADVICE]
    if not ranked:
        return ["The models are not ranked, since none of these measures has a record of ranking well.", *advice]
    record = "It has no record on the development zoos."
    if ranked.record:
        tau, regret, zoos = ranked.record
        record = (
            f"On {zoos} development zoos, its order had τ {number(tau, 2)} with the test error, and its first model "
            f"was {number(regret)} above the best test error on average."
        )
    lines = [
        f"Ranked by {ranked.measure}. {record}",
        "± is a standard error. Models that it cannot tell apart share a rank.",
    ]
    if ranked.predicted is not None:
        return [*lines, "The predicted error misses the mistakes that all the models share, so it is usually too low."]
    return [*lines, "That order is worth little: no measure of the training set alone is reliable.", *advice]
