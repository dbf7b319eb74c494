"""A Bayesian model of a row's true class, given what every model predicts for it.

The classes that get a vote are a row's candidates, and one more candidate stands for all the other classes. A softmax
over weighted votes gives their probabilities. The prior on the weights trusts the majority, or else one expert among
the models. The posterior is a Laplace approximation.
"""

from typing import NamedTuple

import numpy as np
import scipy

_CLASSES_WITH_A_BIAS = 20
_NEWTON_STEPS = 30
# The prior, in logits: what a unanimous vote is worth, and the standard deviation of each kind of weight.
_TRUST, _TRUST_SPREAD = 3.0, 1.5
_MODEL_SPREAD, _CLASS_SPREAD, _OTHER_SPREAD = 2.0, 0.5, 1.0
# Often one model is far better than the majority. Its own vote then gains weight, and the majority's loses some.
_CHANCE_OF_AN_EXPERT, _EXPERT_GAINS, _MAJORITY_LOSES = 0.9, 3.5, 2.5


class Posterior(NamedTuple):
    """A mixture of Gaussians that share their `precision`. `means` is (weights, components)."""

    means: np.ndarray
    chances: np.ndarray
    precision: np.ndarray

    def draw(self, generator: np.random.Generator, count: int) -> np.ndarray:
        """As (weights, draws). The components come in their exact shares, and the noise in pairs that mirror."""
        components = np.searchsorted(self.chances.cumsum(), (np.arange(count) + generator.random()) / count)
        lower = np.linalg.cholesky(self.precision)
        noise = scipy.linalg.solve_triangular(lower.T, generator.normal(size=(len(lower), count // 2)))
        return self.means[:, components.clip(max=len(self.chances) - 1)] + np.kron(noise, [1, -1])


class Votes:
    """
    Attributes:
        row, label: of each candidate, in the order of the rows. The label −1 stands for the classes without a vote.
        starts: each row's first candidate.
        voters: sparse, (candidates, models): 1 where the model predicts that candidate.
        share: of the models that predict each candidate.
    """

    def __init__(self, classes: np.ndarray) -> None:
        """From (rows, models) of class numbers."""
        (rows, models), count = classes.shape, int(classes.max()) + 1
        keys = np.arange(rows)[:, None] * (count + 1) + np.c_[np.zeros(rows, int), classes + 1]
        self._keys, place = np.unique(keys, return_inverse=True)
        self._width = count + 1
        self.row, self.label = self._keys // self._width, self._keys % self._width - 1
        self.starts = np.flatnonzero(self.label < 0)
        where = place.reshape(keys.shape)[:, 1:].ravel(), np.tile(np.arange(models), rows)
        self.voters = scipy.sparse.csr_array((np.ones(classes.size), where), (len(self.row), models))

        is_other, self.share = self.label < 0, self.voters.sum(1) / models
        commonest = np.argsort(-np.bincount(classes.ravel()), kind="stable")[:_CLASSES_WITH_A_BIAS]
        rest = scipy.sparse.csr_array(np.c_[self.share, is_other, self.label[:, None] == commonest])
        self._features = scipy.sparse.hstack([self.voters, rest], format="csr")
        # A label may also be a class that no model ever predicts.
        unvoted = count + 1.1 - np.bincount(self.row)
        self._offsets = np.where(is_other, np.log(unvoted / (count - 0.9))[self.row], 0)
        spreads = [_MODEL_SPREAD / np.sqrt(models)] * models + [_TRUST_SPREAD, _OTHER_SPREAD]
        spreads += [_CLASS_SPREAD] * len(commonest)
        self._precision, unit = np.diag(np.array(spreads) ** -2), np.eye(len(spreads))
        self._mean = _TRUST * unit[models]
        # The prior's first component has no expert, and each other one has its own.
        experts = _EXPERT_GAINS * unit[:, :models] - _MAJORITY_LOSES * unit[:, [models]]
        self._shifts = np.c_[np.zeros(len(spreads)), experts]
        self._chances = np.r_[1 - _CHANCE_OF_AN_EXPERT, np.full(models, _CHANCE_OF_AN_EXPERT / models)]

    def candidates_of(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The candidate that each label is. A class that no model ever predicts has the label −1."""
        keys = rows * self._width + labels + 1
        found = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[found] == keys, found, self.starts[rows])

    def probabilities(self, weights: np.ndarray) -> np.ndarray:
        """As (candidates, draws), from (weights, draws)."""
        return _softmax(self._features @ weights + self._offsets[:, None], self.row)

    def rivals_of(self, answers: np.ndarray) -> np.ndarray:
        """All the candidates in the rows of these."""
        return np.flatnonzero(np.isin(self.row, self.row[answers]))

    def chances_of_being_right(self, answers: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """As (rows, models), in the rows of some candidates that are in order. It is the mean over the draws."""
        own = self.rivals_of(answers)
        p = _softmax(self._features[own] @ weights + self._offsets[own, None], self.row[own]).mean(1, keepdims=True)
        return np.add.reduceat(p * self.voters[own].toarray(), np.flatnonzero(self.label[own] < 0))

    def draw_labels(self, p: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Like `p`, with a 1 for the candidate of each row that is drawn to be true."""
        above = p.cumsum(0) - self.row[:, None]
        chosen = generator.uniform(1e-6, 1 - 1e-6, (len(self.starts), p.shape[1]))[self.row]
        return ((above - p <= chosen) & (chosen < above)).astype(float)

    def disagreement(self) -> np.ndarray:
        """Each model's share of rows on which it is not with the majority. Classes that tie share the row."""
        wins = self.share == np.maximum.reduceat(self.share, self.starts)[self.row]
        return (1 - self.voters.T @ (wins / np.bincount(self.row, wins)[self.row]) / len(self.starts)).round(12)

    def posterior(self, answers: np.ndarray) -> Posterior:
        """Given the candidates that turned out true. All components share one quadratic fit to the likelihood."""
        mode, precision = self._mode(answers) if len(answers) else (self._mean, self._precision)
        pulls = self._precision @ self._shifts
        moves = np.linalg.solve(precision, pulls)
        evidence = (mode - self._mean) @ pulls - ((self._shifts - moves) * pulls).sum(0) / 2
        return Posterior(mode[:, None] + moves, scipy.special.softmax(evidence + np.log(self._chances)), precision)

    def _mode(self, answers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Under the first component, by Newton's method; and the precision there."""
        own = self.rivals_of(answers)
        x, offsets, is_true = self._features[own].toarray(), self._offsets[own], np.isin(own, answers)
        starts, mean, precision = np.flatnonzero(self.label[own] < 0), self._mean, self._precision
        for _ in range(_NEWTON_STEPS):
            p = _softmax((x @ mean + offsets)[:, None], self.row[own])
            expected = np.add.reduceat(p * x, starts)
            precision = self._precision + x.T @ (p * x) - expected.T @ expected
            slope = x.T @ (is_true - p[:, 0]) - self._precision @ (mean - self._mean)
            step = np.linalg.solve(precision, slope)
            # A full step can overshoot where the softmax is saturated.
            largest = np.abs(x @ step).max()
            mean = mean + step / max(1, largest / 3)
            if largest < 1e-3:
                break
        return mean, precision


def _softmax(logits: np.ndarray, row: np.ndarray) -> np.ndarray:
    """Within each row's candidates."""
    odds = np.exp(logits.clip(-60, 60))
    members = scipy.sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row)))))
    return odds / (members @ odds)[row]
