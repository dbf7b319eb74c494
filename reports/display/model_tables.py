"""The table of a set's models, which ranks checkpoints."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ...zoo.support.names import counted
from ..picking.without_labels import MEASURE, Ranking, ranking
from ..result_files import Results
from ..scores.health import FITS_BELOW
from ..scores.zoo_scoring import overlap_remark
from .labels import DASH, label, number, significant
from .table_parts import Cell, Table

_HEADLINE = ("region_count", "margin", "pacbayes_flatness", "cdnv")


def models_table(results: Results, measures: Sequence[str] | None = None, columns: int = 2) -> Table:
    """A row a model, best first as far as that is known. People see the values of a few measures."""
    entries = {name: results.manifest["measures"][name] for name in measures or results.manifest["measures"]}
    ranked, is_tested = ranking(results), bool(results.manifest["test_size"])
    others = [name for name in results.manifest["measures"] if name not in entries and name != "train_error"]
    data = results.table.drop(columns=["seed", *others]).copy().assign(rank=ranked.rank)
    if ranked.disagreement is not None:
        data["disagreement"] = ranked.disagreement
    if is_tested:
        data = data.assign(rank=data["test_error"].rank(method="min").astype("Int64")).sort_values(
            "rank", kind="stable"
        )
    else:
        order = [*ranked.rank.index, *data.index.difference(ranked.rank.index)]
        data = data.loc[order].drop(columns=["test_error", "gap"])
    valued = [name for name in entries if name not in ("train_error", MEASURE) and data[name].notna().any()]
    shown = _measures_to_show(valued, entries, columns)
    texts = {"#": ["" if pd.isna(rank) else str(rank) for rank in data["rank"]], "model": list(data["model"])}
    plain = ("train_error", "test_error", "disagreement")
    texts |= {name: list(map(number, data[name])) for name in plain if name in data}
    texts |= {label(name, entries[name]["direction"]): _value_texts(results, data, name) for name in shown}
    header, rows = list(texts), [list(map(Cell, row)) for row in zip(*texts.values(), strict=True)]
    explanation = ["Ranked by the test error."] if is_tested else _explanation(ranked, results)
    below = [*overlap_remark(results.manifest), *explanation]
    if len(valued) > len(shown):
        below.append(f"{counted(len(valued) - len(shown), 'more measure')} in the CSV and JSON formats.")
    return Table(results.name, header, rows, data, below=below)


def _measures_to_show(valued: list[str], entries: dict[str, Any], most: int) -> list[str]:
    """The user's own, and then a few more."""
    own = [name for name in valued if entries[name]["family"] == "plugins"]
    preferred = list(dict.fromkeys(own + [name for name in _HEADLINE if name in valued] + valued))
    return preferred if len(valued) <= most + 2 else preferred[: max(most, len(own))]


def _value_texts(results: Results, data: pd.DataFrame, measure: str) -> list[str]:
    stderrs = results.details[results.details["measure"] == measure].set_index("model")["stderr"]
    pairs = zip(data[measure], data["model"].map(stderrs), strict=True)
    return [_with_error(significant(value), f"{stderr:.2g}" if stderr > 0 else "") for value, stderr in pairs]


def _with_error(value: str, stderr: str) -> str:
    return value if not stderr or value == DASH else f"{value} ± {stderr}"


def _explanation(ranked: Ranking, results: Results) -> list[str]:
    if len(ranked.rank) < 2:
        return []
    lines = []
    if underfit := int(ranked.underfits.sum()):
        lines.append(f"Last, for a training error over {FITS_BELOW} above the lowest: {counted(underfit, 'model')}.")
    if "unlabelled_rows" not in results.models:
        return [*lines, "No winner is named, since the training set cannot tell. Give --unlabelled, or --test-data."]
    if not (record := ranked.record):
        return [*lines, f"No winner is named: that takes {MEASURE} among three or more models that fit."]
    verdict = "Ranked by disagreement." if record.is_good else "No winner is named, since disagreement can mislead."
    return [
        *lines,
        f"{verdict} In sets of {record.models} from {record.pools} published pools of models, its order had "
        f"τ {number(record.tau, 2)} with the test error, and {number(record.worst_tau, 2)} on the worst pool. "
        f"Its first model was {number(record.regret)} above the best, and a blind pick {number(record.blind_regret)}.",
    ]
