"""The files of `bench pick`: the models' predictions, and the table in which a person fills in labels."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...zoo.support.cells import numbers
from ...zoo.support.delimited import read_table, to_csv, unescaped, with_rows_added
from ...zoo.support.errors import InputError, describe
from ...zoo.support.files import write_atomically
from ...zoo.support.fingerprints import digest
from ...zoo.support.names import named, spelled_as
from ..result_files import Results, intact_results
from .classes import as_written, is_probability
from .picker import Picker

_IDS = ("input", "id", "index", "row")
_TRUTH = re.compile(r"((true|gold|actual|ground)[ _]?)?(labels?|class|truth|target|y)|y_true|oracle", re.IGNORECASE)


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
        path = _latest_predictions(path, results)
    if path.is_dir():
        found, labels_file = _arrays_in(path), path / "to_label.csv"
        descriptions, notes = pd.DataFrame(), []
    else:
        table, labels_file = read_table(path), path.with_name(f"{path.stem}_to_label.csv")
        descriptions, notes = table[_descriptions_in(table)].map(unescaped), list(table.attrs["notes"])
        models = table.drop(columns=descriptions.columns)
        found = {
            str(name): own.map({cell: unescaped(cell) for cell in own.unique()}).to_numpy()
            for name, own in models.items()
        }
    notes += [f"'{name}' is taken to describe the rows." for name in descriptions if name.casefold() not in _IDS]
    notes += [f"'{name}' is taken to hold labels, and is left out." for name in found if _TRUTH.fullmatch(name)]
    found = {name: classes for name, classes in found.items() if not _TRUTH.fullmatch(name)}
    if len(found) < 2:
        raise InputError(f"{path} must hold the classes that two or more models predict, in a column or file each")
    return Predictions(found, descriptions, labels_file, notes)


def _latest_predictions(folder: Path, results: Results) -> Path:
    """Those on the unlabelled rows of the last run that had any."""
    rows = results.models.get("unlabelled_rows", pd.Series()).dropna()
    files = (
        [predictions_file(folder, rows.iloc[0])] if len(rows) else folder.glob(predictions_file(folder, "?" * 8).name)
    )
    if not (files := [path for path in files if path.is_file()]):
        raise InputError(
            f"{results.name} holds no predictions. Measure two or more checkpoints with --unlabelled, "
            "and with --quick or the measure committee_disagreement"
        )
    return max(files, key=lambda path: path.stat().st_mtime)


def _arrays_in(folder: Path) -> dict[str, np.ndarray]:
    arrays = {}
    for path in sorted(folder.glob("[!.]*.npy")):
        try:
            arrays[path.stem] = np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError) as error:
            raise InputError(f"{path} is not an array of numbers or of text: {describe(error)}") from error
    return arrays


def _descriptions_in(table: pd.DataFrame) -> list[str]:
    """The columns of ids, and those whose cells hardly repeat and are seldom what another column has in that row."""
    found = []
    for name, column in table.items():
        hardly_repeats = column.nunique() > len(column) / 2 and not is_probability(column.iloc[0])
        if str(name).casefold() in _IDS or (
            hardly_repeats and table.drop(columns=name).eq(column, axis=0).any(axis=1).mean() < 0.1
        ):
            found.append(str(name))
    return found


class LabelSheet:
    """A CSV file with the columns `row`, `label` and `weight`. It holds all that the picker needs to go on."""

    def __init__(self, path: Path, predictions: Predictions, picker: Picker) -> None:
        """Tell the picker what the file holds."""
        if path.suffix.lower() != ".csv":
            raise InputError(f"the labels go in a CSV file, not in {path.name}")
        self.path, self._predictions, self._picker, self._rows = path, predictions, picker, np.zeros(0, int)
        if path.exists() and len(path.read_bytes().strip().splitlines()) > 1:
            table = read_table(path, "row")
            try:
                self._tell(table)
            except InputError as error:
                raise InputError(f"{path}: {error}") from error

    @property
    def waiting(self) -> int:
        """The number of rows that have no label yet."""
        return sum(not self._picker.has_label(row) for row in np.unique(self._rows))

    def _tell(self, table: pd.DataFrame) -> None:
        mark = table.attrs["decimal_mark"]
        rows: Any = numbers(table[named("row", table, "column")], mark)
        if np.isnan(rows).any():
            raise InputError(f"line {table.index[np.isnan(rows).argmax()]} does not say which row it is about")
        self._picker.tell(rows, table[named("label", table, "column")].map(unescaped))
        self._rows = rows.astype(int)
        for name, known in self._described(self._rows).items():
            for row, theirs, ours in zip(self._rows, table.get(name, ()), known, strict=False):
                if theirs and as_written(unescaped(theirs)).casefold() != as_written(ours).casefold():
                    raise InputError(
                        f"the {name} of row {row} is '{theirs}' here, but '{ours}' by the predictions. "
                        f"If their rows are still the same and in the same order, empty the column '{name}'"
                    )
        weights: Any = numbers(table[name], mark) if (name := spelled_as("weight", table)) else rows * np.nan
        if (weights <= 0).any() or np.isinf(weights).any():
            raise InputError("a weight must be a positive number, as it was written, or else empty")
        self._picker.weights |= {int(row): weight for row, weight in zip(rows, weights, strict=True) if weight > 0}

    def _described(self, rows: np.ndarray) -> dict[str, list[str]]:
        """Rows that nothing describes get a checksum of their predictions, which shows if they are sorted later."""
        by_model, descriptions = self._predictions.by_model, self._predictions.descriptions
        if descriptions.columns.empty:
            sums = [digest([np.asarray(by_model[name][row]).tolist() for name in sorted(by_model)]) for row in rows]
            return {"checksum": [f"x{text[:6]}" for text in sums]}
        return {_not_our_own(str(name)): column.iloc[rows].tolist() for name, column in descriptions.items()}

    def add(self, rows: np.ndarray) -> None:
        # With four digits, 1.234 could be read as a number with a thousands point.
        weights = [float(f"{self._picker.weights[row]:.3g}") for row in rows]
        new = pd.DataFrame({"row": rows, **self._described(rows), "label": "", "weight": weights})
        write_atomically(
            self.path, with_rows_added(self.path, new, "row") if len(self._rows) else to_csv(new).encode("utf-8-sig")
        )
        self._rows = np.r_[self._rows, rows]


def _not_our_own(name: str) -> str:
    return f"{name} in the predictions" if name.casefold() in ("row", "label", "weight", "checksum") else name
