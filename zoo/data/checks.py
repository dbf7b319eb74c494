"""What is checked of data where it enters, whether through a zoo, `bench measure` or `evaluate`."""

import re
import unicodedata
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..seeding import seeded_globals
from ..support.errors import InputError
from ..support.names import listing
from .rows import DatasetRows, Rows, Sentences


def refuse_augmentation(data: Any) -> None:
    """Measures and errors need fixed inputs, so a Dataset may not change them at random."""
    dataset = data.dataset if isinstance(data, DataLoader) else data
    if not isinstance(dataset, Dataset) or isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        return
    rows = range(min(16, len(DatasetRows(dataset))))
    with seeded_globals("augmentation"):
        first, second = ([_numbers_in(DatasetRows(dataset).item(row)) for row in rows] for _ in range(2))
    if first != second:
        raise InputError(
            "the Dataset gives a different input each time that a row is read, but measures need fixed ones. "
            "Leave out its random transforms; a zoo augments with `crop` and `flip`"
        )


def _numbers_in(item: Any) -> list[bytes]:
    if isinstance(item, Tensor):
        return [item.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()]
    if isinstance(item, tuple | list | dict):
        return [part for one in (item.values() if isinstance(item, dict) else item) for part in _numbers_in(one)]
    return [item.tobytes()] if hasattr(item, "tobytes") else []


def refuse_non_finite(x: Tensor, part: str, row_numbers: np.ndarray | None = None) -> None:
    """For networks, which turn one missing value into a loss that is not a number. Trees can do with them."""
    if not x.is_floating_point() or x.sum().isfinite() or (finite := x.isfinite().reshape(len(x), -1).all(1)).all():
        return
    first = int(finite.int().argmin())
    row = first if row_numbers is None else row_numbers[first]
    raise InputError(
        f"row {row} of the {part} data (counting from 0) holds NaN or infinity, which a network cannot take"
    )


def refuse_non_finite_rows(rows: Rows, part: str, index: np.ndarray | None = None) -> None:
    if rows.can_hold_nan:
        index, done = np.arange(len(rows)) if index is None else np.sort(index), 0
        for x, _ in rows.chunks(index):
            refuse_non_finite(x, part, index[done:])
            done += len(x)


def _plain(label: Any) -> Any:
    if not isinstance(label, str):
        return label
    return float(label) if re.fullmatch(r"-?\d+(\.\d+)?", label) else unicodedata.normalize("NFC", label).casefold()


def matched_labels(
    labels: np.ndarray, known: np.ndarray, part: str = "test", owner: str = "the training data"
) -> np.ndarray:
    """Held-out labels as the training labels `known` spell them. Letter case, Unicode form and padding may differ."""
    spellings: dict[Any, list[Any]] = {}
    for label in known.tolist():
        spellings.setdefault(_plain(label), []).append(label)
    distinct, inverse = np.unique(labels, return_inverse=True)
    matched, strangers = [], []
    for label in distinct.tolist():
        alike = spellings.get(_plain(label), [])
        if len(fitting := [one for one in alike if str(one) == str(label)] or alike) == 1:
            matched += fitting
        else:
            strangers.append(repr(label))
    if strangers:
        raise InputError(
            f"the {part} data has labels that {owner} lacks: {listing(strangers, 5)}. "
            f"Its labels are {listing([repr(label) for label in known.tolist()], 12)}"
        )
    return np.array(matched, known.dtype)[inverse]


def refuse_other_shape(training_rows: Rows, other_rows: Rows, part: str = "test") -> None:
    if isinstance(other_rows, Sentences):
        return
    with seeded_globals("example"):
        train, other = (rows.take(np.arange(1))[0] for rows in (training_rows, other_rows))
    if train.shape[1:] != other.shape[1:]:
        shapes = tuple(train.shape[1:]), tuple(other.shape[1:])
        raise InputError(f"the training inputs have the shape {shapes[0]}, but the {part} inputs have {shapes[1]}")
    if (train.dtype == torch.uint8) != (other.dtype == torch.uint8) and train.ndim > 2:
        raise InputError(
            f"the training inputs are {train.dtype} but the {part} inputs are {other.dtype}: scale both alike"
        )
