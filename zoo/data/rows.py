"""Labelled examples read by index, and samples of them that fit in memory."""

import copy
import hashlib
import math
import multiprocessing
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from ..seeding import generator_for, seed_for, seeded_globals
from ..support.errors import InputError, describe
from ..support.fingerprints import digest

SAMPLE_ROWS = 65_536
SAMPLE_BYTES = 2**30
_CHUNK_BYTES = 2**25


@dataclass(frozen=True)
class Sample:
    """The training rows held in memory, out of `size` in all."""

    x: Tensor
    y: np.ndarray
    size: int
    names: np.ndarray
    """The distinct labels, of all rows wherever they can be had without reading every input."""
    places: np.ndarray | None = None
    """Of these rows among all, unless they were drawn from a stream."""


def as_array(values: Any) -> np.ndarray:
    """numpy would turn a DataFrame of floats and booleans into objects."""
    if hasattr(values, "columns"):
        kinds = {getattr(dtype, "kind", "O") for dtype in getattr(values, "dtypes", ())}
        if kinds and kinds <= set("fiub") and kinds != {"i"}:
            return values.to_numpy(float, na_value=np.nan)
    return np.asarray(values)


def as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    if (array := as_array(values)).dtype.kind not in "fiub":
        raise InputError(f"inputs must be numbers, not {type(values).__name__} of {array.dtype}")
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def as_labels(values: Any) -> np.ndarray:
    labels = values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)
    if labels.ndim == 0 or labels.size != len(labels):
        raise InputError(f"labels must be one class a row, not an array of shape {labels.shape}")
    if labels.dtype.kind == "f" and not np.array_equal(labels, labels.round()):
        raise InputError("labels must be classes, but some are fractions or NaN")
    return labels.reshape(-1).astype(np.int64) if labels.dtype.kind in "fiub" else labels.reshape(-1)


def _input_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping) or not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(f"the data must yield (input, label) pairs, not {type(item).__name__}")
    return item[0], item[1]


class Rows:
    """Examples in a tensor, an array or a memory-mapped file."""

    can_hold_nan = True

    def __init__(self, x: Any, y: Any) -> None:
        self.x = x if isinstance(x, Tensor | np.ndarray) else as_tensor(x)
        self.y = as_labels(y)
        if self.x.shape[:1] != self.y.shape:
            raise InputError(f"x has shape {tuple(self.x.shape)} but there are {len(self.y)} labels")

    def __len__(self) -> int:
        return len(self.y)

    @property
    def listed_labels(self) -> np.ndarray | None:
        """The labels, if they are known without reading the inputs."""
        return self.y

    @cached_property
    def labels(self) -> np.ndarray:
        listed = self.listed_labels
        return np.concatenate([y for _, y in self.chunks()]) if listed is None else listed

    def take(self, index: np.ndarray) -> tuple[Tensor, np.ndarray]:
        return as_tensor(self.x[index]), self.y[index]

    @cached_property
    def row_bytes(self) -> int:
        """The size of an input once it is a tensor of floats."""
        with seeded_globals("row size"):
            row = self.take(np.arange(1))[0]
        return max(1, row.numel() * max(4, row.element_size()))

    def chunks(self, index: np.ndarray | None = None) -> Iterator[tuple[Tensor, np.ndarray]]:
        """The rows, or those in `index`, a few megabytes at a time."""
        index = np.arange(len(self)) if index is None else index
        step = max(2, _CHUNK_BYTES // self.row_bytes)
        return (self.take(index[start : start + step]) for start in range(0, len(index), step))

    def load(self, index: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Like `take`, without a second copy of the rows in memory on the way."""
        x, labels, filled = None, [], 0
        for inputs, y in self.chunks(index):
            x = inputs.new_empty((len(index), *inputs.shape[1:])) if x is None else x
            x[filled : filled + len(y)] = inputs
            filled += len(y)
            labels.append(y)
        assert x is not None
        return x, np.concatenate(labels)

    def digest(self, index: np.ndarray) -> str:
        """Of the inputs in `index`. It changes with them, and not with where they lie."""
        content = hashlib.sha256()
        with seeded_globals("content"):
            for x, _ in self.chunks(index):
                content.update(f"{x.dtype}{x.shape[1:]}".encode())
                content.update(x.cpu().contiguous().view(torch.uint8).numpy().data)
        return content.hexdigest()[:16]

    def file_hashes(self) -> np.ndarray | None:
        """A number for each row that is equal where their files are, if those are quicker to compare than the rows."""
        return None

    @cached_property
    def identity(self) -> str:
        """Of all the inputs and labels."""
        return digest(self.digest(np.arange(len(self))), self.labels.tolist())

    @property
    def is_small(self) -> bool:
        return len(self) * self.row_bytes <= SAMPLE_BYTES

    def in_memory_if_small(self) -> "Rows":
        if not self.is_small or type(self) is Rows:
            return self
        with seeded_globals("split"):
            return Rows(*self.load(np.arange(len(self))))


class DatasetRows(Rows):
    """Examples that a torch Dataset reads on demand."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    @property
    def listed_labels(self) -> np.ndarray | None:
        dataset = self.dataset
        if type(dataset).__getitem__ is TensorDataset.__getitem__:
            return as_labels(dataset.tensors[1]) if len(dataset.tensors) > 1 else None
        # Only torchvision's own way of reading a row is known to follow its list.
        if not type(dataset).__getitem__.__module__.startswith("torchvision.") or dataset.target_transform:
            return None
        listed = [y for _, y in dataset.samples] if hasattr(dataset, "samples") else getattr(dataset, "targets", ())
        return as_labels(listed) if len(listed) == len(dataset) else None

    def item(self, row: int) -> Any:
        try:
            return self.dataset[row]
        except Exception as error:
            raise InputError(f"row {row} of the data cannot be read: {describe(error)}") from error

    def take(self, index: np.ndarray) -> tuple[Tensor, np.ndarray]:
        inputs, labels = zip(*(_input_and_label(self.item(int(i))) for i in index), strict=True)
        tensors = [as_tensor(row) for row in inputs]
        if len(shapes := {tuple(row.shape) for row in tensors}) > 1:
            raise InputError(f"inputs must have one shape, but the data has {sorted(shapes)[:3]}")
        return torch.stack(tensors), as_labels([np.asarray(label) for label in labels])


class Sentences(Rows):
    """Packed token ids and masks. Each part of the data may be padded to a length of its own."""

    def in_memory_if_small(self) -> Rows:
        return self


class Relabelled(Rows):
    """The inputs of other rows, with labels of their own."""

    def __init__(self, source: Rows, y: np.ndarray) -> None:
        self.source, self.y, self.can_hold_nan = source, y, source.can_hold_nan

    def take(self, index: np.ndarray) -> tuple[Tensor, np.ndarray]:
        return self.source.take(index)[0], self.y[index]

    def digest(self, index: np.ndarray) -> str:
        return self.source.digest(index)

    def file_hashes(self) -> np.ndarray | None:
        return self.source.file_hashes()


def is_stream(data: Any) -> bool:
    """Whether the data can only be read in order. A loader is: its sampler decides which rows belong."""
    return isinstance(data, DataLoader | IterableDataset)


def _indexed(data: Any) -> Rows:
    return data if isinstance(data, Rows) else DatasetRows(data)


def batches_of(data: Any) -> Iterator[tuple[Tensor, np.ndarray]]:
    """One pass over a loader, a Dataset or `Rows`."""
    if not is_stream(data):
        return _indexed(data).chunks()
    # A loader with persistent workers keeps its iterator, and could then not be sent to another process.
    loader = copy.copy(data) if isinstance(data, DataLoader) else DataLoader(data, batch_size=64)
    context = loader.multiprocessing_context or multiprocessing
    if (context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]) != "fork":
        loader.num_workers = 0  # a new process could not import a Dataset from the user's file
    return ((as_tensor(x), as_labels(y)) for x, y in map(_input_and_label, loader))


def sample_of(data: Any, labels: Any = None, *, seed: int = 0, budget: float = 1.0) -> Sample:
    """Read the data once: all of it if it is within the limits, and otherwise a uniform sample."""
    if isinstance(data, Sample):
        return data
    if labels is None and not isinstance(data, Rows | Dataset | DataLoader):
        raise InputError("labels are missing: pass x and y, or a Dataset or DataLoader of pairs")
    with seeded_globals(seed, "sample"):
        if labels is None and is_stream(data):
            return _sample_stream(batches_of(data), _rows_wanted(budget), generator_for(seed, "sample"))
        rows = _indexed(data) if labels is None else Rows(data, labels)
        _require_rows(len(rows))
        size = sample_size(rows, budget)
        if type(rows) is Rows and size == len(rows):
            return Sample(as_tensor(rows.x), rows.y, len(rows), np.unique(rows.y), np.arange(size))
        index = np.sort(random.Random(seed_for(seed, "sample")).sample(range(len(rows)), size))
        (x, y), listed = rows.load(index), rows.listed_labels
        return Sample(x, y, len(rows), np.unique(y if listed is None else listed), index)


def _rows_wanted(budget: float) -> int:
    return max(64, math.ceil(SAMPLE_ROWS * budget))


def sample_size(rows: Rows, budget: float) -> int:
    return min(len(rows), _rows_wanted(budget), max(2, SAMPLE_BYTES // rows.row_bytes))


def _require_rows(count: int) -> None:
    if count < 2:
        raise InputError(f"the training data has {count} rows; at least 2 are needed")


def _sample_stream(batches: Iterable[tuple[Tensor, np.ndarray]], wanted: int, generator: torch.Generator) -> Sample:
    """Reservoir sampling: every row is equally likely to be kept, and the length need not be known."""
    kept: list[tuple[Tensor, Any]] = []
    seen, names = 0, set()
    for x, y in batches:
        names.update(y.tolist())
        limit = min(wanted, max(2, SAMPLE_BYTES // (4 * x[0].numel())))
        draws = torch.rand(len(x), generator=generator, dtype=torch.float64).tolist()
        for row, label, draw in zip(x, y, draws, strict=True):
            seen += 1
            if len(kept) < limit:
                kept.append((row.clone(), label))
            elif (slot := int(draw * seen)) < limit:
                kept[slot] = (row.clone(), label)
    _require_rows(seen)
    return Sample(*DatasetRows(kept).take(np.arange(len(kept))), seen, np.array(sorted(names)))
