"""Every score, declared once: its formula, its heading, its columns, and which way is better."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import controlled, correlations, regression
from .measurements import Measurements
from .score_matrix import NoScore, ScoreMatrix, on_all_cores

Columns = dict[str, np.ndarray]
Formula = Callable[[Measurements, ScoreMatrix], Columns]
"""Gives, for each column, a number for each measure of the matrix. It raises `NoScore` if there is none."""


@dataclass(frozen=True)
class Score:
    """
    Attributes:
        meaning: a sentence for readers, which is the formula's docstring.
        if_constant: what a measure that is constant on a zoo counts as in a mean.
        signed: whether it changes sign with the measure, so that the measure's direction says which way is better.
        companions: the other columns that the formula gives.
        by_axis: whether the formula also gives a column `NAME.AXIS` for each hyperparameter.
        needs_ranking: whether it exists only for measures whose values differ between three or more models.
    """

    name: str
    heading: str
    formula: Formula
    meaning: str
    signed: bool = False
    smaller_is_better: bool = False
    has_interval: bool = False
    companions: tuple[str, ...] = ()
    by_axis: bool = False
    needs_ranking: bool = True
    if_constant: float = 0.0

    def columns(self, axes: list[str]) -> list[str]:
        names = [self.name, *self.companions]
        if self.has_interval:
            names += [f"{self.name}_low", f"{self.name}_high"]
        if self.by_axis:
            names += [f"{self.name}.{axis}" for axis in axes]
        return names

    def turned(self, values: Any, direction: Any) -> Any:
        """The score as people read it: positive where a measure does what its direction claims."""
        return values * direction + 0.0 if self.signed else values

    def merit(self, values: Any, direction: Any) -> Any:
        """The score, turned so that larger is better."""
        if self.signed:
            return values * direction
        return -values if self.smaller_is_better else values


SCORES: dict[str, Score] = {}


def _score(name: str, heading: str, **traits: Any) -> Callable[[Formula], Formula]:
    def declare(formula: Formula) -> Formula:
        SCORES[name] = Score(name, heading, formula, " ".join((formula.__doc__ or "").split()), **traits)
        return formula

    return declare


def _with_interval(name: str, card: Measurements, matrix: ScoreMatrix) -> Columns:
    results = card.bootstrapped(name, matrix)
    low, high = np.transpose([result.interval() for result in results])
    for measure, end in zip(matrix.names, low, strict=True):
        if np.isnan(end):
            card.note(measure, "intervals", f"need {correlations.FEWEST_CONFIGURATIONS} configurations")
    return {name: np.array([result.value for result in results]), f"{name}_low": low, f"{name}_high": high}


def _require_axes(matrix: ScoreMatrix) -> None:
    if not matrix.axes.shape[1]:
        raise NoScore("needs hyperparameters")


@_score("kendall", "Kendall τ", signed=True, has_interval=True)
def _kendall(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """The share of pairs of models that the measure orders rightly, less the share that it orders wrongly."""
    return _with_interval("kendall", card, matrix)


@_score("spearman", "Spearman ρ", signed=True, has_interval=True)
def _spearman(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """The correlation between the ranks of the measure and the ranks of the gap."""
    return _with_interval("spearman", card, matrix)


@_score("pearson", "Pearson r", signed=True, has_interval=True)
def _pearson(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """The linear correlation between the measure and the gap."""
    return _with_interval("pearson", card, matrix)


@_score("r2", "R²", has_interval=True)
def _r2(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """The share of the gap's variance that a line through the measure explains: r², or 0 if it slopes the wrong way."""
    r, low, high = _with_interval("pearson", card, matrix).values()
    return {
        "r2": r**2,
        "r2_low": np.where(low * high < 0, 0, np.minimum(low**2, high**2)),
        "r2_high": np.maximum(low**2, high**2),
    }


def _heldout_fit(matrix: ScoreMatrix, *columns: np.ndarray) -> float:
    return regression.heldout_r_squared(np.column_stack(columns), matrix.target, matrix.configuration)


def _heldout_fits(card: Measurements, matrix: ScoreMatrix, *beside: np.ndarray) -> np.ndarray:
    return np.array(on_all_cores(lambda x: _heldout_fit(matrix, *beside, x), card.linear_values(matrix).T, len(matrix)))


@_score("r2_heldout", "held-out R²")
def _r2_heldout(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """R² when each configuration is predicted by a line through all the others."""
    return {"r2_heldout": _heldout_fits(card, matrix)}


@_score("r2_gain", "R² gain")
def _r2_gain(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """The held-out R² that the measure adds to a regression on the hyperparameters."""
    _require_axes(matrix)
    design = regression.hyperparameter_design(matrix.axes, card.levels, matrix.configuration)
    return {"r2_gain": _heldout_fits(card, matrix, design) - _heldout_fit(matrix, design)}


@_score("granulated_kendall", "granulated τ", signed=True, by_axis=True)
def _granulated_kendall(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """Kendall τ among models that differ in one hyperparameter alone, averaged over the hyperparameters."""
    _require_axes(matrix)
    by_axis = controlled.granulated_by_axis(matrix)
    if not np.isfinite(by_axis).any():
        raise NoScore("no two models differ in one hyperparameter alone")
    columns = {f"granulated_kendall.{axis}": taus for axis, taus in zip(card.hparams, by_axis, strict=True)}
    return {"granulated_kendall": controlled.mean_of_existing(by_axis), **columns}


@_score("cmi", "CMI")
def _cmi(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """How much the measure tells of the order of two gaps, once two hyperparameters are known."""
    _require_axes(matrix)
    return {"cmi": controlled.conditional_mutual_information(matrix)}


@_score(
    "sign_error_max",
    "worst sign-error",
    smaller_is_better=True,
    companions=("sign_error", "environments"),
    if_constant=0.5,
)
@_score(
    "sign_error", "sign-error", smaller_is_better=True, companions=("sign_error_max", "environments"), if_constant=0.5
)
def _sign_error(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """How often the measure misorders two configurations that differ in one hyperparameter. Lower is better."""
    _require_axes(matrix)
    errors = controlled.sign_errors(matrix, card.directions(matrix), card.test_size)
    environments = np.full(len(matrix.names), len(errors))
    return {"sign_error": errors.mean(0), "sign_error_max": errors.max(0), "environments": environments}


@_score("regret", "regret", smaller_is_better=True, companions=("picked",), if_constant=np.nan)
def _regret(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """The test error of the model that the measure would pick, less the best test error. Lower is better."""
    turned = matrix.values * card.directions(matrix)
    picked = turned == turned.min(0)  # a tie is broken at random, so its errors are averaged
    regret = (matrix.test_error - matrix.test_error.min()) @ picked / picked.sum(0)
    return {"regret": regret, "picked": np.array([card.describe(matrix.models[tied]) for tied in picked.T], object)}


@_score("seconds", "seconds", smaller_is_better=True, needs_ranking=False)
def _seconds(card: Measurements, matrix: ScoreMatrix) -> Columns:
    """The median time that the measure takes on one model. Lower is better."""
    return {"seconds": np.array([card.measures[name].seconds for name in matrix.names])}
