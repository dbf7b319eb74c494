"""Find the weights in a user's checkpoint, without running any code from it."""

import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ..storage.state_dicts import fitted_to, fitting_parts
from ..support.errors import InputError, describe
from ..support.names import unknown

SUFFIXES = (".pt", ".pth", ".th", ".ckpt", ".safetensors", ".bin", ".tar")
MAX_BYTES = 2**34
_OLD_FORMAT = b"\x80\x02\x8a\nl\xfc"
"""The start of a pickle of torch's magic number."""


class _Inert:
    """Stands in for every class and function that a checkpoint names beside its weights, such as a date's."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _AnyMapping:
    """torch's safe loader fills only plain dicts and lists."""

    def __new__(cls, *arguments: Any) -> Any:
        return OrderedDict()


class _AnyList:
    def __new__(cls, *arguments: Any) -> Any:
        return []


def _stand_in(name: str) -> type:
    if re.search(r"dict|config|node|munch|box", name.rpartition(".")[2], re.IGNORECASE) and "omegaconf" not in name:
        return _AnyMapping
    return _AnyList if name == "collections.deque" else _Inert


def _unpickled(path: Path) -> tuple[Any, list[str]]:
    """The file's content with stand-ins for all that torch's safe loader refuses, and the names of those."""
    foreign = sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path))
    with torch.serialization.safe_globals([(_stand_in(name), name) for name in foreign]):
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True), foreign


def _holds_an_object(name: str, kind: str) -> InputError:
    return InputError(
        f"{name} holds a pickled {kind} object, and loading that could run code. If you trust the file, save its "
        f"weights alone; for a whole module: "
        f"torch.save(torch.load({name!r}, weights_only=False).state_dict(), 'weights.pt')"
    )


def _entries_of(path: Path, name: str) -> dict[str, dict[str, Tensor]]:
    """Every dict of tensors in one file, by its key."""
    if not path.is_file():
        raise InputError(f"no such file: {path}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB")
    with path.open("rb") as file:
        start = file.read(9)
    is_safetensors = start[8:] == b"{"  # it opens with the length of its JSON header
    if start.startswith(_OLD_FORMAT):
        raise InputError(
            f"{name} has the format of torch before 1.6, and loading that could run code. If you trust the file, save "
            f"it again: torch.save(torch.load({name!r}, weights_only=False), 'weights.pt')"
        )
    try:
        content, foreign = (safetensors.torch.load_file(path), []) if is_safetensors else _unpickled(path)
    except Exception as error:
        if "TorchScript" in str(error) or "torchscript" in str(error):
            raise _holds_an_object(name, "TorchScript") from error
        if blocked := re.search(r"GLOBAL (\S+)", str(error)):
            raise _holds_an_object(name, blocked[1]) from error
        # The loader takes the bytes of any other file for keys and indices, which tell the user nothing.
        reason = "" if isinstance(error, LookupError) else f" ({describe(error).partition('. ')[0]})"
        raise InputError(f"{name} is damaged, or is not a torch or safetensors file{reason}") from error
    if not (entries := dict(_state_dicts(content))):
        raise _holds_an_object(name, foreign[0]) if foreign else InputError(f"{name} holds no state dict")
    return entries


def _state_dicts(value: Any, key: str = "", depth: int = 4) -> Iterator[tuple[str, dict[str, Tensor]]]:
    if not depth or not isinstance(value, Mapping | list | tuple):
        return
    items: list[tuple[Any, Any]] = list(value.items() if isinstance(value, Mapping) else enumerate(value))
    if state := {name: item for name, item in items if isinstance(name, str) and isinstance(item, Tensor)}:
        yield key, state
    for name, item in items:
        yield from _state_dicts(item, f"{key}.{name}".lstrip("."), depth - 1)


def read_tensors(files: Sequence[Path], name: str) -> dict[str, Tensor]:
    """Of files that hold one state dict between them, and nothing else."""
    return {key: tensor for path in files for key, tensor in _entries_of(path, name).get("", {}).items()}


def read_checkpoint(
    files: Sequence[Path],
    name: str,
    module: nn.Module,
    key: str | None = None,
    *,
    replacements: Mapping[str, Tensor] | None = None,
) -> Mapping[str, Tensor]:
    """The one state dict that fits `module`, or the one under `key`. Several files are the shards of one.

    The `replacements` stand in for the file's tensors of the same names, if those have other shapes.
    """
    entries: dict[str, dict[str, Tensor]] = {}
    for file in files:
        for entry, state in _entries_of(file, name).items():
            entries.setdefault(entry, {}).update(state)
    fitting = {
        f"{entry}.{prefix}".strip("."): part
        for entry, state in entries.items()
        for prefix, part in fitting_parts(state, module).items()
    }
    is_bare = list(entries) == [""] and len(fitting) < 2  # one key may serve a folder in which some files have none
    if key is not None and not is_bare:
        chosen = {place: part for place, part in fitting.items() if f".{key}." in f".{place}."}
        if not chosen and key not in entries:
            raise unknown(f"key in {name}:", key, [*entries, *fitting])
        fitting = {key: chosen[key]} if key in chosen else chosen
        entries = {key: entries[key]} if key in entries else entries
    if len(fitting) > 1:
        raise InputError(f"several state dicts in {name} fit the model: {', '.join(fitting)}. Choose one with --key")
    own = len(module.state_dict())
    nearest = min((fitting or entries).values(), key=lambda state: abs(len(state) - own))
    if replacements and any(nearest.get(own, tensor).shape != tensor.shape for own, tensor in replacements.items()):
        nearest = {**nearest, **replacements}
    return fitted_to(module, nearest, name)
