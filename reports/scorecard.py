"""Every score of every measure on one set of models."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from . import controlled, correlations, regression
from .cells import ordered_levels
from .correlations import Bootstrap, Resampled
from .errors import NoScore, TableError, named
from .health import Health, noise_ceiling, test_stderr
from .panel import Panel, group_numbers
from .vocabulary import CORRELATIONS, SCORES, MeasureInfo, matching, merit

_FEWEST_MODELS = 3

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Scorecard:
    """Scores are computed when first asked for. One that does not exist is NaN, with its reason in `notes`.

    Attributes:
        values: a row a model and a column a measure; NaN where there is no value.
        target: the gap, or whatever else is predicted; all finite.
        hparams: a row a model. Models that agree on all of them are seeds of one configuration.
        remarks: what was left out, and why.
    """

    name: str
    values: pd.DataFrame
    target: pd.Series
    hparams: pd.DataFrame
    measures: dict[str, MeasureInfo]
    test_size: int | None = None
    test_error: pd.Series | None = None
    average_seeds: bool = False
    log: bool = False
    kind: str = ""
    title: str = ""
    health: Health | None = None
    remarks: tuple[str, ...] = ()
    _computed: dict[str, pd.DataFrame] = field(default_factory=dict, init=False, repr=False)
    _notes: dict[str, dict[str, str]] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def _axes(self) -> tuple[np.ndarray, list[list[object]]]:
        levels = [ordered_levels(column) for _, column in self.hparams.items()]
        codes = [
            pd.Index(known, dtype=object).get_indexer(self.hparams[axis])
            for axis, known in zip(self.hparams, levels, strict=True)
        ]
        return np.column_stack([np.zeros((len(self.target), 0), int), *codes]), levels

    @cached_property
    def configuration(self) -> np.ndarray:
        """Numbered by content, so that sorting a table does not change the bootstrap's draws."""
        if len(self.hparams.columns):
            return group_numbers(self._axes[0])
        return np.argsort(np.lexsort([*self.values.to_numpy(float).T, self.target.to_numpy(float)]))

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        return Bootstrap(int(self.configuration.max(initial=0)) + 1)

    @property
    def n(self) -> int:
        return len(np.unique(self.configuration)) if self.average_seeds else len(self.target)

    def panel(self, names: list[str]) -> Panel:
        """The models that have a value for each of these measures."""
        values = self.values[names].to_numpy(float)
        rows = np.isfinite(values).all(1)
        panel = Panel(values[rows], self.target.to_numpy(float)[rows], self._axes[0][rows], self.configuration[rows])
        return panel.averaged() if self.average_seeds else panel

    @cached_property
    def _panels(self) -> list[tuple[list[str], Panel]]:
        """Measures grouped by the models they cover, so that each group is scored at once."""
        groups: dict[bytes, list[str]] = {}
        for name, present in zip(self.values, np.isfinite(self.values.to_numpy(float)).T, strict=True):
            groups.setdefault(present.tobytes(), []).append(name)
        return [(names, self.panel(names)) for names in groups.values()]

    @cached_property
    def _overview(self) -> pd.DataFrame:
        """Each measure's `n`, whether it covers every model, and why it cannot be scored if it cannot."""
        rows = {}
        for names, panel in self._panels:
            complete = bool(np.isfinite(self.values[names[0]]).all())
            for name, values in zip(names, panel.values.T, strict=True):
                info = self.measures[name]
                obstacle = _obstacle(values, panel.target) if len(values) or complete else info.missing
                rows[name] = (info.family, info.direction, len(panel), complete, obstacle)
        columns = pd.Index(["family", "direction", "n", "complete", "obstacle"])
        return pd.DataFrame([rows[name] for name in self.values], self.values.columns.rename("measure"), columns)

    def _compute(self, score: str, formula: Callable[[list[str], Panel], Columns], columns: list[str]) -> pd.DataFrame:
        if score not in self._computed:
            found = {column: dict.fromkeys(self.values.columns, np.nan) for column in columns}
            for names, panel in self._panels:
                scorable = (self._overview["obstacle"][names] == "").to_numpy()
                names = np.array(names, object)[scorable].tolist()
                try:
                    scores = formula(names, replace(panel, values=panel.values[:, scorable])) if names else {}
                except NoScore as reason:
                    self._note(names, score, str(reason))
                    continue
                for column, values in scores.items():
                    found[column].update(zip(names, values, strict=True))
            self._computed[score] = pd.DataFrame(found, self._overview.index, dtype=float)
        return self._computed[score]

    def _note(self, names: list[str], score: str, text: str) -> None:
        for name in names:
            self._notes.setdefault(name, {})[score] = text

    def _linear(self, names: list[str], panel: Panel) -> np.ndarray:
        """The values that Pearson and the regressions see."""
        if not self.log:
            return panel.values
        logged = (panel.values > 0).all(0) & ~np.char.startswith(names, "log_")
        self._note(np.array(names)[~logged].tolist(), "log", "not positive, or a logarithm already")
        return np.where(logged, np.log(np.where(logged, panel.values, 1)), panel.values)

    def _resampled(self, score: str, values: np.ndarray, panel: Panel) -> Resampled:
        return self._bootstrap.run(getattr(correlations, score), values, panel.target, panel.configuration)

    def _correlation(self, score: str, names: list[str], panel: Panel) -> Columns:
        values = self._linear(names, panel) if score == "pearson" else panel.values
        results = [self._resampled(score, column, panel) for column in values.T]
        low, high = np.transpose([result.interval() for result in results])
        self._note(
            np.array(names)[np.isnan(low)].tolist(),
            "intervals",
            f"need {correlations.FEWEST_CONFIGURATIONS} configurations",
        )
        return {
            score: np.array([result.value for result in results]),
            f"{score}_low": low,
            f"{score}_high": high,
        }

    def _r2(self, names: list[str], panel: Panel) -> Columns:
        """With one measure and an intercept, least squares explains r²."""
        r, low, high = self.column("pearson").loc[names].to_numpy().T
        return {
            "r2": r**2,
            "r2_low": np.where(low * high < 0, 0, np.minimum(low**2, high**2)),
            "r2_high": np.maximum(low**2, high**2),
        }

    def _heldout(self, score: str, names: list[str], panel: Panel) -> Columns:
        def fit(*columns: np.ndarray) -> float:
            return regression.heldout_r_squared(np.column_stack(columns), panel.target, panel.configuration)

        if score == "r2_heldout":
            return {score: np.array([fit(x) for x in self._linear(names, panel).T])}
        base = regression.hyperparameter_design(self._with_axes(panel).axes, self._axes[1], panel.configuration)
        return {score: np.array([fit(base, x) for x in self._linear(names, panel).T]) - fit(base)}

    def _with_axes(self, panel: Panel) -> Panel:
        if not panel.axes.shape[1]:
            raise NoScore("needs hyperparameters")
        return panel

    def _granulated(self, names: list[str], panel: Panel) -> Columns:
        by_axis = controlled.granulated_by_axis(self._with_axes(panel))
        if not np.isfinite(by_axis).any():
            raise NoScore("no two models differ in one hyperparameter alone")
        return dict(
            zip(
                self._column_names("granulated_kendall"),
                [controlled.mean_of_existing(by_axis), *by_axis],
                strict=True,
            )
        )

    def _directions(self, names: list[str]) -> np.ndarray:
        return np.array([self.measures[name].direction for name in names])

    def _sign_error(self, names: list[str], panel: Panel) -> Columns:
        errors = controlled.sign_errors(self._with_axes(panel), self._directions(names), self.test_size)
        return {
            "sign_error": errors.mean(0),
            "sign_error_max": errors.max(0),
            "environments": np.full(len(names), len(errors)),
        }

    def _regret(self, names: list[str], panel: Panel) -> Columns:
        turned = panel.values * self._directions(names)
        picked = turned == turned.min(0)  # a tie is broken at random, so its targets are averaged
        return {"regret": (panel.target - panel.target.min()) @ picked / picked.sum(0)}

    def _column_names(self, score: str) -> list[str]:
        if score == "granulated_kendall":
            return [score, *(f"{score}.{axis}" for axis in self.hparams.columns)]
        if score == "sign_error":
            return [score, "sign_error_max", "environments"]
        return [score, f"{score}_low", f"{score}_high"] if score in (*CORRELATIONS, "r2") else [score]

    def column(self, score: str) -> pd.DataFrame:
        """One score with what belongs to it: its interval, its axes, or its environments."""
        if score == "seconds":
            return pd.DataFrame({score: [self.measures[name].seconds for name in self.values]}, self._overview.index)
        formulas: dict[str, Callable[[list[str], Panel], Columns]] = {
            **{name: lambda *args, name=name: self._correlation(name, *args) for name in CORRELATIONS},
            **{name: lambda *args, name=name: self._heldout(name, *args) for name in ("r2_heldout", "r2_gain")},
            "r2": self._r2,
            "granulated_kendall": self._granulated,
            "cmi": lambda _, panel: {"cmi": controlled.conditional_mutual_information(self._with_axes(panel))},
            "sign_error": self._sign_error,
            "regret": self._regret,
        }
        score = score.removesuffix("_max")
        return self._compute(score, formulas[score], self._column_names(score))

    def table(self, scores: Iterable[str] = SCORES) -> pd.DataFrame:
        """A row a measure, best first by the first score. Only measures that cover every model get a `rank`."""
        scores = [named(score, SCORES, "score") for score in scores]
        table = pd.concat([self._overview, *map(self.column, scores)], axis=1)
        table = table.loc[:, ~table.columns.duplicated()]
        goodness = merit(scores[0], table[scores[0]], table["direction"]).round(12)
        table["rank"] = goodness.where(table["complete"]).rank(method="min", ascending=False).astype("Int64")
        shown = {"log", "intervals", *(score.removesuffix("_max") for score in scores)}
        table["notes"] = [
            self._notes_on(row.Index, row.obstacle, row.complete, shown)
            for row in table[["obstacle", "complete"]].itertuples()
        ]
        order = np.lexsort((-goodness.fillna(-np.inf), table["rank"].isna()))
        first = ["n", *(column for column in table if column not in (*self._overview, "rank", "notes"))]
        return table.iloc[order][[*first, "rank", "direction", "family", "notes"]]

    def _notes_on(self, name: str, obstacle: str, complete: bool, shown: set[str]) -> str:
        if obstacle:
            return obstacle
        notes = [] if complete else [f"not ranked: some models have no value ({self.measures[name].missing})"]
        return "; ".join(notes + [f"{k}: {v}" for k, v in self._notes.get(name, {}).items() if k in shown])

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
        return noise_ceiling(self.panel([]).target, np.sqrt(variance))

    def joint(self, measures: Iterable[str]) -> pd.DataFrame:
        """One regression on several measures, with each one's share of its R²."""
        found = [
            [one] if one in self.measures else matching([one], self.measures) or [named(one, self.measures, "measure")]
            for one in measures
        ]
        names = list(dict.fromkeys(name for some in found for name in some))
        panel = self.panel(names)
        return regression.joint_regression(self._linear(names, panel), panel.target, names).set_index("measure")

    def versus(self, measure: str, score: str = "kendall") -> pd.DataFrame:
        """Is `measure` better than each other one? Paired over the same resamples, and corrected by Holm's method."""
        measure = named(measure, self.measures, "measure")
        if score not in CORRELATIONS:
            raise TableError(f"measures are compared by {', '.join(CORRELATIONS)}, not by {score}")
        if obstacle := self._overview["obstacle"][measure]:
            raise TableError(f"{measure} has no score on {self.name}: {obstacle}")
        rows = {}
        for other in self.values.columns.drop(measure):
            panel, pair = self.panel([measure, other]), [measure, other]
            if any(_obstacle(values, panel.target) for values in panel.values.T):
                continue
            turned = (self._linear(pair, panel) if score == "pearson" else panel.values) * self._directions(pair)
            ours, theirs = (self._resampled(score, values, panel) for values in turned.T)
            lead = Resampled(ours.value - theirs.value, ours.draws - theirs.draws, ours.configurations)
            rows[other] = (len(panel), lead.value, lead.stderr, lead.p_value())
        table = pd.DataFrame(
            list(rows.values()), pd.Index(rows, name="measure"), pd.Index(["n", "lead", "stderr", "p"])
        )
        table["p_holm"] = correlations.holm(table["p"].to_numpy(float))
        table["verdict"] = np.where(table["p_holm"] < 0.05, np.where(table["lead"] > 0, "better", "worse"), "unclear")
        return table.sort_values("lead")


def _obstacle(values: np.ndarray, target: np.ndarray) -> str:
    if len(values) < _FEWEST_MODELS:
        return f"fewer than {_FEWEST_MODELS} models"
    for name, series in (("the target is constant", target), ("constant", values)):
        # Averaging equal numbers can leave them a rounding error apart.
        if series.max() - series.min() <= 1e-14 * np.abs(series).max():
            return name
    return ""
