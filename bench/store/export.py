"""Write a folder's result files from the store."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ...reports import Results
from ...reports.result_files import EARLIER, FILE_NAMES, file_checksum, vouched_checksums
from ...zoo.support.files import remove_leftovers, write_if_changed
from .column_names import named_columns
from .folders import UNLABELLED, Column, Folder, ModelInfo, part_column
from .records import Errors, Record, Value
from .store import COLUMN, Store

_DETAILS = ["model", "measure", "stderr", "status", "reason", "seconds"]


class _Row(NamedTuple):
    """One model, with the weights that it had when it was measured."""

    model: ModelInfo
    weights: str


def export(store: Store, folder: Folder, say: Callable[[str], None]) -> Results:
    """The models that the set no longer holds go to a folder inside its own."""
    columns = [column for column in folder.columns if column.key not in folder.dropped]
    manifest, path = folder.manifest | {"zoo": Path(folder.name).name}, store.out / folder.name
    current = [_Row(model, store.history(model.id).weights) for model in folder.models]
    results = _tabulate(store, current, columns, manifest)
    files = {path / name: content for name, content in results.files().items()}
    if earlier := _earlier_rows(store, folder):
        axes = list(dict.fromkeys(axis for row in earlier for axis in row.model.hparams))
        about = {"zoo": EARLIER, "axes": axes, "description": f"Models that {manifest['zoo']} no longer holds"}
        earlier_results = _tabulate(store, earlier, columns, manifest | about, keep_empty=False)
        files |= {path / EARLIER / name: content for name, content in earlier_results.files().items()}
    _write(store, folder, files, say)
    return results


def _earlier_rows(store: Store, folder: Folder) -> list[_Row]:
    rows: dict[str, _Row] = {}
    present = {model.id for model in folder.models}
    for model in folder.models + folder.former:
        history = store.history(model.id)
        for weights in dict.fromkeys(value.weights for value in history.values.values()):
            if model.id not in present or weights != history.weights:
                label = f"{model.label} {weights[:6]}" if model.label in rows else model.label
                rows[label] = _Row(replace(model, label=label), weights)
    return list(rows.values())


def _tabulate(
    store: Store, rows: list[_Row], columns: list[Column], manifest: dict[str, Any], *, keep_empty: bool = True
) -> Results:
    stored = {id(column): [store.value(model, column, weights) for model, weights in rows] for column in columns}

    def finished(column: Column) -> set[int]:
        return {place for place, value in enumerate(stored[id(column)]) if value and value.status != "error"}

    named = {name: one for name, one in named_columns(columns, finished).items() if keep_empty or finished(one)}
    parts = list(dict.fromkeys(["train", "test", *(part for row in rows for part in row.model.rows)]))
    table, models, details = [], [], []
    for place, (model, weights) in enumerate(rows):
        trouble = store.history(model.id).trouble(weights, model.rows.values())
        errors = {part: store.errors(model, part, weights) or Errors(rows="") for part in parts if part != UNLABELLED}
        values = {name: _shown(stored[id(column)][place], trouble) for name, column in named.items()}
        details += [[model.label, name, v.stderr, v.status, v.reason, v.seconds] for name, v in values.items() if v]
        values.pop("train_error", None)  # the error on all training rows has that column
        numbers = {name: value.value if value else math.nan for name, value in values.items()}
        table.append(_settings_and_errors(model, manifest["axes"], errors) | numbers)
        models.append(_about(store, _Row(model, weights), trouble, errors, parts))
    described = {name: COLUMN.dump_python(column) for name, column in named.items()}
    return Results(
        pd.DataFrame(table).assign(seed=pd.array([row.model.seed for row in rows], "Int64")),
        pd.DataFrame(models),
        pd.DataFrame(details, columns=pd.Index(_DETAILS)),
        manifest | {"row_columns": [part_column(part, "rows") for part in parts], "measures": described},
    )


def _shown(value: Value | None, trouble: Record | None) -> Value | None:
    if not trouble or (value and value.status == "ok"):
        return value
    return Value(
        key="", status="undefined", reason=f"the model {'failed' if trouble.status == 'error' else 'diverged'}"
    )


def _settings_and_errors(model: ModelInfo, axes: list[str], errors: dict[str, Errors]) -> dict[str, Any]:
    cells: dict[str, Any] = {"model": model.label, "seed": model.seed}
    cells |= {f"hp.{axis}": model.hparams.get(axis, "") for axis in axes}
    for part, record in errors.items():
        error = cells[part_column(part, "error")] = math.nan if record.error is None else record.error
        if part.startswith("test"):
            cells[part.replace("test", "gap", 1)] = error - cells["train_error"]
    return cells


def _about(store: Store, row: _Row, trouble: Record | None, errors: dict[str, Errors], parts: list[str]) -> dict:
    """A row of models.csv."""
    model, on_train = row.model, errors["train"]
    training, outcome = store.history(model.id).training_of(row.weights), trouble or Record(status="ok")
    cells = {"model": model.label, "kind": model.kind, "status": outcome.status, "reason": outcome.reason}
    cells |= {"weights": row.weights, "train_size": on_train.size}
    cells |= {part_column(part, "loss"): record.loss for part, record in errors.items()}
    cells |= {"steps": training.steps, "seconds": training.seconds or on_train.fit_seconds}
    cells |= {"device": training.device or on_train.device, "id": model.id}
    cells |= {part_column(part, "rows"): model.rows.get(part, "") for part in parts}
    if "validation" in errors:
        cells["validation_mistakes"] = errors["validation"].mistakes
    return cells


def _write(store: Store, folder: Folder, files: dict[Path, bytes], say: Callable[[str], None]) -> None:
    places = store.out / folder.name, store.out / folder.name / EARLIER
    checksums = [file_checksum(content) for content in files.values()]
    ours = {*folder.written, *checksums, *(checksum for place in places for checksum in vouched_checksums(place))}
    on_disk = {}
    for place in places:
        remove_leftovers(place)
        for path in filter(Path.is_file, (place / name for name in FILE_NAMES)):
            if (checksum := file_checksum(path.read_bytes())) in ours:
                on_disk[path] = checksum
            else:
                say(f"{path} was changed outside gapbench, and is kept as {_set_aside(path).name}")
    # Saved first, so that a run killed between two files does not take them for the user's.
    folder.written = sorted({*on_disk.values(), *checksums})
    store.save(folder)
    for path, content in files.items():
        write_if_changed(path, content)
    for path in on_disk.keys() - files.keys():  # the earlier models are all back in the set
        path.unlink()


def _set_aside(path: Path) -> Path:
    names = (f"{path.stem}.edited{f'-{number}' if number > 1 else ''}{path.suffix}" for number in count(1))
    return path.rename(next(free for name in names if not (free := path.with_name(name)).exists()))
