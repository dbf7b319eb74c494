"""What the store knows of a model: how it was trained, its errors on sets of rows, and its values."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class Record:
    """Errors and values belong to particular weights, since training again may give a model others.

    Attributes:
        weights: their hash.
        status: `error` until a worker says otherwise, so that a record that was planned also reports a failure.
        content: the bytes of a file that belongs to the record. They are stored beside it.
    """

    weights: str = ""
    status: str = "error"
    reason: str = ""
    device: str | None = None
    threads: int | None = None
    versions: dict[str, str] | None = None
    content: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Training(Record):
    """One that is `restored` came from result files, and may be older than those before it."""

    kind: Literal["model"] = "model"
    steps: int | None = None
    seconds: float | None = None
    losses: list[float] | None = None
    restored: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Errors(Record):
    """On labelled `rows`. For unlabelled ones, it holds the hash of the model's `outputs` instead."""

    kind: Literal["errors"] = "errors"
    rows: str
    error: float | None = None
    loss: float | None = None
    size: int | None = None
    mistakes: str | None = None
    outputs: str | None = None
    fit_seconds: float | None = None


@dataclass(frozen=True, kw_only=True)
class Value(Record):
    """
    Attributes:
        key: that of its column. `measure`, `options`, `seed` and `budget` spell it out for people.
        given: identifies what the measure was handed that neither the model's id nor the key covers: the unlabelled
            rows, the other models' outputs, and a sample of the training rows.
        reads: the digest of each data file that a plugin read.
        format: 1 if a store of that format held it.
    """

    kind: Literal["value"] = "value"
    key: str
    given: str = ""
    value: float = math.nan
    stderr: float = math.nan
    seconds: float = 0.0
    reads: dict[str, str] | None = None
    measure: str | None = None
    options: dict[str, Any] | None = None
    seed: int | None = None
    budget: float | None = None
    format: int | None = None


@dataclass(frozen=True, kw_only=True)
class Answer(Record):
    """Of a study's probe, which may look at the test `rows`."""

    kind: Literal["probe"] = "probe"
    key: str
    rows: str
    answer: Any = None


@dataclass(frozen=True, kw_only=True)
class Alias(Record):
    """The id that the `model` was given by an earlier release, and keeps. A `successor` is today's id for this one."""

    kind: Literal["alias"] = "alias"
    model: str
    successor: str | None = None


class History:
    """The records of one model. A later one overrides an earlier one about the same thing."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.trainings: list[Training] = []
        self.errors: dict[tuple[str, str], Errors] = {}
        self.values: dict[tuple[str, str, str], Value] = {}
        self.answers: dict[tuple[str, str, str], Answer] = {}
        self.alias: Alias | None = None
        self.training = Training(reason="not trained yet")
        """The last that succeeded, or else the last that failed."""
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        match record:
            case Value():
                self.values[record.weights, record.key, record.given] = record
            case Errors():
                self.errors[record.weights, record.rows] = record
            case Answer():
                self.answers[record.weights, record.key, record.rows] = record
            case Alias():
                self.alias = record
            case Training():
                self.trainings.insert(0 if record.restored else len(self.trainings), record)
                self.training = ([one for one in self.trainings if one.status == "ok"] or self.trainings)[-1]

    @property
    def weights(self) -> str:
        """Empty if the model has never been trained."""
        return self.training.weights if self.training.status == "ok" else ""

    def training_of(self, weights: str) -> Training:
        return next((one for one in reversed(self.trainings) if one.weights == weights), self.training)

    def trouble(self, weights: str, rows: Iterable[str]) -> Record | None:
        """The record that says why the model has no gap: it could not be trained or run, or it diverged."""
        records = [self.training_of(weights), *(self.errors.get((weights, identity)) for identity in rows)]
        return next((record for record in records if record and record.status != "ok"), None)
