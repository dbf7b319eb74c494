"""Predictions and labels as class numbers."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...zoo.support.cells import as_typed_plainly, is_missing
from ...zoo.support.errors import InputError
from ...zoo.support.names import listing

MAX_MODELS = 1000
MAX_PREDICTIONS = 10**7
_PROBABILITY = re.compile(r"-?(0[.,]\d+|\d+[.,]\d{3,}|[\d.,]+e-\d+)")


def class_name(label: Any) -> str:
    """The same for 1, 1.0 and "1", and for "Cat" and "cat"; empty if there is no label."""
    if label is None or pd.isna(label) is True:
        return ""
    text = as_typed_plainly(str(label).strip())
    # Among words, these two are classes like any other.
    if is_missing(text) and text not in ("none", "-"):
        return ""
    return text.removesuffix(".0") if text.removesuffix(".0").lstrip("-").isdigit() else text


def is_probability(text: str) -> bool:
    return bool(_PROBABILITY.fullmatch(text))


def _predicted(name: str, outputs: Any) -> np.ndarray:
    outputs = np.asarray(outputs.detach().cpu() if hasattr(outputs, "detach") else outputs)
    if outputs.ndim == 2 and outputs.shape[1] == 1:
        outputs = outputs[:, 0]
    if outputs.ndim == 2 and outputs.dtype.kind in "fiub":
        if (broken := np.isnan(outputs).any(1)).any():
            raise InputError(f"{name} has no prediction for row {broken.argmax()}")
        return outputs.argmax(1)
    if outputs.ndim != 1:
        raise InputError(f"{name} has the shape {outputs.shape}, but must give a class or probabilities for each row")
    return outputs


class Classes:
    """
    Attributes:
        predicted: (rows, models) of class numbers.
    """

    def __init__(self, predictions: Mapping[str, Any]) -> None:
        columns = {name: _predicted(name, outputs) for name, outputs in predictions.items()}
        lengths = {len(column): name for name, column in columns.items()}
        if len(lengths) > 1:
            counts = ", ".join(f"{name} has {length:,}" for length, name in lengths.items())
            raise InputError(f"the models must predict the same rows, but {counts}")
        if not (rows := next(iter(lengths), 0)):
            raise InputError("there are no predictions")
        if len(columns) > MAX_MODELS or rows * len(columns) > MAX_PREDICTIONS:
            raise InputError(f"the limits are {MAX_MODELS:,} models, and {MAX_PREDICTIONS:,} predictions in all")
        spelt = {name: _spelt(name, column) for name, column in columns.items()}
        self._names = pd.Index(sorted({own for _, names in spelt.values() for own in names}))
        self.predicted = np.column_stack([self._names.get_indexer(names)[places] for places, names in spelt.values()])
        are_numbers = {all(map(str.isdigit, names)): name for name, (_, names) in spelt.items()}
        if len(are_numbers) > 1 and not {*spelt[are_numbers[True]][1]} & {*spelt[are_numbers[False]][1]}:
            raise InputError(f"{are_numbers[True]} numbers its classes, but {are_numbers[False]} names them")

    @property
    def names(self) -> list[str]:
        return list(self._names)

    def numbers_of(self, labels: Iterable[Any]) -> np.ndarray:
        """−1 for a class that no model predicts."""
        return self._names.get_indexer([class_name(label) for label in labels])


def _spelt(model: str, column: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the distinct classes, and their names."""
    places, distinct = pd.factorize(column, use_na_sentinel=False)
    names = [class_name(label) for label in distinct]
    if "" in names:
        raise InputError(f"{model} has no prediction for row {(places == names.index('')).argmax()}")
    if sum(map(is_probability, names)) > len(names) / 2:
        raise InputError(
            f"{model} gives numbers such as {listing(names, 3)}, which are no classes. "
            "Give its class for each row, or a probability for every class"
        )
    return places, names
