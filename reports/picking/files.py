"""The files of `bench pick`: the models' predictions, and the table in which a person fills in labels."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...zoo.support.cells import numbers
from ...zoo.support.delimited import read_table, to_csv
from ...zoo.support.errors import InputError, describe
from ...zoo.support.files import write_atomically
from ...zoo.support.names import named, spelled_as
from ..result_files import intact_results
from .classes import class_name, is_probability
from .picker import Picker

_DESCRIPTIONS = ("input", "id", "index", "row", "file", "filename", "path", "image", "text", "sentence")
_TRUTHS = ("label", "labels", "y", "target", "truth", "oracle")


class Predictions(NamedTuple):
    """
    Attributes:
        descriptions: the columns that tell a person what each row is, such as the name of its file.
        labels_file: where the labels go, unless the user names a file.
    """

    by_model: dict[str, Any]
    descriptions: pd.DataFrame
    labels_file: Path
    notes: list[str]


def predictions_file(folder: Path, rows: str) -> Path:
    """Where `bench measure` leaves them. It is named by the unlabelled `rows`, so labels never pass to other rows."""
    return folder / f"predictions-{rows[:8]}.csv"


def read_predictions(path: Path) -> Predictions:
    """From a table with a column a model, a folder with an npy file a model, or the results of `bench measure`."""
    if path.is_dir() and (results := intact_results(path)):
        rows = results.models.get("unlabelled_rows", pd.Series()).dropna()
        if rows.empty or not (path := predictions_file(path, rows.iloc[0])).is_file():
            raise InputError(f"{results.name} holds no predictions. Run `bench measure` with --unlabelled")
    if path.is_dir():
        found, labels_file = _arrays_in(path), path / "to_label.csv"
        descriptions, notes = pd.DataFrame(), []
    else:
        table, labels_file = read_table(path), path.with_name(f"{path.stem}_to_label.csv")
        descriptions, notes = table[[name for name in table if _describes(table[name])]], table.attrs["notes"]
        found = {name: table[name].to_numpy() for name in table if name not in descriptions}
    truths = [name for name in found if name.casefold() in _TRUTHS]
    notes = [
        *notes,
        *(f"'{name}' is not taken for a model, since its name says that it holds labels." for name in truths),
    ]
    if len(found) - len(truths) < 2:
        raise InputError(f"{path} must hold the classes that two or more models predict, in a column or file each")
    return Predictions({name: found[name] for name in found if name not in truths}, descriptions, labels_file, notes)


def _arrays_in(folder: Path) -> dict[str, np.ndarray]:
    arrays = {}
    for path in sorted(folder.glob("[!.]*.npy")):
        try:
            arrays[path.stem] = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path} is not an array of numbers or of text: {describe(error)}") from error
    return arrays


def _describes(column: pd.Series) -> bool:
    is_a_name = len(column) > 20 and column.is_unique and not is_probability(column.iloc[0])
    return str(column.name).casefold() in _DESCRIPTIONS or is_a_name


class LabelSheet:
    """A CSV file with the columns `row`, `label` and `weight`. It holds all that the picker needs to go on."""

    def __init__(self, path: Path, descriptions: pd.DataFrame) -> None:
        self.path, self._descriptions = path, descriptions.rename(columns=_not_our_own)
        self._table = read_table(path, "row") if path.exists() else pd.DataFrame({"row": [], "label": []})
        self._table = self._table.rename(
            columns={named(name, self._table, "column"): name for name in ("row", "label")}
        )
        self._table = self._table.rename(columns={spelled_as("weight", self._table): "weight"})
        # The file is written again, which would lose what the reader passes over.
        if notes := self._table.attrs.get("notes"):
            raise InputError(f"{path}: {notes[0]} Keep to a header and one line for each row")

    @property
    def waiting(self) -> int:
        """The number of rows that have no label yet."""
        return int((self._table["label"].map(class_name) == "").groupby(self._table["row"]).all().sum())

    def tell(self, picker: Picker) -> None:
        table, mark = self._table, self._table.attrs.get("decimal_mark")
        try:
            rows: Any = numbers(table["row"], mark)
            picker.tell(rows, table["label"])
            weights: Any = numbers(table["weight"], mark) if "weight" in table else np.full(len(rows), np.nan)
            if (weights <= 0).any() or np.isinf(weights).any():
                raise InputError("a weight must be a positive number, as it was written, or else empty")
            self._check_descriptions(rows.astype(int))
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from error
        picker.weights |= {int(row): weight for row, weight in zip(rows, weights, strict=True) if weight > 0}
        self._table = table.assign(row=rows.astype(int), weight=weights)

    def _check_descriptions(self, rows: np.ndarray) -> None:
        for name in self._descriptions.columns.intersection(self._table.columns):
            for row, shown, known in zip(rows, self._table[name], self._descriptions[name].iloc[rows], strict=True):
                if shown and class_name(shown).lstrip("'0") != class_name(known).lstrip("'0"):
                    raise InputError(f"row {row} is '{shown}' here, but '{known}' in the predictions")

    def add(self, rows: np.ndarray, picker: Picker) -> None:
        new = pd.DataFrame({"row": rows, **{name: own.to_numpy()[rows] for name, own in self._descriptions.items()}})
        new = new.assign(label="", weight=[float(f"{picker.weights[row]:.4g}") for row in rows])
        self._table = pd.concat([self._table, new], ignore_index=True) if len(self._table) else new
        write_atomically(self.path, to_csv(self._table).encode("utf-8-sig"))


def _not_our_own(name: str) -> str:
    return f"{name} in the predictions" if name.casefold() in ("row", "label", "weight") else name
