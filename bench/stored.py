"""Work with what a run has stored: open a trained model, or drop a column from the tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..reports import Results
from ..reports.result_files import FORMAT, intact_results, result_folders
from ..reports.scores.measure_info import MeasureInfo, matching
from ..zoo.support.errors import InputError
from ..zoo.support.names import unknown
from .messages import say
from .store.export import export
from .store.folders import Folder
from .store.store import COLUMN, Store
from .store.upgrade import adopt_earlier_models, models_in, recover, upgrade_store

if TYPE_CHECKING:
    from .store.cards import StoredModel


def load_model(model: str, out: Path | str = "runs", folder: Path | str | None = None) -> "StoredModel":
    """A zoo's trained model with its training rows.

    Args:
        model: its id, from the column `model` of the zoo's results.csv.
        out: the folder of results and of the store.
        folder: for an architecture of your own, the folder of the zoo's file. Without it, no code is run.
    """
    from .store.cards import open_card

    store, home = Store(out), None if folder is None else Path(folder)
    try:
        return open_card(store, model, home)
    except InputError:
        if store.first_format == FORMAT:
            raise
    _upgrade_in_memory(store, model, home)
    return open_card(store, model, home)


def _upgrade_in_memory(store: Store, model: str, folder: Path | None) -> None:
    """An earlier format may lack the model's card, which its zoo can give."""
    from ..zoo.spec import parse_zoo
    from ..zoo.zoo import Zoo

    upgrade_store(store)
    for results in filter(None, map(intact_results, result_folders(store.out))):
        if results.manifest["kind"] == "zoo" and model in results.table["model"].tolist():
            if folder is None and ".py:" in repr(results.manifest["spec"]):
                raise InputError(f"{results.name} runs code of its own. Pass the folder of its zoo file as `folder`")
            adopt_earlier_models(store, Zoo(parse_zoo(results.manifest["spec"], folder or Path())))


def drop_columns(
    columns: Sequence[str], out: Path | str = "runs", zoos: list[str] | None = None
) -> dict[str, list[str]]:
    """Take columns out of the result files. Their values stay stored, so running them again computes nothing.

    Args:
        columns: names as the tables show them, families or patterns.

    Returns:
        The names that were dropped from each zoo.
    """
    store, dropped = Store(out), {}
    found = {folder.name: results for folder in result_folders(out, zoos) if (results := intact_results(folder))}
    known = dict.fromkeys(name for results in found.values() for name in results.manifest["measures"])
    for pattern in columns:
        if not any(_columns_meant([pattern], results) for results in found.values()):
            raise unknown("column", pattern, known)
    with store.locked(say):
        upgrade_store(store)
        for zoo, results in found.items():
            if names := _columns_meant(columns, results):
                about = {name: value for name, value in results.manifest.items() if name != "measures"}
                stored = store.folders.get(zoo) or Folder(zoo, zoo, None, about, models_in(results))
                recover(store, stored, stored.models)
                stored.drop([COLUMN.validate_python(results.manifest["measures"][name]) for name in names])
                export(store, stored, say)
                dropped[zoo] = names
    return dropped


def _columns_meant(patterns: Sequence[str], results: Results) -> list[str]:
    """The latest run of a measure has its plain name in the files, but tables show its settings after it."""
    patterns, meant = [pattern.replace(" [", "[") for pattern in patterns], []
    for name, column in results.manifest["measures"].items():
        spellings = [name, f"{name}[{column['settings']}]"] if column.get("settings") and "[" not in name else [name]
        if matching(patterns, dict.fromkeys(spellings, MeasureInfo(family=column["family"])), with_variants=False):
            meant.append(name)
    return meant
