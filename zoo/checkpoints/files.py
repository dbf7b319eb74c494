"""Find a user's checkpoints, and the row of hyperparameters that belongs to each."""

import json
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..networks.hugging_face import downloaded
from ..support.cells import levels
from ..support.delimited import read_table
from ..support.errors import InputError, describe
from .contents import SUFFIXES

_SHARD_INDEXES = ("*.safetensors.index.json", "*.bin.index.json")
ADAPTER_CONFIG = "adapter_config.json"
# In the order in which the libraries look for them. A later save may leave the index of an earlier one behind.
_HUGGING_FACE_WEIGHTS = ("model.safetensors", _SHARD_INDEXES[0], "pytorch_model.bin", _SHARD_INDEXES[1])
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")


class Checkpoint(NamedTuple):
    """One model on disk: a file; or a folder that Hugging Face's libraries saved; or an index with its shards."""

    path: Path
    weights: tuple[Path, ...]
    is_adapter: bool = False


def find_checkpoints(
    given: Sequence[Path], avoid: Sequence[Path] = (), *, on_hub: bool = False
) -> dict[str, Checkpoint]:
    """The checkpoints by label, which is the part of each path that tells it from the others.

    With `on_hub`, a name that is no path is looked for on the Hugging Face Hub.
    """
    found: dict[Path, Checkpoint] = {}
    from_hub: dict[str, Checkpoint] = {}
    for name in given:
        if (path := Path(os.path.normpath(name.absolute()))).is_dir():
            found |= {one.path: one for one in _checkpoints_under(path, [other.resolve() for other in avoid])}
        elif path.exists():
            found[path] = _one_file(path)
        elif not on_hub or name.suffix in SUFFIXES or Path(name.parts[0]).exists() or len(name.parts) > 2:
            raise InputError(f"no such checkpoint: {path}")
        else:
            from_hub |= {name.as_posix(): one for one in _checkpoints_under(downloaded(name.as_posix()), [])[:1]}
    if not found and not from_hub:
        raise InputError(f"no checkpoints were found. In folders, these are files ending in {', '.join(SUFFIXES)}")
    common = os.path.commonpath([path.parent for path in found] or [""])
    return {
        path.relative_to(common).as_posix(): found[path] for path in sorted(found, key=_in_natural_order)
    } | from_hub


def initial_weights(init: Path | str | None, label: str, *, on_hub: bool) -> Checkpoint | None:
    """`init` is one checkpoint for all, or a folder with one under each label."""
    if init is None:
        return None
    path = Path(init, label) if Path(init, label).exists() else Path(init)
    found = list(find_checkpoints([path], on_hub=on_hub).values())
    if len(found) > 1 or (path.is_dir() and found[0].path != path.absolute()):
        raise InputError(f"no such file: {Path(init, label)}")
    return found[0]


def _in_natural_order(path: Path) -> list[int | str]:
    """So that epoch 2 comes before epoch 10."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _one_file(path: Path) -> Checkpoint:
    if not any(map(path.match, _SHARD_INDEXES)):
        return Checkpoint(path, (path,))
    try:
        shards = sorted(set(json.loads(path.read_bytes())["weight_map"].values()))
        return Checkpoint(path, tuple(path.with_name(shard) for shard in shards))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not an index of shards: {describe(error)}") from error


def _checkpoints_under(folder: Path, avoid: list[Path]) -> list[Checkpoint]:
    if any(map(folder.resolve().is_relative_to, avoid)):
        return []
    children = sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    whole = [path for pattern in _HUGGING_FACE_WEIGHTS for path in sorted(folder.glob(pattern))]
    adapters = [folder / name for name in _ADAPTER_WEIGHTS if (folder / name).is_file()]
    # The other files of a Hugging Face folder hold the state of training.
    if whole and _is_hugging_face_config(folder / "config.json"):
        found = [Checkpoint(folder, _one_file(whole[0]).weights)]
    elif adapters and (folder / ADAPTER_CONFIG).is_file():
        found = [Checkpoint(folder, (adapters[0],), is_adapter=True)]
    else:
        sharded = [_one_file(index) for pattern in _SHARD_INDEXES for index in sorted(folder.glob(pattern))]
        taken = {*avoid, *(shard.resolve() for checkpoint in sharded for shard in checkpoint.weights)}
        files = [child for child in children if child.suffix.lower() in SUFFIXES and child.is_file()]
        found = sharded + [_one_file(file) for file in files if file.resolve() not in taken]
    for child in children:
        if child.is_dir() and not child.is_symlink():
            found += _checkpoints_under(child, avoid)
    return found


def _is_hugging_face_config(path: Path) -> bool:
    return path.is_file() and b'"model_type"' in path.read_bytes()


def read_hyperparameters(file: Path, paths: dict[str, Path]) -> dict[str, dict[str, Any]]:
    """Each checkpoint's row. A row may name its file by any ending of its path, with or without the suffix."""
    frame = read_table(file)

    def matches(column: str) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, cell in enumerate(frame[column]):
            rows.setdefault(cell.replace("\\", "/").removeprefix("./").casefold(), []).append(row)
        return {
            label: next((rows[name] for name in _spellings(path) if name in rows), []) for label, path in paths.items()
        }

    # A column of row numbers can match folders named 0, 1, …, so the column with the longest names decides.
    def fit(column: str) -> tuple[int, int]:
        named = [found[0] for found in matched[column].values() if len(found) == 1]
        return len(named), sum(len(frame[column].iloc[row]) for row in named)

    matched = {column: matches(column) for column in frame}
    key = max(matched, key=fit)
    rows = matched[key]
    if rivals := [c for c in matched if fit(c) == fit(key) > (0, 0) and matched[c] != rows]:
        raise InputError(f"{file}: both '{key}' and '{rivals[0]}' could name the checkpoints. Give whole file names")
    for label, found in rows.items():
        if len(found) != 1:
            raise InputError(f"{file} must have one row for {label}, but column '{key}' names it {len(found)} times")
    values = {c.removeprefix("hp."): levels(frame[c], frame.attrs["decimal_mark"]).tolist() for c in frame if c != key}
    return {label: {column: _typed(cells[row]) for column, cells in values.items()} for label, (row,) in rows.items()}


def _spellings(path: Path) -> list[str]:
    endings = [path.parts[start:] for start in range(len(path.parts))]
    names = [Path(*parts) for parts in endings]
    spellings = [*names, *(name.with_suffix("") for name in names if name.name), Path(path.parent.name)]
    return [unicodedata.normalize("NFC", name.as_posix()).casefold() for name in spellings]


def _typed(level: Any) -> Any:
    if isinstance(level, float):
        return int(level) if level.is_integer() else level
    return {"none": None, "true": True, "false": False}.get(level.casefold(), level)
