"""The data of a set of checkpoints: checked once, identified by its content, and sampled for the measures."""

import os
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ...measures import Network
from ...zoo.data.checks import matched_labels, refuse_non_finite_rows, refuse_other_shape
from ...zoo.data.data_spec import DataSpec
from ...zoo.data.encoding import Encoded, Encoding
from ...zoo.data.images import ImageFiles
from ...zoo.data.overlap import refuse_seen_rows, refuse_training_data_as_test, row_hashes
from ...zoo.data.rows import (
    SAMPLE_BYTES,
    DatasetRows,
    Relabelled,
    Rows,
    Sample,
    Sentences,
    batches_of,
    is_stream,
    sample_of,
)
from ...zoo.data.sources import Data, open_data
from ...zoo.data.tabular import TableRows
from ...zoo.networks.packing import Packing
from ...zoo.seeding import seeded_globals
from ...zoo.support.errors import InputError
from ...zoo.support.fingerprints import digest, fingerprint
from ...zoo.support.names import listing
from ..messages import say
from ..settings import Settings
from ..store.folders import UNLABELLED

_ROWS_THAT_IDENTIFY = 2048


class CheckpointData:
    """
    Attributes:
        parts: the rows that errors are counted on. A gap needs every training row; without one, the sample will do.
        class_names: the label that each output stands for, if the user or the models say so.
        unlabelled_inputs: how a person finds each unlabelled row; empty if there is no way.
    """

    def __init__(self, spec: DataSpec, settings: Settings, orders: list[list[str]]) -> None:
        """`orders` holds each order in which the classes are said to be the outputs."""
        data = _encoded(open_data(spec, for_training=False), spec)
        if isinstance(data.train, ImageFiles) and spec.normalize == "auto":
            raise InputError(
                "say how the networks were given these images: `--normalize none` for pixels from 0 to 1, `imagenet` "
                "for ImageNet's means and deviations, or `bytes` for 0 to 255. For any other way, write a data function"
            )
        self.class_names = orders[0] if orders else None
        self._folders = data.train.dataset.classes if isinstance(data.train, ImageFiles) else None
        if orders:
            parts = {part: rows for part in ("train", "test") if (rows := getattr(data, part)) is not None}
            data = replace(data, **{part: self._numbered(rows, orders, part) for part, rows in parts.items()})
        for note in data.notes:
            say(note)
        self.spec, self.files = spec, data.files
        self._train = _read_once(data.train)
        self.sample = sample_of(self._train, seed=settings.seed, budget=settings.budget)
        self.sample_is_whole = data.test is None or len(self.sample.y) == self.sample.size
        if self.sample_is_whole and len(self.sample.y) < self.sample.size:
            self.parts = {"train": Rows(self.sample.x, self.sample.y)}
        else:
            self.parts = {"train": self._train}
        if data.test is not None:
            self.parts["test"] = _read_once(data.test)
        self.unlabelled_inputs: list[Any] = []
        if data.unlabelled is not None:
            sample = sample_of(_read_once(data.unlabelled))
            inputs, self.unlabelled_inputs = sample.x, _described(data.unlabelled, sample)
            kind = Sentences if isinstance(data.unlabelled, Sentences) else Rows
            self.parts[UNLABELLED] = kind(inputs, np.zeros(len(inputs), int))
        self.overlap = 0
        self._check_unlabelled_rows()
        self.packing = Packing.of_text(self.sample.x.shape[1] // 2) if isinstance(data.train, Sentences) else None

    def _numbered(self, rows: Any, orders: list[list[str]], part: str) -> Rows:
        """Labels as the outputs that have their names. Whole numbers that name no output are the outputs' numbers."""
        if not isinstance(rows, Rows):
            raise InputError("a loader's labels are used as they are, so `--classes` does not apply")
        labels, names = np.array(self._folders)[rows.labels] if self._folders else rows.labels, np.array(orders[0])
        if len(set(orders[0])) < len(names):
            raise InputError(f"the classes {listing(orders[0], 12)} hold a name twice")
        if labels.dtype.kind == "i" and not any(name.isdigit() for name in names):
            if len(orders) > 1:
                raise InputError(f"the models order their classes differently, {orders[:2]}: write the labels as names")
            return rows
        order, spelt = names.argsort(), matched_labels(labels.astype(str), names, part, "the model")
        numbers = order[np.searchsorted(names, spelt, sorter=order)]
        return Sentences(rows.x, numbers) if isinstance(rows, Sentences) else Relabelled(rows, numbers)

    @property
    def classes(self) -> int:
        names = self.sample.names
        return len(self.class_names or ()) or (int(names[-1]) + 1 if names[0] == 0 else len(names))

    def names_of(self, labels: list[Any]) -> list[str]:
        """What the user calls the classes that a network's outputs stand for."""
        names = self.class_names or self._folders
        return names if names and len(names) == len(labels) else list(map(str, labels))

    def class_order(self, network: Network) -> str:
        labels = self.names_of(network.labels.tolist())
        return f"The outputs are taken to be these classes, in this order: {listing(labels, 30)}"

    @cached_property
    def identity(self) -> str:
        """Of the training data. Reading all of a large Dataset may take hours, so its code and some rows serve."""
        train = self._train
        if type(train) is not DatasetRows:
            return _identity_of(train)
        spread = np.linspace(0, len(train) - 1, _ROWS_THAT_IDENTIFY).astype(int)
        return digest(len(train), train.digest(spread), [fingerprint(self.files[0].path)])

    @cached_property
    def sample_id(self) -> str:
        """Of the rows that the measures read, where `identity` does not cover them all."""
        return Rows(self.sample.x, self.sample.y).identity if type(self._train) is DatasetRows else ""

    @cached_property
    def identities(self) -> dict[str, str]:
        return {part: _identity_of(rows) for part, rows in self.parts.items()}

    @property
    def test_size(self) -> int | None:
        if (test := self.parts.get("test")) is None:
            return None
        return len(test) if isinstance(test, Rows) else sum(len(y) for _, y in batches_of(test))

    def _check_unlabelled_rows(self) -> None:
        if rows := self.parts.get(UNLABELLED):
            training = type(rows)(self.sample.x, self.sample.y)
            refuse_other_shape(training, rows, UNLABELLED)
            refuse_non_finite_rows(rows, UNLABELLED)
            # The sample will do where nothing else needs every row of a Dataset or a loader.
            is_costly = self.sample_is_whole and (is_stream(self._train) or isinstance(self._train, DatasetRows))
            seen, unlabelled = row_hashes(training if is_costly else self._train, rows)
            refuse_seen_rows(seen, unlabelled, size=self.sample.size)
            if (test := self.parts.get("test")) is not None:
                seen, unlabelled = row_hashes(test, rows)
                refuse_seen_rows(seen, unlabelled, "test")

    def check_test_rows(self, network: Network) -> None:
        """Of a loader that is too large for memory, only the overlap is checked before its rows are used."""
        if (test := self.parts.get("test")) is None:
            return
        if isinstance(test, Rows):
            if not len(test):
                raise InputError("the test data has no rows")
            refuse_other_shape(Rows(self.sample.x, self.sample.y), test)
            refuse_non_finite_rows(test, "test")
        of_train, of_test = row_hashes(self._train, test)
        refuse_training_data_as_test(self._train, of_train, of_test)
        self.overlap = int(np.isin(of_test, of_train).sum())
        if not isinstance(test, Rows):
            return
        if not np.array_equal(labels := matched_labels(test.labels, network.labels), test.labels):
            self.parts["test"] = Relabelled(test, labels)


def _encoded(data: Data, spec: DataSpec) -> Data:
    """A table's numbers as vectors. How another program encoded words and empty cells cannot be known."""
    if not isinstance(table := data.train, TableRows):
        return data
    parts = {part: rows for part in ("train", "test", UNLABELLED) if (rows := getattr(data, part))}
    has_gaps = np.logical_or.reduce([np.isnan(rows.x).any(0) for rows in parts.values()])
    if unclear := [
        name for name, words, gaps in zip(table.columns, table.words, has_gaps, strict=True) if words or gaps
    ]:
        raise InputError(
            f"there are words or empty cells in {listing(unclear, 6)}, and programs encode those in many ways. Save "
            "the numbers that the networks were given, as a table or an npz file, or name columns to `--ignore`"
        )
    if spec.normalize not in ("standard", "none"):
        raise InputError(
            "say how the networks were given this table's numbers: `--normalize standard` for each column with the "
            "training rows' mean 0 and deviation 1, or `--normalize none` for the numbers as they stand"
        )
    encoding = Encoding(table, np.arange(len(table)), standardise=spec.normalize == "standard")
    return replace(data, **{part: Encoded(rows, encoding).in_memory_if_small() for part, rows in parts.items()})


def _read_once(data: Any) -> Any:
    """A Dataset or a loader as rows in memory, if they fit there."""
    if not is_stream(data):
        return data.in_memory_if_small() if isinstance(data, DatasetRows) else data
    batches, size = [], 0
    with seeded_globals("split"):
        for x, y in batches_of(data):
            batches.append((x, y))
            size += 4 * x.numel()
            if size > SAMPLE_BYTES:
                return data
    if len({x.shape[1:] for x, _ in batches}) != 1:
        return data
    return Rows(torch.cat([x for x, _ in batches]), np.concatenate([y for _, y in batches]))


def _identity_of(data: Any) -> str:
    if isinstance(data, Rows):
        return data.identity
    with seeded_globals("content"):
        return digest([Rows(x, y).identity for x, y in batches_of(data)])


def _described(rows: Any, sample: Sample) -> list[Any]:
    """An image by its file, and any other row by its position."""
    if sample.places is None:
        return list(range(sample.size)) if len(sample.y) == sample.size else []
    if isinstance(rows, ImageFiles):
        return [os.path.relpath(rows.dataset.samples[place][0], rows.dataset.root) for place in sample.places]
    return sample.places.tolist()
