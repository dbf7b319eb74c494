"""What a study works with: the ordinary runner and store, and a folder of its own."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ...measures.views.model import Context
from ...reports import Results
from ...reports.display.plotting import panels
from ...zoo.blueprint import Trained
from ...zoo.data.rows import Rows
from ...zoo.spec import parse_zoo, read_zoo
from ...zoo.support.cells import levels
from ...zoo.support.delimited import to_csv
from ...zoo.support.errors import InputError
from ...zoo.support.files import write_atomically
from ...zoo.support.fingerprints import digest, fingerprint
from ...zoo.zoo import Zoo
from ..engine.columns import columns_for
from ..engine.runner import Runner
from ..model_sets.zoos import ZooModels
from ..settings import Settings

Grid = dict[str, Any]
_NETWORKS = "resnet"
_STUDIED_AXES = ("lr", "batch_size", "weight_decay")


@dataclass(frozen=True)
class Subject:
    """What a probe is given: one trained model with its rows, and where to compute."""

    trained: Trained
    train: Rows
    test: Rows
    context: Context


def _call_probe(function: Callable[..., Any], options: dict[str, Any], *subject: Any) -> Any:
    return function(Subject(*subject), **options)


@dataclass(frozen=True)
class Experiment:
    """
    Attributes:
        table: a row a model, with its axes, `seed`, `status`, errors, gap and measures.
    """

    table: pd.DataFrame
    results: Results
    model_set: ZooModels

    @property
    def axes(self) -> list[str]:
        return self.results.manifest["axes"]


@dataclass
class StudyContext:
    name: str
    settings: Settings
    runner: Runner
    data: str | None
    train_size: int | None
    seeds: int | None
    suite: str
    zoo: str | None = None
    failures: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return Path(self.settings.out) / "studies" / self.name

    def networks(self, measures: Sequence[str]) -> Experiment:
        """The zoo that varies the learning rate, the batch size and the weight decay."""
        if missing := [axis for axis in _STUDIED_AXES if axis not in read_zoo(self.zoo or _NETWORKS).axes]:
            raise InputError(f"this study needs a zoo that varies {missing[0]}, and {self.zoo} does not")
        return self.run(self.zoo or _NETWORKS, measures)

    def network_grid(self, **own: Any) -> Grid:
        """A study's own settings. A zoo that the user chose has the last word on those that it does not vary."""
        if self.zoo is None:
            return own
        fixed = {
            key: value for key, value in read_zoo(self.zoo).source["grid"][0].items() if not isinstance(value, list)
        }
        return own | {key: value for key, value in fixed.items() if not isinstance(own.get(key), list)}

    def open(self, name: str, grids: list[Grid] | None = None) -> Zoo:
        """A zoo of these grids, or else the one of this name, with the user's changes of scale."""
        spec = read_zoo(name if grids is None else self.zoo or _NETWORKS)
        source = spec.source if grids is None else {"name": name, "data": spec.source["data"], "grid": grids}
        scaled = []
        for grid in source["grid"]:
            changes = {"train_size": self.train_size, "seeds": self.seeds}
            # A list is an axis, or seeds that the study chose, and stays.
            scaled.append(grid | {k: v for k, v in changes.items() if v and not isinstance(grid.get(k), list)})
        # The studies use no rows besides those for training and testing.
        data = self.data or source["data"]
        if isinstance(data, dict):
            unused = ("shifted", "unlabelled_size", "validation_size")
            data = {key: value for key, value in data.items() if key not in unused}
        return Zoo(
            parse_zoo(source | {"data": data, "grid": scaled}, spec.folder if spec.file and not self.data else Path())
        )

    def run(
        self, name: str, measures: Sequence[str | Callable[..., Any]], grids: list[Grid] | None = None
    ) -> Experiment:
        settings = replace(self.settings, measures=measures)
        model_set = ZooModels(self.open(name, grids), self.runner.store, settings)
        outcome = self.runner.run([model_set], *columns_for(settings), subfolder=f"studies/{self.name}")
        self.failures += outcome.failures
        (results,) = outcome.results
        axes = {
            f"hp.{axis}": levels(results.table[f"hp.{axis}"], ".").infer_objects() for axis in results.manifest["axes"]
        }
        table = results.table.assign(**axes, status=results.models["status"])
        return Experiment(table.rename(columns=lambda c: c.removeprefix("hp.")), results, model_set)

    def probe(
        self, experiment: Experiment, function: Callable[..., Any], rows: Sequence[int] | None = None, **options: Any
    ) -> dict[int, Any]:
        """What `function(subject, **options)` gives for each model that trained, or for those in `rows` of the table.

        It runs in the workers, and its answers, which JSON must be able to hold, are stored.
        """
        trained = experiment.table.index[experiment.table["status"] == "ok"]
        rows = [row for row in (trained if rows is None else rows) if row in trained]
        code = fingerprint(Path(function.__code__.co_filename), with_gapbench=True)
        arguments = {name: value.identity if isinstance(value, Rows) else value for name, value in options.items()}
        key = digest(function.__name__, code, arguments, self.settings.seed)
        models = [experiment.model_set.models[row] for row in rows]
        answers = self.runner.probe(experiment.model_set, models, partial(_call_probe, function, options), key)
        self.failures += self.runner.outcome.failures
        return {row: answer for row, answer in zip(rows, answers, strict=True) if answer is not None}

    def class_names(self) -> list[Any]:
        return sorted(set(self.open("classes", [{"model": "tree"}]).data.train.labels.tolist()))

    def save(self, name: str, table: pd.DataFrame) -> None:
        write_atomically(self.folder / f"{name}.csv", to_csv(table).encode())

    def figure(self, name: str, count: int = 1, **layout: Any) -> AbstractContextManager[list[Any]]:
        return panels(self.folder / f"{name}.png", count, **layout)
