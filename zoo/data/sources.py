"""Open a data set by name: built in, a table, an npz file, an image folder, or a function that returns a Dataset."""

import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from ..networks.hugging_face import tokenized
from ..seeding import seeded_globals
from ..support.errors import InputError, describe
from ..support.names import listing, named, unknown
from ..support.user_code import UserFile, UserFunction
from .checks import refuse_augmentation
from .data_spec import DataSpec
from .datasets import BUILT_IN, Location, data_home
from .downloads import TABLES, TEXT_ENCODINGS, TEXTS, MissingDataError
from .encoding import HARDLY_REPEAT, nothing_to_learn, unfit_columns
from .images import IMAGENET, UNIT, ChannelsMoved, Moments, Pixels, channel_moments, image_folder, unlabelled_images
from .npz import read_npz
from .rows import DatasetRows, Rows, Sentences, is_stream
from .tabular import TABLE_SUFFIXES, TableRows, numeric_table, read_labelled, table_rows

BUILT_IN_NAMES = (*BUILT_IN, *TABLES, *TEXTS)


@dataclass(frozen=True)
class Data:
    """Each part is `Rows`, or a stream that can only be read in order.

    Attributes:
        tests: further test sets, by name.
        files: the user's code behind it, which another process must import first.
        notes: what was passed over in a table.
    """

    train: Any
    test: Any = None
    unlabelled: Any = None
    tests: dict[str, Any] = field(default_factory=dict)
    files: tuple[UserFile, ...] = ()
    notes: tuple[str, ...] = ()


def open_data(spec: DataSpec, folder: Path = Path(), *, for_training: bool = True) -> Data:
    """`spec.name` with its other parts, which `spec.test` and `spec.unlabelled` replace.

    For models that are trained already, a table keeps its columns of numbers, whatever they give away.
    """
    data = _open(spec.name, spec, folder)
    if isinstance(data.train, TableRows) and spec.name not in TABLES:
        data = _without_unfit_columns(data, for_training)

    def other(name: str, role: str) -> Any:
        nonlocal data
        opened = _open(name, spec, folder, role, like=data.train)
        if isinstance(opened.train, TableRows) != isinstance(data.train, TableRows):
            raise InputError(f"'{spec.name}' and '{name}' must both be tables, or neither")
        data = replace(data, files=data.files + opened.files, notes=data.notes + opened.notes)
        return opened.test if role == "test" and opened.test is not None else opened.train

    test = other(spec.test, "test") if spec.test else data.test
    unlabelled = other(spec.unlabelled, "unlabelled") if spec.unlabelled else data.unlabelled
    tests = {name: other(source, "test") for name, source in spec.tests.items()}
    return replace(data, test=test, unlabelled=unlabelled, tests=tests)


def _without_unfit_columns(data: Data, for_training: bool) -> Data:
    unfit = {name: why for name, why in unfit_columns(data.train).items() if for_training or why == HARDLY_REPEAT}
    if len(unfit) == len(data.train.columns):
        raise nothing_to_learn(unfit)
    notes = tuple(f"The column '{name}' is left out, since {why}." for name, why in unfit.items())
    return replace(data, train=data.train.without(unfit), notes=data.notes + notes)


def _open(name: str, spec: DataSpec, folder: Path, role: str = "train", like: Any = None) -> Data:
    path = folder / Path(name).expanduser()
    root = folder / Path(spec.root).expanduser() if spec.root else data_home()
    if "/" in name and not path.suffix and not path.exists():
        raise MissingDataError(f"there is no image folder at {path}")
    if spec.image_size and (name in BUILT_IN_NAMES or not path.is_dir()):
        raise InputError(f"image_size applies to image folders only, and '{name}' is not one")
    if name in BUILT_IN:
        return _built_in(name, spec, root)
    if name in TABLES:
        return Data(numeric_table(TABLES[name].fetch(root / "tables", allowed=spec.download), "target"))
    if name in TEXTS:
        lines = TEXTS[name].fetch(root / "tables", allowed=spec.download).read_bytes().splitlines()
        labels, sentences = zip(*(line.decode(TEXT_ENCODINGS[name]).split(" ", 1) for line in lines), strict=True)
        return Data(Sentences(_tokens(list(sentences), spec, folder), np.array(labels, int)))
    if ".py:" in name:
        source = UserFunction.parse(name, folder)
        return _converted_parts(Data(*_from_function(source), files=(source.file,)), spec)
    if path.is_dir():
        return Data(*_image_folders(path.resolve(), spec, like, role))
    if path.suffix.lower() == ".npz":
        return _converted_parts(Data(*read_npz(path.resolve(), role)), spec)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _table(path, spec, folder, role, like)
    if path.exists() or path.suffix:
        raise InputError(
            f"'{name}' is not a built-in data set, a CSV, Parquet or npz file, an image folder or FILE.py:function"
        )
    raise unknown("data set", name, BUILT_IN_NAMES)


def _table(path: Path, spec: DataSpec, folder: Path, role: str, like: Any) -> Data:
    table = read_labelled(path, spec.label, spec.ignore, needs_labels=role != "unlabelled")
    notes = tuple(f"{path.name}: {note}" for note in table.notes)
    if not spec.tokenizer:
        return Data(table_rows(table, like if isinstance(like, TableRows) else None), notes=notes)
    with_spaces = [name for name, cells in table.cells.items() if cells.str.contains(" ").mean() > 0.5]
    candidates = with_spaces or list(table.cells)
    if spec.text is None and len(candidates) > 1:
        raise InputError(f"say which column of {path.name} is the `text`: {listing(candidates, 12)}")
    sentences = table.cells[named(spec.text or candidates[0], table.cells, f"column of {path.name}")].tolist()
    labels = np.zeros(len(sentences), int) if table.labels is None else table.labels
    return Data(Sentences(_tokens(sentences, spec, folder), labels), notes=notes)


def _tokens(sentences: list[str], spec: DataSpec, folder: Path) -> torch.Tensor:
    if not spec.tokenizer:
        raise InputError(f"'{spec.name}' holds sentences: name a `tokenizer` under [data]")
    source = folder / spec.tokenizer if (folder / spec.tokenizer).is_dir() else spec.tokenizer
    return tokenized(sentences, source, spec.max_length)


def _built_in(name: str, spec: DataSpec, root: Path) -> Data:
    try:
        train, test = BUILT_IN[name](Location(root, spec.download))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, IndexError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"the files of {name} under {root} cannot be read: {describe(error)}") from error
    data = Data(Rows(*train), Rows(*test))
    if train[0].dtype != np.uint8 or spec.normalize != "auto":
        return _converted_parts(data, spec)
    moments = channel_moments(train[0])
    return Data(Pixels(data.train, moments), Pixels(data.test, moments))


def _converted_parts(data: Data, spec: DataSpec) -> Data:
    """With `channels` and `normalize` applied."""
    parts = {part: getattr(data, part) for part in ("train", "test", "unlabelled")}
    return replace(data, **{part: _converted(rows, spec) for part, rows in parts.items() if rows is not None})


def _converted(rows: Any, spec: DataSpec) -> Any:
    if spec.normalize == "standard":
        raise InputError("normalize = 'standard' applies to CSV and TSV files")
    if not isinstance(rows, Rows):
        if spec.channels == "last" or spec.normalize == "imagenet":
            raise InputError("a loader's batches are used as they are: convert the images in its Dataset")
        return rows
    if spec.channels == "last":
        rows = ChannelsMoved(rows)
    if spec.normalize in ("auto", "bytes") or not len(rows):
        return rows
    example = rows.take(np.arange(1))[0]
    are_bytes = example.dtype == torch.uint8
    if spec.normalize == "imagenet" and not (are_bytes and example.shape[1:2] == (3,)):
        raise InputError("normalize = 'imagenet' applies to colour images, in a folder or stored as bytes")
    return Pixels(rows, _fixed_moments(spec)) if are_bytes else rows


def _fixed_moments(spec: DataSpec) -> Moments:
    if spec.normalize == "bytes":
        return np.zeros(1), np.full(1, 1 / 255)
    return IMAGENET if spec.normalize == "imagenet" else UNIT


def _image_folders(path: Path, spec: DataSpec, like: Any, role: str) -> tuple[Rows, Rows | None]:
    size, moments = spec.image_size, _fixed_moments(spec)
    if role == "unlabelled":
        return unlabelled_images(path, size, moments), None
    if not (path / "train").is_dir():
        return image_folder(path, size, moments, like), None
    train = image_folder(path / "train", size, moments, like)
    # A test folder often has no labels, and then no folders.
    tests = [path / name for name in ("test", "val") if not spec.test and any((path / name).glob("*/*"))]
    return train, image_folder(tests[0], size, moments, train) if tests else None


def _from_function(source: UserFunction) -> tuple[Any, Any]:
    try:
        with seeded_globals("data function"):
            made = source.function()
    except Exception as error:
        raise InputError(f"{source.file.path.name}:{source.name} failed: {describe(error)}") from error
    parts = list(made) if isinstance(made, tuple) else [made]
    if len(parts) > 2 or not all(isinstance(part, Dataset) or is_stream(part) for part in parts):
        raise InputError(f"{source.name} must return a Dataset or DataLoader, or a (train, test) pair of them")
    for part in parts:
        refuse_augmentation(part)
    opened = [part if is_stream(part) else DatasetRows(part) for part in parts]
    return opened[0], opened[1] if len(opened) == 2 else None
