"""Make scorecards from the result files of zoos."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...zoo.support.cells import level_text, levels
from ...zoo.support.errors import InputError
from ...zoo.support.names import named, spelled_as, unknown
from ...zoo.support.reasons import Reason
from ..result_files import Results, mistakes_in, read_results, result_folders
from .health import FITS_BELOW, Health, reliability, test_stderr
from .measure_info import NOT_RUN, MeasureInfo, matching
from .protocol import Protocol, keep_models, on_common_models
from .scorecard import Scorecard
from .versions import aligned

_QUANTITIES = ("gap", "test_error", "loss_gap")
_TRAINING_ERRORS_TO_ADD: dict[tuple[str | None, str], int] = {("gap", "test_error"): 1, ("test_error", "gap"): -1}
"""To turn what a measure estimates into the target."""
_SAME_DATA = {"digits": "optdigits"}
"""scikit-learn's digits are a part of that table."""
_PER_EXAMPLE = {
    "norm": lambda value, m: value / np.sqrt(m),
    "square": lambda value, m: value / m,
    "log_norm": lambda value, m: value - np.log(m) / 2,
    "log_square": lambda value, m: value - np.log(m),
}


def score_zoos(
    out: Path | str = "runs",
    zoos: list[str] | None = None,
    measures: Iterable[str] | None = None,
    protocol: Protocol | None = None,
) -> list[Scorecard]:
    """Score stored results. `measures` holds names, families or patterns."""
    results = [read_results(folder) for folder in result_folders(out, zoos)]
    if not (scorable := [one for one in results if one.manifest["test_size"]]):
        raise InputError(f"{results[0].name} was measured without test data, so it has no gaps to score against")
    return scorecards(scorable, measures, protocol, all_join=bool(zoos))


def scorecards(
    results: list[Results],
    measures: Iterable[str] | None = None,
    protocol: Protocol | None = None,
    *,
    all_join: bool = False,
    with_per_example: bool = False,
) -> list[Scorecard]:
    """Sets of checkpoints stay off a leaderboard of zoos, unless `all_join`.

    `with_per_example`, each of the `measures` also stands for its form `NAME/m`.
    """
    if not results:
        return []
    protocol = protocol or Protocol()
    protocol = replace(
        protocol, target=_target_meant(protocol.target, results), group_by=_axis_meant(protocol, results)
    )
    with_target = [one for one in results if protocol.target in _targets_of(one)]
    cards = []
    for one, holder in zip(with_target, _holders(with_target), strict=True):
        for card in _parts_of(one, protocol):
            remarks = (*card.remarks, f"Its models are all in {holder} too, so they count there alone.")
            if holder:
                cards.append(replace(card, joins_leaderboard=False, remarks=remarks))
            else:
                cards.append(replace(card, joins_leaderboard=True) if all_join else card)
    cards = aligned(cards)
    if measures is not None:
        known = {name: info for card in cards for name, info in card.measures.items()}
        wanted = [pattern if matching([pattern], known) else named(pattern, known, "measure") for pattern in measures]
        wanted += [f"{pattern}/m" for pattern in wanted if with_per_example]
        cards = [_with_measures(card, matching(wanted, card.measures)) for card in cards]
    return [on_common_models(card) if protocol.common else card for card in cards]


def _holders(results: list[Results]) -> list[str | None]:
    """For each zoo, another that has all its models, as after its file was renamed. The fuller of two twins counts."""
    ids = [
        set(one.models["id" if "id" in one.models else "weights"]) if "weights" in one.models else set()
        for one in results
    ]
    sizes = [(len(ids[place]), len(one.manifest["measures"]), -place) for place, one in enumerate(results)]
    fullest_first = sorted(range(len(results)), key=sizes.__getitem__, reverse=True)
    return [
        next(
            (results[other].name for other in fullest_first if sizes[other] > size and own and own <= ids[other]), None
        )
        for own, size in zip(ids, sizes, strict=True)
    ]


def _with_measures(card: Scorecard, names: list[str]) -> Scorecard:
    return replace(card, values=card.values[names], measures={name: card.measures[name] for name in names})


def _targets_of(results: Results) -> list[str]:
    endings = [name.removeprefix("gap") for name in results.table if name == "gap" or name.startswith("gap.")]
    return [quantity + ending for ending in endings for quantity in _QUANTITIES]


def _target_meant(target: str, results: list[Results]) -> str:
    """The name of a test set alone means the gap on it."""
    known = list(dict.fromkeys(name for one in results for name in _targets_of(one)))
    return spelled_as(f"gap.{target}", known) or named(target, known, "target")


def _axis_meant(protocol: Protocol, results: list[Results]) -> str | None:
    if protocol.group_by is None:
        return None
    axes = list(dict.fromkeys(axis for one in results for axis in one.manifest["axes"]))
    if (axis := spelled_as(protocol.group_by.removeprefix("hp."), axes)) is None:
        raise unknown("hyperparameter", protocol.group_by, axes)
    return axis


def _parts_of(results: Results, protocol: Protocol) -> list[Scorecard]:
    """A scorecard for each kind of model, and within that for each level of the axis to group by."""
    kinds = results.models["kind"]
    is_whole = protocol.pool or kinds.nunique() == 1
    parts = {"": kinds.notna()} if is_whole else {f"/{kind}": kinds == kind for kind in kinds.unique()}
    if protocol.group_by in results.manifest["axes"]:
        level_of = levels(results.table[f"hp.{protocol.group_by}"], ".")
        parts = {
            f"{suffix}/{protocol.group_by}={level_text(level)}": rows & (level_of == level)
            for suffix, rows in parts.items()
            for level in level_of[rows].unique()
        }
    return [_scorecard(results, rows, suffix, protocol) for suffix, rows in parts.items()]


def overlap_remark(manifest: dict[str, Any], ending: str = "") -> tuple[str, ...]:
    """`ending` is `.NAME` for a further test set."""
    if not (shared := manifest.get(f"overlap{ending}")):
        return ()
    return (f"{shared:,} of the {_test_size(manifest, ending):,} test rows are also training rows.",)


def _test_size(manifest: dict[str, Any], ending: str) -> int | None:
    return manifest.get("sizes", {}).get(f"test{ending}", manifest["test_size"])


def _data_set_of(manifest: dict[str, Any]) -> str:
    data = manifest.get("spec", {}).get("data", manifest["zoo"])
    name = data if isinstance(data, str) else data["name"]
    return _SAME_DATA.get(name, name)


def _scorecard(results: Results, rows: pd.Series, suffix: str, protocol: Protocol) -> Scorecard:
    manifest, table, models = results.manifest, results.table[rows], results.models[rows]
    quantity, dot, test_set = protocol.target.partition(".")
    ending = dot + test_set
    test_size = _test_size(manifest, ending)
    target = models[f"test_loss{ending}"] - models["train_loss"] if quantity == "loss_gap" else table[protocol.target]
    hparams = pd.DataFrame({axis: levels(table[f"hp.{axis}"], ".") for axis in manifest["axes"]}, table.index)
    # With no hyperparameter left, seeds would pass for configurations.
    if suffix and (varies := (hparams.nunique() > 1).to_numpy()).any():
        hparams = hparams.loc[:, varies]
    values, stderrs, infos = _measures(results, table, models, quantity)
    title = f"{results.name}{suffix} v{manifest['version']}"
    if manifest["description"]:
        title += f": {manifest['description']}"
    card = Scorecard(
        name=results.name + suffix,
        values=values,
        stderrs=stderrs,
        target=target.astype(float).rename(protocol.target),
        hparams=hparams,
        measures=infos,
        test_size=None if quantity == "loss_gap" else test_size,
        test_error=table[f"test_error{ending}"],
        labels=table["model"],
        validation=_validation(manifest, table, models, quantity),
        average_seeds=protocol.average_seeds,
        log=protocol.log,
        kind=" and ".join(models["kind"].unique()),
        data_set=_data_set_of(manifest),
        title=title,
        joins_leaderboard=manifest["kind"] == "zoo",
        remarks=overlap_remark(manifest, ending),
    )
    for status, why in (("diverged", "that diverged"), ("error", "that failed")):
        card = keep_models(card, models["status"][card.target.index] != status, why)
    is_network = models["kind"] == "networks"
    fits = ~is_network | (table["train_error"] <= FITS_BELOW + 1e-12)
    healthy = keep_models(card, fits[card.target.index], "with over 1% training error")
    if len(healthy.target) < min(3, len(card.target)) and not protocol.all_models:
        healthy = replace(card, remarks=(*card.remarks, "Too few models fit their training set, so all are scored."))
    gaps, errors = table[f"gap{ending}"][healthy.target.index], table[f"test_error{ending}"].to_numpy(float)
    health = Health(
        models=len(table),
        failure=str(models.get("reason", models["status"]).iloc[0]) if (models["status"] == "error").all() else "",
        fitting=int((fits & is_network).sum()) if is_network.all() else None,
        lowest_gap=float(gaps.min()),
        highest_gap=float(gaps.max()),
        test_stderr=float(pd.Series(test_stderr(errors, test_size or np.nan)).mean()),
        reliability=reliability(gaps.to_numpy(float), healthy.configuration),
    )
    card = replace(card if protocol.all_models else healthy, health=health)
    return keep_models(card, np.isfinite(card.target.to_numpy(float)), f"without a finite {protocol.target}")


def _validation(
    manifest: dict[str, Any], table: pd.DataFrame, models: pd.DataFrame, quantity: str
) -> pd.DataFrame | None:
    """Each model's mistakes on the validation rows, less its training error if a gap is to be predicted."""
    size = manifest.get("sizes", {}).get("validation")
    if not size or "validation_mistakes" not in models or quantity == "loss_gap":
        return None
    texts = models["validation_mistakes"].fillna("")
    if (texts[models["status"] == "ok"] == "").any():
        return None
    mistakes = np.array([mistakes_in(text, size) if text else np.ones(size) for text in texts], float)
    return pd.DataFrame(
        mistakes if quantity == "test_error" else mistakes - table[["train_error"]].to_numpy(), table.index
    )


def _measures(
    results: Results, table: pd.DataFrame, models: pd.DataFrame, quantity: str
) -> tuple[pd.DataFrame, pd.DataFrame | None, dict[str, MeasureInfo]]:
    """The values, their standard errors and their descriptions, with each capacity measure also per example."""
    details = results.details[results.details["model"].isin(table["model"])]
    valued = details[details["status"] == "ok"]
    seconds = valued.groupby("measure")["seconds"].median().to_dict()
    absent = details[details["status"] != "ok"].drop_duplicates("measure")
    reasons = {row.measure: Reason.from_status(row.status, row.reason) for row in absent.itertuples()}
    names = list(results.manifest["measures"])
    errors = valued.pivot(index="model", columns="measure", values="stderr").reindex(table["model"])
    numbers = zip(
        table[names].to_numpy(float).T, errors.reindex(columns=names, fill_value=0).to_numpy(float).T, strict=True
    )
    train_error, size = table["train_error"].to_numpy(float), models["train_size"].to_numpy(float)
    values, stderrs, infos = {}, {}, {}
    for (name, column), (value, stderr) in zip(results.manifest["measures"].items(), numbers, strict=True):
        info = MeasureInfo.of_column(column)
        if sign := _TRAINING_ERRORS_TO_ADD.get((info.estimates, quantity)):
            value = (value + sign * train_error).round(12)  # so that equal shares stay tied
        values[name], stderrs[name] = value, stderr
        infos[name] = replace(info, seconds=seconds.get(name, np.nan), missing=reasons.get(name, NOT_RUN))
        if column["per_example"] and not np.isnan(value).all():
            scale = _PER_EXAMPLE[column["per_example"]]
            values[f"{name}/m"] = scale(value, size)
            stderrs[f"{name}/m"] = scale(value + stderr, size) - values[f"{name}/m"]
            infos[f"{name}/m"] = replace(infos[name], summary=f"{name}, per training example.", derived=True)
    return pd.DataFrame(values, table.index), pd.DataFrame(stderrs, table.index, dtype=float), infos
