"""The values of measures on one set of models, which is what the formula of a score reads."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ...zoo.support.cells import level_text, ordered_levels
from .correlations import Bootstrap, Resampled
from .health import Health
from .measure_info import MeasureInfo
from .score_matrix import ScoreMatrix, group_numbers


@dataclass(frozen=True, kw_only=True)
class Measurements:
    """
    Attributes:
        values: a row a model and a column a measure; NaN where there is no value.
        target: the gap, or whatever else is predicted; all finite.
        hparams: a row a model. Models that agree on all of them are seeds of one configuration.
        remarks: what was left out, and why.
        labels: the models' names.
        stderrs: like `values`, the standard error of each over the measures' random draws.
        validation: a row a model and a column a labelled row. The mean of any columns estimates the target.
        kind: `networks`, `sklearn`, or both.
        data_set: what the models were trained on. Without it, they count as having a data set of their own.
    """

    name: str
    values: pd.DataFrame
    target: pd.Series
    hparams: pd.DataFrame
    measures: dict[str, MeasureInfo]
    test_size: int | None = None
    test_error: pd.Series | None = None
    labels: pd.Series | None = None
    stderrs: pd.DataFrame | None = None
    validation: pd.DataFrame | None = None
    average_seeds: bool = False
    log: bool = False
    kind: str = ""
    data_set: str = ""
    title: str = ""
    joins_leaderboard: bool = True
    health: Health | None = None
    remarks: tuple[str, ...] = ()
    _resamples: dict[tuple[str, str, bytes], Resampled] = field(default_factory=dict, init=False, repr=False)
    _notes: dict[str, dict[str, str]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def levels(self) -> list[list[object]]:
        """The values of each hyperparameter, in order."""
        return [ordered_levels(column) for _, column in self.hparams.items()]

    @cached_property
    def _level_numbers(self) -> np.ndarray:
        numbers = np.zeros(self.hparams.shape, int)
        for i, known in enumerate(self.levels):
            numbers[:, i] = pd.Index(known, dtype=object).get_indexer(self.hparams.iloc[:, i])
        return numbers

    @cached_property
    def configuration(self) -> np.ndarray:
        """Numbered by content, so that sorting a table does not change the bootstrap's draws."""
        if len(self.hparams.columns):
            return group_numbers(self._level_numbers)
        return np.argsort(np.lexsort([*self.values.to_numpy(float).T, self.target.to_numpy(float)]))

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        return Bootstrap(int(self.configuration.max(initial=0)) + 1)

    @cached_property
    def configurations(self) -> int:
        return len(np.unique(self.configuration))

    @property
    def n(self) -> int:
        return self.configurations if self.average_seeds else len(self.target)

    def matrix(self, names: list[str]) -> ScoreMatrix:
        """The models that have a value for each of these measures."""
        values, target = self.values[names].to_numpy(float), self.target.to_numpy(float)
        matrix = ScoreMatrix(
            names=tuple(names),
            values=values,
            target=target,
            axes=self._level_numbers,
            configuration=self.configuration,
            test_error=target if self.test_error is None else self.test_error.to_numpy(float),
            models=np.arange(len(target)),
        ).on_rows(np.isfinite(values).all(1))
        return matrix.averaged() if self.average_seeds else matrix

    def note(self, measure: str, subject: str, text: str) -> None:
        """Record why a measure lacks a score, an interval or a logarithm."""
        self._notes.setdefault(measure, {})[subject] = text

    def why_no(self, measure: str, score: str) -> str:
        return self._notes.get(measure, {}).get(score, "")

    def directions(self, matrix: ScoreMatrix) -> np.ndarray:
        return np.array([self.measures[name].direction for name in matrix.names])

    def linear_values(self, matrix: ScoreMatrix) -> np.ndarray:
        """The values that Pearson and the regressions see."""
        if not self.log:
            return matrix.values
        values = matrix.values.copy()
        for name, column in zip(matrix.names, values.T, strict=True):
            if (column > 0).all() and not name.startswith("log_"):
                np.log(column, out=column)
            else:
                self.note(name, "log", "not positive, or a logarithm already")
        return values

    def describe(self, models: np.ndarray) -> str:
        """The first of some models that a measure ties, by its name and its hyperparameters."""
        first = int(models[0])
        settings = [f"{axis}={level_text(level)}" for axis, level in self.hparams.iloc[first].items()]
        name = [] if self.labels is None or self.average_seeds else [str(self.labels.iloc[first])]
        text = " ".join(name + settings) or f"row {first + 1}"
        return text if len(models) == 1 else f"{text}, tied with {len(models) - 1} more"

    def bootstrapped(self, score: str, matrix: ScoreMatrix) -> list[Resampled]:
        """A correlation of each of the measures, on the resamples that all measures share."""
        keys = [(score, name, matrix.models.tobytes()) for name in matrix.names]
        if new := [key for key in keys if key not in self._resamples]:
            some = matrix.only([name for _, name, _ in new])
            values = self.linear_values(some) if score == "pearson" else some.values
            found = self._bootstrap.run(score, values, some.target, some.configuration)
            self._resamples.update(zip(new, found, strict=True))
        return [self._resamples[key] for key in keys]
