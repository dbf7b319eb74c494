"""Bring an older or partial output folder up to date. The rest of `bench` knows one format.

Each step may be cut short and run again, and works in memory on a store that is not locked.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import pandas as pd

from ...reports import Results
from ...reports.older_results import column_of_format_1, column_of_format_2
from ...reports.result_files import EARLIER, FORMAT, intact_results
from ...zoo.support.reads import agree
from .folders import Folder, ModelInfo, part_column
from .records import Alias, Errors, Record, Value
from .store import COLUMN, FOLDER, RECORD, Store, content_hash

if TYPE_CHECKING:
    from ...zoo.zoo import Zoo

_UNKNOWN_ROWS = {"train": "format 1 train", "test": "format 1 test"}
"""Format 1 did not say on which rows an error was counted."""


def upgrade_store(store: Store) -> None:
    """Rewrite the records, and then the folders' descriptions, which say what the records' old keys stand for."""
    if store.format < FORMAT:
        documents = [one for path in store.root.glob("sets/*.json") if (one := store.read_document(path))]
        documents = [document for document in documents if "entries" in document]
        successors: dict[str, dict[str, dict[str, str]]] = {}
        for column in (column for document in documents for column in document["columns"]):
            successors.setdefault(column["key"], {})[column_of_format_2(column)["key"]] = column.get("reads", {})
        for model in (unquote(path.stem) for path in store.root.glob("records/*.jsonl")):
            records = [record for line in store.lines(model) for record in _records_in(json.loads(line))]
            records = [record for record in records if not _lacks_predictions(record, model)]
            store.replace_history(model, [new for old in records for new in _with_new_keys(old, successors)])
        for document in documents:
            store.save(_folder_of_format_2(document))
    store.mark_as_current()


def _records_in(line: dict[str, Any]) -> Iterator[Record]:
    """No line of format 1 said of what kind it was, and the one about a model's training held its errors too."""
    if "kind" in line:
        yield RECORD.validate_python({"status": "ok"} | line)
    elif "key" in line:
        yield RECORD.validate_python(line | {"kind": "value", "format": 1})
    else:
        yield RECORD.validate_python(line | {"kind": "model", "status": "error" if line["status"] == "error" else "ok"})
        for part, rows in _UNKNOWN_ROWS.items():
            if f"{part}_error" in line or line["status"] == "diverged":
                numbers = {name: line.get(f"{part}_{name}") for name in ("error", "loss", "size")}
                yield RECORD.validate_python(line | numbers | {"kind": "errors", "rows": rows})


def _lacks_predictions(record: Record, model: str) -> bool:
    """Stored outputs were only probabilities, and a user's classifier may `predict` another class than the likeliest.

    Such a classifier has no file, so the hash of its id stands in for that of its weights.
    """
    return isinstance(record, Errors) and bool(record.outputs) and record.weights == content_hash(model.encode())


def _with_new_keys(record: Record, successors: dict[str, dict[str, dict[str, str]]]) -> list[Record]:
    """In format 2, one key could stand for several columns, which differed in the data files that they read."""
    if not isinstance(record, Value):
        return [record]
    keys = [key for key, reads in successors.get(record.key, {}).items() if agree(record.reads or {}, reads)]
    return [replace(record, key=key) for key in keys] or [record]


def _folder_of_format_2(document: dict[str, Any]) -> Folder:
    columns = [column_of_format_2(column) for column in document["columns"]]
    pairs = zip(document["columns"], columns, strict=True)
    dropped = [new["key"] for old, new in pairs if old["key"] in document["dropped"]]
    return FOLDER.validate_python(document | {"models": document["entries"], "columns": columns, "dropped": dropped})


def adopt_earlier_models(store: Store, zoo: "Zoo") -> None:
    """Let the zoo's models keep the ids, and so the weights, that they have under an earlier format."""
    if store.first_format == FORMAT:
        return
    from ...zoo.earlier_ids import earlier_ids  # with torch, which `bench drop` can do without
    from .cards import put_card

    for group, member, candidates in earlier_ids(zoo, store.first_format):
        if store.history(member.id).trainings or store.history(member.id).alias:
            continue
        for candidate in candidates():
            alias = store.history(candidate).alias or Alias(model=candidate)
            history = store.history(alias.model)
            # Several of today's models may have had one id. It belongs to the first that claims it.
            if history.weights and alias.successor in (None, member.id):
                for part, unknown in _UNKNOWN_ROWS.items():
                    rows, errors = zoo.split_of(group).parts[part], history.errors.get((history.weights, unknown))
                    if errors and alias.model == candidate:  # that id vouches for both parts of the data
                        store.put(alias.model, replace(errors, rows=rows.identity))
                put_card(store, alias.model, zoo, group, member)
                store.put(candidate, replace(alias, successor=member.id))
                store.put(member.id, Alias(model=alias.model))
                break


def recover(store: Store, folder: Folder, models: list[ModelInfo]) -> None:
    """Take in whatever the folder's result files hold and the store does not, so that writing them loses nothing."""
    path = store.out / folder.name
    for results in filter(None, map(intact_results, (path, path / EARLIER))):
        _restore_records(store, results)
        known = {model.id for model in folder.models + folder.former}
        folder.former += {model.id: model for model in models_in(results) if model.id not in known}.values()
        shown, listed = results.manifest["measures"], {(column.name, column.key) for column in folder.columns}
        # The runs that have a suffix are the earlier ones.
        columns = [shown[name] for name in sorted(shown, key=lambda name: shown[name]["name"] == name)]
        folder.columns[:0] = [COLUMN.validate_python(one) for one in columns if (one["name"], one["key"]) not in listed]
    if store.first_format == 1:
        _list_values_of_format_1(store, folder, models)


def _list_values_of_format_1(store: Store, folder: Folder, models: list[ModelInfo]) -> None:
    """Format 1 dropped the values of earlier settings from its result files, but kept them in its records."""
    values = {value.key: value for model in models for value in store.history(model.id).values.values()}
    listed = {column.key for column in folder.columns}
    described = {column.measure: COLUMN.dump_python(column) for column in folder.columns}
    for key, value in values.items():
        if value.format == 1 and value.measure and key not in listed:
            own = {"key": key, "code": key, "options": value.options, "seed": value.seed, "budget": value.budget}
            column = column_of_format_1(value.measure, described.get(value.measure, {}) | own | {"features": None})
            folder.columns.insert(0, COLUMN.validate_python(column))


def _cells_of(results: Results) -> list[dict[str, Any]]:
    """Each model's cells of results.csv and models.csv, without the empty ones."""
    pairs = zip(results.table.to_dict("records"), results.models.to_dict("records"), strict=True)
    return [{name: cell for name, cell in (values | about).items() if not pd.isna(cell)} for values, about in pairs]


def models_in(results: Results) -> list[ModelInfo]:
    return [_model_in(cells, results.manifest) for cells in _cells_of(results)]


def _model_in(cells: dict[str, Any], manifest: dict[str, Any]) -> ModelInfo:
    # Format 1 labelled a zoo's models by their ids, and did not give those of checkpoints.
    id_in_format_1 = cells["model"] if manifest["kind"] == "zoo" else cells.get("weights") or cells["model"]
    rows = {name.replace("_rows", "", 1): cells[name] for name in manifest["row_columns"] if cells.get(name)}
    return ModelInfo(
        id=cells.get("id", id_in_format_1),
        label=cells["model"],
        seed=int(cells["seed"]) if "seed" in cells else None,
        hparams={axis: cells[f"hp.{axis}"] for axis in manifest["axes"]},
        kind=cells["kind"],
        rows=rows if "id" in cells else _UNKNOWN_ROWS,
    )


def _restore_records(store: Store, results: Results) -> None:
    usable = {}
    for cells in _cells_of(results):
        if cells["status"] != "error" and cells.get("weights"):
            _restore_model(store, model := _model_in(cells, results.manifest), cells)
            usable[model.label] = model, cells
    columns = {name: COLUMN.validate_python(column) for name, column in results.manifest["measures"].items()}
    for label, name, stderr, status, reason, seconds in results.details.to_numpy().tolist():
        model, cells = usable.get(label, (None, {}))
        is_sound = model and cells["status"] == "ok" and status != "error"
        if model and is_sound and not store.value(model, column := columns[name], cells["weights"]):
            outcome = {"value": cells.get(name, float("nan")), "stderr": stderr, "status": status, "reason": reason}
            given = column.given.get(model.id, "")
            store.put(
                model.id, Value(weights=cells["weights"], key=column.key, given=given, seconds=seconds, **outcome)
            )


def _restore_model(store: Store, model: ModelInfo, cells: dict[str, Any]) -> None:
    weights = cells["weights"]
    if not any(training.weights == weights for training in store.history(model.id).trainings):
        about = {name: cells.get(name) for name in ("weights", "steps", "seconds", "device")}
        store.put(model.id, RECORD.validate_python(about | {"kind": "model", "status": "ok", "restored": True}))
    for part, rows in model.rows.items():
        is_known = part_column(part, "error") in cells or cells["status"] == "diverged"
        if is_known and not store.errors(model, part, weights):
            known = {name: cells.get(part_column(part, name)) for name in ("error", "loss", "mistakes", "size")}
            known |= {name: cells[name] for name in ("weights", "status", "reason")}
            store.put(model.id, RECORD.validate_python(known | {"kind": "errors", "rows": rows}))
