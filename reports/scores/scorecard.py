"""Every score of every measure on one set of models."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ...zoo.support.errors import InputError
from ...zoo.support.names import named
from ...zoo.support.reasons import Cause, Reason
from . import controlled, correlations, regression
from .correlations import CORRELATIONS, Resampled
from .definitions import SCORES, Formula, Score
from .health import noise_ceiling, test_stderr
from .measure_info import matching
from .measurements import Measurements
from .sampling_noise import budget_needed, noise_ratios
from .score_matrix import NoScore, ScoreMatrix
from .verdicts import compared_by, verdicts

_FEWEST_MODELS = 3


@dataclass(frozen=True, kw_only=True)
class Scorecard(Measurements):
    """Scores are computed when first asked for. One that does not exist is NaN, with its reason in `notes`."""

    _computed: dict[Formula, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _matrices(self) -> list[ScoreMatrix]:
        """Measures grouped by the models they cover, so that each group is scored at once."""
        groups: dict[bytes, list[str]] = {}
        for name, present in zip(self.values, np.isfinite(self.values.to_numpy(float)).T, strict=True):
            groups.setdefault(present.tobytes(), []).append(name)
        return [self.matrix(names) for names in groups.values()]

    @cached_property
    def obstacles(self) -> dict[str, Reason]:
        """The measures that have no score at all, each with the reason."""
        found = {}
        for matrix in self._matrices:
            for name, values in zip(matrix.names, matrix.values.T, strict=True):
                if len(self.target) and not len(values):
                    found[name] = self.measures[name].missing
                elif obstacle := _obstacle(values, matrix.target):
                    found[name] = obstacle
        return found

    @cached_property
    def _overview(self) -> pd.DataFrame:
        """Each measure's `n`, and whether it covers every model."""
        sizes = {name: len(matrix) for matrix in self._matrices for name in matrix.names}
        columns = {
            "family": [self.measures[name].family for name in self.values],
            "direction": [self.measures[name].direction for name in self.values],
            "n": [sizes[name] for name in self.values],
            "complete": np.isfinite(self.values.to_numpy(float)).all(0),
        }
        return pd.DataFrame(columns, self.values.columns.rename("measure"))

    def column(self, score: str) -> pd.DataFrame:
        """One score with what belongs to it: its interval, its axes, or its environments."""
        declared = SCORES[score]
        if declared.formula not in self._computed:
            self._computed[declared.formula] = self._compute(declared)
        return self._computed[declared.formula]

    def _compute(self, score: Score) -> pd.DataFrame:
        found = {column: dict.fromkeys(self.values.columns, np.nan) for column in score.columns(list(self.hparams))}
        for matrix in self._matrices:
            names = [name for name in matrix.names if name not in self.obstacles or not score.needs_ranking]
            if not names:
                continue
            try:
                columns = score.formula(self, matrix.only(names))
            except NoScore as reason:
                for name in names:
                    self.note(name, score.name, str(reason))
            else:
                for column, values in columns.items():
                    found[column].update(zip(names, values, strict=True))
        return pd.DataFrame(found, self._overview.index)

    def resampled(self, score: str, matrix: ScoreMatrix) -> list[Resampled]:
        """A score of each of the matrix's measures, with resamples if it is a correlation."""
        if score in CORRELATIONS:
            return self.bootstrapped(score, matrix)
        scores = self.credited(score)[list(matrix.names)]
        return [Resampled(float(value), np.full(correlations.DRAWS, np.nan), self.configurations) for value in scores]

    def credited(self, score: str) -> pd.Series:
        """A score as it is shown and ranked. A line that slopes against the measure's direction earns no R²."""
        scores = self.column(score)[score]
        if score != "r2":
            return scores
        return scores.mask(self.column("pearson")["pearson"] * self._overview["direction"] < 0, 0.0)

    @cached_property
    def by_axis(self) -> pd.DataFrame:
        """A row for each measure that covers every model, and a column for each axis along which the target moves.

        A cell is τ over the settings of that axis, with the other axes fixed and the seeds averaged.
        """
        names = list(self._overview.index[self._overview["complete"]])
        if not names or self.n < 2:
            return pd.DataFrame()
        taus = controlled.granulated_by_axis(self.matrix(names).averaged())
        return pd.DataFrame(taus.T, pd.Index(names), self.hparams.columns).dropna(axis=1)

    def on_every_model(self, score: str) -> dict[str, Resampled]:
        """The score of each measure that covers all the models. A constant one gets what chance would."""
        complete = self._overview.index[self._overview["complete"]]
        scores = self.column(score)[score].to_dict()
        scored = [name for name in complete if np.isfinite(scores[name])]
        found = dict(zip(scored, self.resampled(score, self.matrix(scored)), strict=True)) if scored else {}
        chance = SCORES[score].if_constant
        for name in complete:
            if name not in found and name in self.constant and np.isfinite(chance):
                found[name] = Resampled(chance, np.full(correlations.DRAWS, chance), self.configurations)
        return found

    @cached_property
    def constant(self) -> set[str]:
        return {name for name, reason in self.obstacles.items() if reason.cause is Cause.CONSTANT}

    @cached_property
    def repeats(self) -> set[str]:
        """The per-example forms that rank the models as their measures do, since all have one training size."""
        ranks = self.values.rank()
        derived = [name for name, info in self.measures.items() if info.derived and name.removesuffix("/m") in ranks]
        return {name for name in derived if ranks[name].equals(ranks[name.removesuffix("/m")])}

    @cached_property
    def noise(self) -> pd.Series:
        """Each measure's typical standard error over its spread between models; NaN where the error is unknown."""
        if self.stderrs is None:
            return pd.Series(0.0, self.values.columns)
        ratios = noise_ratios(self.values, self.stderrs, self.measures)
        return ratios.mask(ratios.index.isin(list(self.obstacles)), 0.0)

    def table(self, scores: Iterable[str] = SCORES) -> pd.DataFrame:
        """A row a measure, best first by the first score. Only measures that cover every model get a `rank`."""
        scores = [named(score, SCORES, "score") for score in scores]
        table = pd.concat([self._overview, *map(self.column, scores)], axis=1)
        table = table.loc[:, ~table.columns.duplicated()]
        merit = SCORES[scores[0]].merit(self.credited(scores[0]), table["direction"]).round(12)
        table["rank"] = ranks_of(merit.where(table["complete"]), self.repeats)
        table["settings"] = [self.measures[name].settings for name in table.index]
        table["needs"] = [self.measures[name].needs_text for name in table.index]
        table["budget_needed"] = [budget_needed(self.noise[name], self.measures[name]) for name in table.index]
        subjects = {"log", "intervals", *table.columns}
        table["notes"] = [self._notes_on(str(name), complete, subjects) for name, complete in table["complete"].items()]
        order = np.lexsort((-merit.fillna(-np.inf), table["rank"].isna()))
        last = ["rank", "direction", "family", "notes", "settings", "needs", "budget_needed"]
        first = ["n", *(column for column in table if column not in (*self._overview, *last))]
        return table.iloc[order][first + last]

    def _notes_on(self, name: str, complete: bool, subjects: set[str]) -> str:
        if name in self.obstacles:
            return str(self.obstacles[name])
        notes = [f"{subject}: {text}" for subject, text in self._notes.get(name, {}).items() if subject in subjects]
        if np.isnan(self.noise[name]):
            notes.append("it draws at random but gives no standard error, so its interval leaves out --seed")
        if not complete:
            notes.insert(0, f"not ranked: some models have no value ({self.measures[name].missing})")
        return "; ".join(notes)

    @cached_property
    def ceiling(self) -> float:
        """The tau that test-set noise leaves to a perfect measure; NaN without the test set's size."""
        if self.test_size is None or self.n < _FEWEST_MODELS or self.target.abs().max() > 1:
            return np.nan
        error = (self.target if self.test_error is None else self.test_error).to_numpy(float)
        variance = test_stderr(error, self.test_size) ** 2
        if self.average_seeds:
            seeds = np.bincount(self.configuration)
            variance = np.bincount(self.configuration, variance) / seeds**2
        return noise_ceiling(self.matrix([]).target, np.sqrt(variance))

    @cached_property
    def tau_by_labels(self) -> pd.Series:
        """The mean τ of the error on random labelled rows, by their number; empty without validation rows."""
        if self.validation is None or self.n < _FEWEST_MODELS:
            return pd.Series(dtype=float)
        return correlations.tau_by_sample_size(self._by_unit(self.validation), self.matrix([]).target)

    def _by_unit(self, table: pd.DataFrame) -> np.ndarray:
        """A row for each thing that is scored: a model, or a configuration if seeds are averaged."""
        return (table.groupby(self.configuration).mean() if self.average_seeds else table).to_numpy(float)

    def joint(self, measures: Iterable[str]) -> pd.DataFrame:
        """One regression on several measures, with each one's share of its R²."""
        names: list[str] = []
        for wanted in measures:
            if wanted in self.measures:
                names.append(wanted)
            else:
                names += matching([wanted], self.measures) or [named(wanted, self.measures, "measure")]
        names = list(dict.fromkeys(names))
        matrix = self.matrix(names)
        return regression.joint_regression(self.linear_values(matrix), matrix.target, names).set_index("measure")

    def versus(self, measure: str, score: str = "kendall") -> pd.DataFrame:
        """Is `measure` better than each other one? Paired over the same resamples, and corrected by Holm's method."""
        measure = named(measure, self.measures, "measure")
        if obstacle := self.obstacles.get(measure):
            raise InputError(f"{measure} has no score on {self.name}: {obstacle}")
        pairs, sizes = {}, {}
        for other in self.values.columns.drop(measure):
            matrix = self.matrix([measure, other])
            if not any(_obstacle(values, matrix.target) for values in matrix.values.T):
                ours, theirs = map(Resampled.times, self.resampled(compared_by(score), matrix), self.directions(matrix))
                pairs[other], sizes[other] = [(ours, theirs)], len(matrix)
        table = verdicts(pairs, [self.name])
        table.insert(0, "n", pd.Series(sizes, dtype=int))
        return table


def data_sets_of(cards: list[Scorecard]) -> list[str]:
    return [card.data_set or card.name for card in cards]


def ranks_of(merits: pd.Series, repeats: Iterable[str]) -> pd.Series:
    """A per-example form that only repeats its measure shares that one's rank, and pushes no other down."""
    counted = np.sort(merits.drop(index=list(repeats), errors="ignore").dropna().to_numpy(float))
    better = len(counted) - np.searchsorted(counted, merits.to_numpy(float), side="right")
    return pd.Series(1 + better, merits.index).where(merits.notna()).astype("Int64")


def _obstacle(values: np.ndarray, target: np.ndarray) -> Reason | None:
    if len(values) < _FEWEST_MODELS:
        return Reason(Cause.NOTHING_TO_RANK, f"fewer than {_FEWEST_MODELS} models")
    if _is_constant(target):
        return Reason(Cause.NOTHING_TO_RANK, "the target is constant")
    return Reason(Cause.CONSTANT, "constant") if _is_constant(values) else None


def _is_constant(values: np.ndarray) -> bool:
    # Averaging equal numbers can leave them a rounding error apart.
    return values.max() - values.min() <= 1e-14 * np.abs(values).max()
