"""Choose the rows whose labels say most about which model is best, and estimate the errors from those labels."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...zoo.support.errors import InputError
from ...zoo.support.names import listing
from .classes import Classes
from .levels import corrected_errors
from .votes import Votes

_DRAWS_TO_ASK, _DRAWS_TO_RANK = 96, 400
_FOLDS = 5
_SHARPNESS = 4
"""A row is drawn in proportion to this power of what it would tell about the order."""
_FOR_THE_LEVEL = 0.3
"""The share of the draws that ignores the order. Without it, no error could be estimated without bias."""
_FOR_THE_LEADERS = 0.7


class Picker:
    """Finds the best of some models from their predictions on the same rows, and the labels of a few of those.

    Args:
        predictions: for each model's name, its class for each row, or its probabilities as (rows, classes).

    Attributes:
        weights: for each row that was asked for, how many rows of a uniform sample it stands for.

    >>> picker = Picker({"a": [0, 1, 1, 0], "b": [0, 1, 0, 1]})
    >>> picker.tell([0, 1, 2, 3], [0, 1, 1, 0])
    >>> picker.table()["error"].to_dict()
    {'a': 0.0, 'b': 0.5}
    """

    def __init__(self, predictions: Mapping[str, Any] | pd.DataFrame, seed: int = 0) -> None:
        self._models, self._seed = [name for name, _ in predictions.items()], seed
        self._classes = Classes(dict(predictions.items()))
        self._votes, self.rows = Votes(self._classes.predicted), len(self._classes.predicted)
        self._labels: dict[int, str] = {}
        self.weights: dict[int, float] = {}

    @property
    def labelled(self) -> int:
        return len(self._labels)

    def has_label(self, row: int) -> bool:
        return row in self._labels

    @property
    def unpredicted(self) -> list[str]:
        """The labels that no model predicts for any row."""
        return sorted({*self._labels.values()} - {*self._classes.names})

    def ask(self, count: int = 10) -> np.ndarray:
        """The positions of rows to label next. None has been asked for or labelled, so there may be fewer."""
        if count < 0:
            raise InputError(f"the number of rows to ask for cannot be {count}")
        is_free = ~np.isin(np.arange(self.rows), [*self.weights, *self._labels])
        generator = np.random.default_rng([self._seed, int(is_free.sum())])
        p = self._beliefs(generator, _DRAWS_TO_ASK)
        gains, doubts = self._gains(p), self._doubts(p.mean(1))
        for_order, for_level = (gains / gains.max()) ** _SHARPNESS, doubts / doubts.mean() + 1
        asked = []
        for _ in range(min(count, int(is_free.sum()))):
            chances = (1 - _FOR_THE_LEVEL) * for_order * is_free / (for_order @ is_free)
            chances += _FOR_THE_LEVEL * for_level * is_free / (for_level @ is_free)
            asked.append(row := int(generator.choice(self.rows, p=chances)))
            self.weights[row] = float(1 / (chances[row] * is_free.sum()))
            is_free[row] = False
        return np.array(asked, int)

    def tell(self, rows: Iterable[int], labels: Iterable[Any]) -> None:
        """An empty label is passed over. Rows that were not asked for count as a random sample."""
        rows, names = list(rows), [self._classes.name_of(label) for label in np.asarray(labels, object).ravel()]
        if len(rows) != len(names):
            raise InputError(f"there are {len(rows):,} rows, but {len(names):,} labels")
        known = dict(self._labels)
        for row, name in zip(rows, names, strict=True):
            if not 0 <= row < self.rows or row != int(row):
                raise InputError(f"there is no row {row:g}: the rows are numbered from 0 to {self.rows - 1:,}")
            if name and known.setdefault(int(row), name) != name:
                raise InputError(f"row {row:.0f} is labelled both '{known[int(row)]}' and '{name}'")
        if known and not {*known.values()} & {*self._classes.names}:
            raise InputError(
                f"no model predicts any of the labels {listing(sorted({*known.values()}), 5)}. "
                f"The models' classes are {listing(list(self._classes.names), 12)}"
            )
        self._labels = known

    def table(self) -> pd.DataFrame:
        """A row a model, best first.

        `error` is on all the rows, with its 95% interval. `chance_best` is the chance that no model has a lower one.
        Both are empty before any label, and the order is then that of `disagreement`: the share of rows on which
        the model is not with the majority.
        """
        index, columns = pd.Index(self._models, name="model"), ["error", "error_low", "error_high", "chance_best"]
        table = pd.DataFrame(np.nan, index, pd.Index(columns)).assign(disagreement=self._votes.disagreement())
        if not self._labels:
            return table.sort_values("disagreement", kind="stable")
        generator = np.random.default_rng([self._seed, self.labelled, 1])
        drawn, expected = [], []
        for _ in range(_DRAWS_TO_RANK // 50):  # a few at a time, to bound the memory
            p = self._beliefs(generator, 50)
            expected.append(self._errors(p).mean(1))
            drawn.append(self._errors(self._votes.draw_labels(p, generator)))
        answers, weights = self._answers(), np.array([self.weights.get(row, 1.0) for row in sorted(self._labels)])
        mistakes = 1 - self._votes.voters[answers].toarray()
        believed = np.array(expected).mean(0)
        levels = corrected_errors(believed, mistakes, self._left_out(generator), weights, self.rows)
        errors = (np.hstack(drawn) + levels.lead[:, None]).round(12)
        is_best = errors == errors.min(0)
        table[columns] = np.c_[levels.error, levels.low, levels.high, (is_best / is_best.sum(0)).mean(1)]
        return table.iloc[np.argsort((believed + levels.lead).round(12), kind="stable")]

    def _answers(self) -> np.ndarray:
        rows = np.array(sorted(self._labels), int)
        return self._votes.candidates_of(rows, self._classes.names.get_indexer([self._labels[row] for row in rows]))

    def _beliefs(self, generator: np.random.Generator, draws: int) -> np.ndarray:
        """Each candidate's chance of being true, as (candidates, draws). It is 0 or 1 in the labelled rows."""
        answers = self._answers()
        p = self._votes.probabilities(self._votes.posterior(answers).draw(generator, draws))
        p[self._votes.rivals_of(answers)] = 0
        p[answers] = 1
        return p

    def _errors(self, p: np.ndarray) -> np.ndarray:
        return 1 - self._votes.voters.T @ p / self.rows

    def _left_out(self, generator: np.random.Generator) -> np.ndarray:
        """Each model's chance of a mistake on each labelled row, from a fit that did not see that row's label."""
        answers = self._answers()
        chances, fold = np.zeros((len(answers), len(self._models))), np.arange(len(answers)) % _FOLDS
        for own in (fold == number for number in np.unique(fold)):
            weights = self._votes.posterior(answers[~own]).draw(generator, _DRAWS_TO_ASK)
            chances[own] = 1 - self._votes.chances_of_being_right(answers[own], weights)
        return chances

    def _gains(self, p: np.ndarray) -> np.ndarray:
        """For each row, the variance of the differences between models that its label would explain, to first order."""
        errors = self._errors(p)
        behind = errors - errors[errors.mean(1).argmin()]
        may_lead = np.exp(-((behind.mean(1) / (behind.std(1) + 1e-9)) ** 2) / 2)
        everyone = np.ones(len(errors))
        covariance = _FOR_THE_LEADERS * _gram(errors, may_lead) + (1 - _FOR_THE_LEADERS) * _gram(errors, everyone)
        mean = p.mean(1, keepdims=True)
        explained = np.einsum("ij,ij->i", (p - mean) @ covariance, p - mean) / (mean[:, 0] + 1e-9)
        return np.bincount(self._votes.row, explained).clip(1e-12)

    def _doubts(self, p: np.ndarray) -> np.ndarray:
        """For each row, the standard deviation of a model's mistake, averaged over the models in its square."""
        return np.sqrt(np.bincount(self._votes.row, self._votes.share * p * (1 - p))).clip(1e-12)


def _gram(errors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(draws, draws): how alike two draws are in the weighted models' differences. Its trace is 1, or else 0."""
    differences = (errors - np.average(errors, 0, weights)) * np.sqrt(weights)[:, None]
    differences -= differences.mean(1, keepdims=True)
    gram = differences.T @ differences
    return gram / max(np.trace(gram), 1e-18)
