"""Which rows may train a model, and which are kept for testing, for validation, or without their labels."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from ..seeding import generator_for, seeded_globals
from ..support.errors import InputError
from ..support.names import counted
from .checks import matched_labels, refuse_other_shape
from .data_spec import DataSpec
from .overlap import recur_by_nature, refuse_seen_rows, refuse_training_data_as_test, row_hashes
from .rows import Relabelled, Rows
from .shifts import Corrupted
from .sources import Data

_TEST_SHARE = 0.2


class Pool(NamedTuple):
    """Some rows of a source in a fixed random order, of which a split takes the first."""

    source: Rows
    order: np.ndarray
    size: int | None = None


@dataclass(frozen=True)
class Pools:
    """
    Attributes:
        held_out: `test`, any `test.NAME`, and perhaps `validation` and `unlabelled`.
        hashes: of the inputs of `train`, and of each held-out part that has a source of its own.
    """

    train: Pool
    held_out: dict[str, Pool]
    standardise: bool = True
    hashes: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list)


def shuffled(rows: Rows, size: int | None = None) -> Pool:
    return Pool(rows, torch.randperm(len(rows), generator=generator_for("split")).numpy(), size)


def make_pools(data: Data, spec: DataSpec) -> Pools:
    """Rows are set aside from the end of the training order, so models with a `train_size` keep their rows."""
    sources = [data.train, data.test, data.unlabelled, *data.tests.values()]
    if not all(isinstance(rows, Rows | None) for rows in sources):
        raise InputError(f"'{spec.name}' must return Datasets with a length: a zoo draws its own batches")
    if any(rows is not None and not len(rows) for rows in sources):
        raise InputError(f"'{spec.name}' has a part with no rows")
    if spec.rows and spec.test:
        raise InputError("`rows` takes the test rows from the training data, so it cannot be given with `test`")
    wanted = {"validation": spec.validation_size, "unlabelled": None if data.unlabelled else spec.unlabelled_size}
    sizes = {part: size for part, size in wanted.items() if size}
    others = _own_parts(data, spec)
    hashes = dict(zip(["train", *others], row_hashes(data.train, *others.values()), strict=True))
    tests = [part for part in others if part != "unlabelled"]
    for part in tests:
        refuse_training_data_as_test(data.train, hashes["train"], hashes[part])
    if "unlabelled" in others:
        refuse_seen_rows(hashes["train"], hashes["unlabelled"])
        for part in tests:
            refuse_seen_rows(hashes[part], hashes["unlabelled"], "test")
    # Rows with the same number stay on one side of every cut.
    twins = np.arange(len(data.train)) if recur_by_nature(data.train, hashes["train"]) else hashes["train"]
    notes = []
    if "test" in others:
        order, held_out = _set_aside(data.train, twins, hashes["test"], sizes)
        held_out = {"test": shuffled(others.pop("test"), spec.test_size)} | held_out
    else:
        order, held_out = _split_off(data.train, twins, spec, sizes)
        start, stop = spec.rows or (0, len(data.train))
        if unused := stop - start - len(order) - sum(len(pool.order) for pool in held_out.values()):
            notes.append(f"{counted(unused, 'row')} of the data would repeat a held-out row, and will not be used.")
    if spec.shifted:
        if len(_shape_of(data.train)) not in (2, 3):
            raise InputError("shifted needs images or signals, of the shape (channels, …)")
        held_out["test.shifted"] = held_out["test"]._replace(source=Corrupted(held_out["test"].source))
    for part, rows in others.items():
        held_out[part] = shuffled(rows, spec.unlabelled_size if part == "unlabelled" else spec.test_size)
    return Pools(Pool(data.train, order), held_out, spec.normalize != "none", hashes, notes)


def _own_parts(data: Data, spec: DataSpec) -> dict[str, Rows]:
    """The held-out parts that are not drawn from the training data."""
    parts = {} if data.test is None or spec.rows else {"test": _matched(data.test, data.train, "test")}
    parts |= {f"test.{name}": _matched(rows, data.train, name) for name, rows in data.tests.items()}
    if data.unlabelled:
        refuse_other_shape(data.train, data.unlabelled, "unlabelled")
        parts["unlabelled"] = data.unlabelled
    return parts


def _shape_of(rows: Rows) -> tuple[int, ...]:
    with seeded_globals("example"):
        return tuple(rows.take(np.arange(1))[0].shape[1:])


def _matched(rows: Rows, train: Rows, part: str) -> Rows:
    refuse_other_shape(train, rows, part)
    labels = matched_labels(rows.labels, np.unique(train.labels), part)
    return rows if np.array_equal(labels, rows.labels) else Relabelled(rows, labels)


def _split_off(
    rows: Rows, hashes: np.ndarray, spec: DataSpec, sizes: dict[str, int]
) -> tuple[np.ndarray, dict[str, Pool]]:
    """For data without a test part. Rows with equal inputs lie side by side in the order, and no cut parts them."""
    start, stop = spec.rows or (0, len(rows))
    if not start < stop <= len(rows):
        raise InputError(f"rows: {spec.rows} is not a range within the {len(rows):,} rows there are")
    index = np.arange(start, stop)
    _, first, group = np.unique(hashes[index], return_index=True, return_inverse=True)
    place = torch.randperm(len(index), generator=generator_for("split")).numpy()[first][group]
    order, place = index[np.argsort(place, kind="stable")], np.sort(place)
    sizes = {"test": spec.test_size or max(1, round(_TEST_SHARE * len(order)))} | sizes
    held_out, end = {}, len(order)
    for part, size in sizes.items():
        if end - size < 2:
            raise InputError(_too_few(len(order), sizes))
        held_out[part] = Pool(rows, order[end - size : end][::-1].copy())
        end = int(np.searchsorted(place, place[end - size]))
    return order[:end], held_out


def _set_aside(
    rows: Rows, hashes: np.ndarray, of_test: np.ndarray, sizes: dict[str, int]
) -> tuple[np.ndarray, dict[str, Pool]]:
    """For data with a test part of its own. Only a row whose input occurs nowhere else is set aside."""
    order = shuffled(rows).order
    if not sizes:
        return order, {}
    _, group, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    is_alone = (counts[group] == 1) & ~np.isin(hashes, of_test)
    candidates = order[::-1][is_alone[order[::-1]]]
    if sum(sizes.values()) > min(len(candidates), len(order) - 2):
        raise InputError(_too_few(len(candidates), sizes))
    *parts, _ = np.split(candidates, np.cumsum(list(sizes.values())))
    held_out = {part: Pool(rows, index) for part, index in zip(sizes, parts, strict=True)}
    return order[~np.isin(order, np.concatenate(parts))], held_out


def _too_few(rows: int, sizes: dict[str, int]) -> str:
    asked = " and ".join(f"{size:,} {part}" for part, size in sizes.items())
    return f"the data has {rows:,} distinct rows to draw from, which leaves too few to train on beside {asked} rows"
