"""The data files that a user's code reads, such as a `config.json`. They count as part of that code."""

import ast
import hashlib
import os
import re
import sys
import threading
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from traceback import walk_stack
from typing import Any

from .fingerprints import is_first_party, is_installed

_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/share", "/usr/lib")
_READ_BY_COMPILED_CODE = re.compile(r"(~/)?[^~\0\n]{1,200}\.(safetensors|h5|hdf5|nc|parquet|arrow|feather|onnx|ubj)")
_watching = threading.local()


@contextmanager
def watching_reads() -> Generator[dict[Path, str]]:
    """On leaving, the dict holds a digest of each file that this thread opened for reading.

    Python's audit events miss the files that compiled code opens by itself. `files_named_in` finds those.
    """
    _install_hook()
    outer = getattr(_watching, "paths", None)
    _watching.paths = paths = set()
    digests: dict[Path, str] = {}
    try:
        yield digests
    finally:
        _watching.paths = outer
        digests.update((path, file_digest(path)) for path in paths)


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (paths := getattr(_watching, "paths", None)) is None:
        return
    name, _, flags = arguments
    if isinstance(name, int) or flags & (os.O_WRONLY | os.O_RDWR):
        return
    path = Path(os.fsdecode(name)).resolve()
    is_code = path.suffix in (".py", ".pyc") or is_installed(path)
    if not is_code and not any(map(path.is_relative_to, _SYSTEM_FOLDERS)) and _user_asked_for_it():
        paths.add(path)


def _user_asked_for_it() -> bool:
    """False for what a library reads while it is imported, which depends on who imported it first."""
    for frame, _ in walk_stack(sys._getframe(2)):
        file = Path(frame.f_code.co_filename)
        if is_installed(file) or file.name.startswith("<frozen"):
            if frame.f_code.co_name == "<module>":
                return False
        else:
            return not is_first_party(file)
    return False


def files_named_in(source: bytes, home: Path) -> dict[Path, str]:
    """A digest of each file in a compiled library's format that a source names, from `home` or the working folder."""
    texts = [node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    names = {text for text in texts if isinstance(text, str) and _READ_BY_COMPILED_CODE.fullmatch(text)}
    paths = {folder / Path(name).expanduser() for name in names for folder in (home, Path())}
    return {path.resolve(): file_digest(path) for path in paths if path.is_file()}


def file_digest(path: Path) -> str:
    """Of the content; empty if there is no such file, since creating it may change what the code does."""
    return _digest_of_version(path, file_version(path)) if path.is_file() else ""


def file_version(path: Path) -> tuple[int, ...]:
    """Changes whenever the file is written, and costs no reading."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=4096)
def _digest_of_version(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def agree(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Whether every file that both name has the same digest in each."""
    return all(second.get(name, digest) == digest for name, digest in first.items())


def named_from(home: Path, digests: dict[Path, str]) -> dict[str, str]:
    """The same digests, by names that stay as they are when `home` moves along with the files in it."""
    names = {path: path.relative_to(home) if path.is_relative_to(home) else path for path in sorted(digests)}
    return {name.as_posix(): digests[path] for path, name in names.items()}
