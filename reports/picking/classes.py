"""Predictions and labels as class numbers."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...zoo.support.cells import as_typed_plainly, is_missing
from ...zoo.support.errors import InputError
from ...zoo.support.names import listing

MAX_MODELS = 1000
MAX_PREDICTIONS = 10**7
_COMMON_SHARE = 0.05
_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,100})([.,]0+)?")
_PROBABILITY = re.compile(r"-?(0[.,]\d+|\d+[.,]\d{3,}|[\d.,]+e-\d+)")


def as_written(label: Any) -> str:
    """The same for 1, 1.0, "1" and "01", which spreadsheets turn into each other; empty for None and NaN."""
    text = "" if label is None or pd.isna(label) is True else str(label).strip()
    return str(int(found[1])) if (found := _WHOLE_NUMBER.fullmatch(text)) else text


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
        names: of those classes.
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
        # Letter case tells classes apart only if some model predicts both `a` and `A`.
        self._is_exact = any(len({*map(as_typed_plainly, own)}) < len({*own}) for _, own in spelt.values())
        named = {model: [*map(self._key, own)] for model, (_, own) in spelt.items()}
        # Words such as NA are classes only if every model predicts them.
        everywhere = set.intersection(*map(set, named.values())) - {""}
        for model, own in named.items():
            if gaps := [place for place, name in enumerate(own) if _says_nothing(name) and name not in everywhere]:
                raise InputError(f"{model} has no prediction for row {np.isin(spelt[model][0], gaps).argmax()}")
        self.names = pd.Index(sorted({name for own in named.values() for name in own}))
        self.predicted = np.column_stack([self.names.get_indexer(named[model])[spelt[model][0]] for model in named])
        self._refuse_other_numberings(list(named))

    def _key(self, text: str) -> str:
        return text if self._is_exact else as_typed_plainly(text)

    def _refuse_other_numberings(self, models: list[str]) -> None:
        """Two models of which each often predicts a class that the other never does. A poor model may lack many."""
        shares = {
            model: pd.Series(own).value_counts(normalize=True)
            for model, own in zip(models, self.predicted.T, strict=True)
        }
        fullest = max(shares, key=lambda model: len(shares[model]))
        for model, own in shares.items():
            full = shares[fullest]
            strange, lacking = own.drop(full.index, errors="ignore"), full.drop(own.index, errors="ignore")
            is_shifted = len(own) == len(full) and min(strange.max(), lacking.max()) >= _COMMON_SHARE
            if len(own) > 1 and (is_shifted or len(strange) == len(own)):
                one, other = (listing(list(self.names[some.index.sort_values()]), 6) for some in (full, own))
                raise InputError(
                    f"{fullest} predicts the classes {one}, but {model} predicts {other}. Give all the models' "
                    "classes the same names. The columns of probabilities are numbered from 0"
                )

    def name_of(self, label: Any) -> str:
        """Empty if the label says that there is none."""
        name = self._key(as_written(label))
        return "" if _says_nothing(name) and name not in self.names else name


def _says_nothing(name: str) -> bool:
    return is_missing(name) and name.casefold() not in ("none", "-")


def _spelt(model: str, column: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the distinct classes, and their names."""
    places, distinct = pd.factorize(column, use_na_sentinel=False)
    names = [as_written(label) for label in distinct]
    if sum(map(is_probability, names)) > len(names) / 2:
        raise InputError(
            f"{model} gives numbers such as {listing(names, 3)}, which are no classes. "
            "Give its class for each row, or a probability for every class"
        )
    return places, names
