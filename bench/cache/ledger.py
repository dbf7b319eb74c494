"""One set of models in the store: what it lacks, and its result files."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...reports import Results
from ...reports.result_files import EARLIER, FILE_NAMES, file_checksum, intact_results, vouched_checksums
from ...zoo.support.files import remove_leftovers, write_if_changed
from ...zoo.support.reads import file_digest
from .entries import UNLABELLED, Entry
from .records import Record
from .recovery import entries_in, restore
from .sets import ModelSet, is_among
from .store import Fact, Store
from .tabulation import Row, tabulate

if TYPE_CHECKING:
    from .keys import Column


class Missing(NamedTuple):
    """What is still to be computed of one model: its errors on some parts of the data, and some values."""

    parts: list[str]
    columns: "list[Column]"

    def __bool__(self) -> bool:
        return bool(self.parts or self.columns)

    def name_of(self, step: int) -> str:
        """The parts come first, and then the columns. It is empty after the last."""
        if step < len(self.parts):
            return self.parts[step]
        place = step - len(self.parts)
        return self.columns[place].name if place < len(self.columns) else ""


class Ledger:
    """Failures count as missing, so the next run tries them again."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._records: dict[str, Record] = {}
        self._reads: dict[str, dict[str, str]] = {}

    def record(self, model: str) -> Record:
        if model not in self._records:
            self._records[model] = Record(self.store, model)
        return self._records[model]

    def note_reads(self, entries: list[Entry], columns: "list[Column]") -> None:
        """Look at the data files that these plugins read when they last ran, since they may have changed."""
        plugins = {column.key: column.measure.file.parent for column in columns if not column.measure.built_in}
        names: dict[str, set[str]] = {key: set() for key in plugins}
        for entry in entries:
            for (_, key), facts in self.record(entry.id).values.items():
                if key in plugins:
                    names[key].update(name for fact in facts for name in fact.get("reads", ()))
        for key, home in plugins.items():
            self._reads[key] = {name: file_digest(home / name) for name in sorted(names[key])}

    def described(self, columns: "list[Column]", entries: list[Entry]) -> list[Fact]:
        return [self._described(column, entries) for column in columns]

    def _described(self, column: "Column", entries: list[Entry]) -> Fact:
        """With what each model is `given`, so that the column outlasts a run on other inputs or other models."""
        described = column.entry | {"reads": self._reads.get(column.key, {})}
        if UNLABELLED in (needs := column.measure.needs) or any(entry.sample for entry in entries):
            described["given"] = {entry.id: entry.given(needs) for entry in entries}
        return described

    def has_diverged(self, entry: Entry) -> bool:
        record = self.record(entry.id)
        return (record.trouble(record.weights, entry.rows) or {}).get("status") == "diverged"

    def missing(self, entry: Entry, columns: "list[Column]") -> Missing:
        record = self.record(entry.id)
        weights = record.weights
        if self.has_diverged(entry):
            return Missing([], [])

        def is_missing(fact: Fact | None) -> bool:
            return fact is None or fact["status"] == "error"

        # A sweep may hold the value that the plain column has.
        distinct = {column.key: column for column in columns}.values()
        parts = dict(entry.rows)
        if not any(UNLABELLED in column.measure.needs for column in columns):
            parts.pop(UNLABELLED, None)
        return Missing(
            [part for part, rows in parts.items() if is_missing(record.errors.get((weights, rows)))],
            [column for column in distinct if is_missing(self._value(entry, column))],
        )

    def _value(self, entry: Entry, column: "Column") -> Fact | None:
        record, reads = self.record(entry.id), self._reads.get(column.key, {})
        return record.value(record.weights, column.key, reads, entry.given(column.measure.needs))

    def forget_lost_outputs(self, entries: list[Entry]) -> None:
        """So that outputs whose file is gone or damaged count as missing."""
        for entry in entries:
            record = self.record(entry.id)
            key = record.weights, entry.rows.get(UNLABELLED, "")
            if (stored := record.errors.get(key, {}).get("outputs")) and self.store.outputs(stored) is None:
                del record.errors[key]

    def add_errors(self, entry: Entry, part: str, fact: Fact) -> None:
        record = self.record(entry.id)
        record.add("errors", {"weights": record.weights, "rows": entry.rows[part]} | fact)

    def add_value(self, entry: Entry, column: "Column", fact: Fact) -> None:
        record = self.record(entry.id)
        made_by = {name: column.entry[name] for name in ("measure", "key", "options", "seed", "budget")}
        if given := entry.given(column.measure.needs):
            made_by["given"] = given
        record.add("value", {"weights": record.weights} | made_by | fact)
        if reads := fact.get("reads"):
            self._reads[column.key] = self._reads.get(column.key, {}) | reads

    def recover(self, model_set: ModelSet) -> None:
        """Take in whatever the set's result files hold and the store does not."""
        folder = self.store.out / model_set.name
        for results in filter(None, map(intact_results, (folder, folder / EARLIER))):
            restore(results, self.record)
            known = {entry.id for entry in model_set.entries + model_set.former}
            model_set.former += {entry.id: entry for entry in entries_in(results) if entry.id not in known}.values()
            shown = results.manifest["measures"]
            # The runs that have a suffix are the earlier ones.
            oldest_first = sorted(shown, key=lambda name: shown[name]["name"] == name)
            unknown = [shown[name] for name in oldest_first if not is_among(shown[name], model_set.columns)]
            model_set.columns = unknown + model_set.columns

    def publish(self, model_set: ModelSet, say: Callable[[str], None]) -> Results:
        """Write the set's result files. The models that it no longer holds go to a folder inside its own."""
        columns = [column for column in model_set.columns if column["key"] not in model_set.dropped]
        manifest = model_set.manifest | {"zoo": Path(model_set.name).name}
        current = [Row(entry, self.record(entry.id), self.record(entry.id).weights) for entry in model_set.entries]
        results = tabulate(current, columns, manifest)
        folder = self.store.out / model_set.name
        files = {folder / name: content for name, content in results.files().items()}
        if earlier := self._earlier_rows(model_set):
            axes = list(dict.fromkeys(axis for row in earlier for axis in row.entry.hparams))
            about = {"zoo": EARLIER, "axes": axes, "description": f"Models that {manifest['zoo']} no longer holds"}
            earlier_results = tabulate(earlier, columns, manifest | about, keep_empty=False)
            files |= {folder / EARLIER / name: content for name, content in earlier_results.files().items()}
        self._write(model_set, files, say)
        return results

    def _earlier_rows(self, model_set: ModelSet) -> list[Row]:
        rows, labels = [], set()
        present = {entry.id for entry in model_set.entries}
        for entry in model_set.entries + model_set.former:
            record = self.record(entry.id)
            for weights in dict.fromkeys(weights for weights, _ in record.values):
                if entry.id not in present or weights != record.weights:
                    label = f"{entry.label} {weights[:6]}" if entry.label in labels else entry.label
                    labels.add(label)
                    rows.append(Row(replace(entry, label=label), record, weights))
        return rows

    def _write(self, model_set: ModelSet, files: dict[Path, bytes], say: Callable[[str], None]) -> None:
        folder = self.store.out / model_set.name
        ours = {*model_set.written, *vouched_checksums(folder), *vouched_checksums(folder / EARLIER)}
        checksums = [file_checksum(content) for content in files.values()]
        on_disk = {}
        for place in (folder, folder / EARLIER):
            remove_leftovers(place)
            on_disk |= {
                path: file_checksum(path.read_bytes()) for name in FILE_NAMES if (path := place / name).is_file()
            }
        for path, checksum in list(on_disk.items()):
            if checksum not in ours and checksum not in checksums:
                say(f"{path} was changed outside gapbench, and is kept as {_set_aside(path).name}")
                del on_disk[path]
        # Saved first, so that a run killed between two files does not take them for the user's.
        model_set.written = sorted({*on_disk.values(), *checksums})
        model_set.save(self.store)
        for path, content in files.items():
            write_if_changed(path, content)
        for path in on_disk.keys() - files.keys():  # the earlier models are all back in the set
            path.unlink()


def _set_aside(path: Path) -> Path:
    names = (f"{path.stem}.edited{f'-{number}' if number > 1 else ''}{path.suffix}" for number in count(1))
    return path.rename(next(free for name in names if not (free := path.with_name(name)).exists()))
