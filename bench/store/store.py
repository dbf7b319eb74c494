"""Models and what is known of them, on disk. docs/store.md describes the files."""

import hashlib
import json
import shutil
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import filelock
from pydantic import Field, TypeAdapter, ValidationError

from ...reports.result_files import FORMAT
from ...zoo.support.errors import InputError
from ...zoo.support.files import remove_leftovers, write_if_changed
from .folders import Column, Folder, ModelInfo
from .records import Alias, Answer, Errors, History, Record, Training, Value

RECORD = TypeAdapter(Annotated[Training | Errors | Value | Answer | Alias, Field(discriminator="kind")])
FOLDER, COLUMN = TypeAdapter(Folder), TypeAdapter(Column)


def content_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Store:
    """Only while it is `locked` does anything reach the disk. Otherwise what is put stays in memory.

    Attributes:
        format: that of the files as they are now.
        first_format: the oldest that was ever written here.
    """

    def __init__(self, out: Path | str) -> None:
        self.out, self.root = Path(out), Path(out, "store")
        self.scratch = self.root / "scratch"
        self._is_locked = False
        self._unwritten: dict[Path, bytes] = {}
        self._histories: dict[str, History] = {}
        if self.out.exists() and not self.out.is_dir():
            raise InputError(f"{self.out} is a file, not a folder for results")
        self._read_format()

    def _read_format(self) -> None:
        try:
            stated = json.loads((self.root / "format.json").read_bytes())
            self.format, self.first_format = int(stated["format"]), int(stated.get("first", stated["format"]))
        except (OSError, ValueError, KeyError, TypeError):
            # Taking it for the oldest is safe, because an upgrade leaves alone what is up to date.
            self.format = self.first_format = 1 if any(self.root.glob("records/*")) else FORMAT
        if self.format > FORMAT:
            raise InputError(f"{self.root} has format {self.format}, from a newer gapbench; this one reads {FORMAT}")

    def mark_as_current(self) -> None:
        self.format = FORMAT
        self.write(self.root / "format.json", json.dumps({"format": FORMAT, "first": self.first_format}).encode())

    @contextmanager
    def locked(self, say: Callable[[str], None]) -> Generator[None]:
        """A second run waits for the first, and then finds its work done."""
        (self.root / "records").mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.root / "lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"Waiting for another run that is writing to {self.out}")
            lock.acquire()
        try:
            self._is_locked = True
            self._read_format()
            self.clear_scratch()
            for folder in (*self.out.glob("*/"), *self.root.glob("*/")):
                remove_leftovers(folder)
            yield
        finally:
            self._is_locked = False
            self.clear_scratch()
            lock.release()

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def path(self, kind: str, name: str, suffix: str = "safetensors") -> Path:
        """Ids also come from result files, which may be someone else's, so none may lead out of the store."""
        return self.root / kind / f"{quote(name, safe='')}.{suffix}"

    def read(self, path: Path) -> bytes:
        """Empty if there is no such file."""
        return self._unwritten.get(path) or (path.read_bytes() if path.is_file() else b"")

    def write(self, path: Path, content: bytes) -> None:
        if self._is_locked:
            write_if_changed(path, content)
        else:
            self._unwritten[path] = content

    def read_document(self, path: Path) -> dict[str, Any] | None:
        """None if it is missing or damaged."""
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            content = json.loads(self.read(path))
            return content if content.pop("checksum") == content_hash(json.dumps(content).encode()) else None
        return None

    def write_document(self, path: Path, content: dict[str, Any]) -> None:
        """As JSON that carries a checksum of its own content."""
        self.write(path, json.dumps(content | {"checksum": content_hash(json.dumps(content).encode())}).encode())

    def lines(self, model: str) -> Iterator[bytes]:
        """The JSON of its records. A line that was cut short or altered is passed over, so its work is done again."""
        for line in self.read(self.path("records", model, "jsonl")).splitlines():
            checksum, _, text = line.partition(b" ")
            if text and checksum == _checksum(model, text):
                yield text

    def history(self, model: str) -> History:
        if model not in self._histories:
            self._histories[model] = History(())
            for line in self.lines(model):
                with suppress(ValidationError):  # a line of format 1, which an upgrade converts
                    self._histories[model].add(RECORD.validate_json(line))
        return self._histories[model]

    def put(self, model: str, record: Record) -> None:
        history = self.history(model)
        if record.content is not None:
            is_outputs = isinstance(record, Errors)
            path = self.path("outputs", content_hash(record.content)) if is_outputs else self.path("models", model)
            self.write(path, record.content)
        if self._is_locked:
            with self.path("records", model, "jsonl").open("ab") as file:
                file.write(_line(model, record))
        history.add(RECORD.validate_python(_fields(record)) if record.content else record)

    def replace_history(self, model: str, records: list[Record]) -> None:
        self.write(self.path("records", model, "jsonl"), b"".join(_line(model, record) for record in records))
        self._histories[model] = History(records)

    def weights_of(self, model: str) -> bytes | None:
        """The stored model, if it is there and whole."""
        content = self.read(self.path("models", model))
        return content if content_hash(content) == self.history(model).weights else None

    def has_outputs(self, outputs: str) -> bool:
        return content_hash(self.read(self.path("outputs", outputs))) == outputs

    def value(self, model: ModelInfo, column: Column, weights: str | None = None) -> Value | None:
        history = self.history(model.id)
        return history.values.get((weights or history.weights, column.key, column.given.get(model.id, "")))

    def errors(self, model: ModelInfo, part: str, weights: str | None = None) -> Errors | None:
        history = self.history(model.id)
        return history.errors.get((weights or history.weights, model.rows.get(part, "")))

    def has_diverged(self, model: ModelInfo) -> bool:
        history = self.history(model.id)
        trouble = history.trouble(history.weights, model.rows.values())
        return trouble is not None and trouble.status == "diverged"

    def missing(self, model: ModelInfo, parts: Iterable[str], columns: Iterable[Column]) -> tuple[list[str], list[Any]]:
        """Those of the parts that lack their errors, and of the columns that lack their value. So does a failure."""
        if self.has_diverged(model):
            return [], []
        # A sweep may hold the value that the plain column has.
        distinct = {column.key: column for column in columns}.values()
        return (
            [part for part in parts if _is_missing(self.errors(model, part))],
            [column for column in distinct if _is_missing(self.value(model, column))],
        )

    @cached_property
    def folders(self) -> dict[str, Folder]:
        documents = filter(None, map(self.read_document, sorted(self.root.glob("sets/*.json"))))
        return {document["name"]: FOLDER.validate_python(document) for document in documents}

    def save(self, folder: Folder) -> None:
        self.folders[folder.name] = folder
        self.write_document(self.path("sets", folder.name, "json"), FOLDER.dump_python(folder))


def _is_missing(record: Record | None) -> bool:
    return record is None or record.status == "error"


def _fields(record: Record) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if value is not None and name != "content"}


def _line(model: str, record: Record) -> bytes:
    text = json.dumps(_fields(record), separators=(",", ":"), default=repr).encode()
    # The newline comes first, so that a line cut short by a crash does not swallow the next.
    return b"\n" + _checksum(model, text) + b" " + text


def _checksum(model: str, text: bytes) -> bytes:
    """It covers the model's id, so a record copied under another name counts for nothing."""
    return b"%08x" % zlib.crc32(text, zlib.crc32(model.encode()))
