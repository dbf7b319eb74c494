"""What one folder of results shows: its models, and the columns that were run for them."""

from dataclasses import dataclass, field, replace
from typing import Any

UNLABELLED = "unlabelled"


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """
    Attributes:
        label: what the tables call it.
        hparams: its value on each axis, as text.
        kind: `networks` or `sklearn`.
        rows: the identity of each part of the data: `train`, `test`, `test.NAME`, `validation` and `unlabelled`.
        sample: the identity of the training rows that the measures read, if `id` does not depend on all of them.
        task: equal for peers, which answer one question about the same rows.
    """

    id: str
    label: str
    seed: int | None
    hparams: dict[str, str]
    kind: str
    rows: dict[str, str]
    sample: str = ""
    task: str = ""


@dataclass(frozen=True, kw_only=True)
class Column:
    """A measure with all its settings, as the store and a manifest describe it.

    Attributes:
        code: the version of a built-in measure, or the fingerprint of a plugin.
        revision: counts the times that a plugin's values changed while its fingerprint did not.
        key: what its values are stored under. It follows from the measure, its code and revision, and its settings.
        settings: those that are not at their defaults, as text.
        counts: the options that are sample counts.
        reads: the digest of each data file that a plugin has read.
        given: by model id, the `given` of that model's `Value` in this column.
    """

    name: str
    measure: str
    code: str
    revision: int = 0
    key: str
    options: dict[str, Any]
    seed: int
    budget: float
    features: str | None = None
    settings: str = ""
    direction: int = 1
    family: str = "plugins"
    per_example: str | None = None
    estimates: str | None = None
    needs: list[str] = field(default_factory=list)
    counts: list[str] = field(default_factory=list)
    title: str = ""
    summary: str = ""
    definition: str = ""
    reads: dict[str, str] = field(default_factory=dict)
    given: dict[str, str] = field(default_factory=dict)


@dataclass
class Folder:
    """
    Attributes:
        name: its path from the output folder.
        asked_name: the name that its model set was given, which another set may have taken first.
        origin: the spec file or the checkpoints that it came from, from the output folder; None if that is not known.
        manifest: what its result files say of the set as a whole.
        former: the models that it held in earlier runs and holds no longer.
        columns: all that were ever run for it, the latest last.
        dropped: the keys of the columns that the user does not want to see.
        written: checksums of the result files that we wrote, by which we know them from the user's.
    """

    name: str
    asked_name: str
    origin: list[str] | None = None
    manifest: dict[str, Any] = field(default_factory=dict)
    models: list[ModelInfo] = field(default_factory=list)
    former: list[ModelInfo] = field(default_factory=list)
    columns: list[Column] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)

    def set_models(self, models: list[ModelInfo], manifest: dict[str, Any]) -> None:
        """Models that leave the set stay on as former ones. A run without test data keeps the last run's."""
        known = {model.id: model for model in self.former + self.models}
        present = {model.id for model in models}
        if not manifest["test_size"] and self.manifest.get("test_size") and present & known.keys():
            manifest = manifest | {name: self.manifest.get(name) for name in ("test_size", "overlap")}
            models = [_with_labelled_rows_of(known.get(model.id, model), model) for model in models]
        self.models, self.manifest = models, manifest
        self.former = [model for model in known.values() if model.id not in present]

    def add_column(self, column: Column) -> None:
        """Models that have left the set keep their values. Those from other peers stay in a column of their own."""
        for earlier in [one for one in self.columns if (one.name, one.key) == (column.name, column.key)]:
            if "peers" not in column.needs:
                column = replace(column, given=earlier.given | column.given)
            if earlier.given.keys() <= column.given.keys():
                self.columns.remove(earlier)
        self.columns.append(column)
        self.dropped = [key for key in self.dropped if key != column.key]

    def drop(self, columns: list[Column]) -> None:
        """Runs of the same settings by older code go too, or they would take the dropped column's place."""
        settings, keys = {(one.measure, one.settings) for one in columns}, {one.key for one in columns}
        last = max(place for place, one in enumerate(self.columns) if one.key in keys)
        self.dropped += [one.key for one in self.columns[: last + 1] if (one.measure, one.settings) in settings]


def _with_labelled_rows_of(earlier: ModelInfo, model: ModelInfo) -> ModelInfo:
    labelled = {part: rows for part, rows in earlier.rows.items() if part != UNLABELLED}
    return replace(model, rows=labelled | {part: rows for part, rows in model.rows.items() if part == UNLABELLED})


def part_column(part: str, quantity: str) -> str:
    """The name of a part's column in the result files: `test_error`, or `test_error.NAME` for `test.NAME`."""
    kind, dot, name = part.partition(".")
    return f"{kind}_{quantity}{dot}{name}"
