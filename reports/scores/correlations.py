"""Kendall, Spearman and Pearson under integer row weights, and their bootstrap intervals."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

from .influences import INFLUENCES
from .pairs import below_in_both, dense_ranks, few_at_a_time, order_signs, weight_below

DRAWS = 400
FEWEST_CONFIGURATIONS = 6
_ROWS = 256
_MOST_ROWS_PAIRED = 256
_MOST_CONFIGURATIONS_REDRAWN = 1000


def standardised(values: np.ndarray) -> np.ndarray:
    """Zero mean and unit variance along the rows, without overflow at any scale."""
    scaled = np.ldexp(values, -np.frexp(np.abs(values).max(0))[1])
    centred = scaled - scaled.mean(0)
    spread = centred.std(0)
    return centred / np.where(spread > 0, spread, 1)


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", a, b, dtype=float)


def _ratio(covariance: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.clip(covariance / np.sqrt(np.where(variances > 0, variances, np.nan)), -1, 1)


def _sum_of_squared_ties(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Σ over the distinct values of their weight squared, less Σ over the rows of theirs: twice the tied pairs."""
    _, place, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if not (tied := sizes[place] > 1).any():
        return np.zeros(weights.shape[1])
    sums = []
    for some in few_at_a_time(weights[tied]):
        groups = np.diff(weight_below(values[tied], some)[0], axis=0)
        sums.append(_dot(groups, groups) - _dot(some, some))
    return np.concatenate(sums)


def _kendall_by_strips(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Tau-b of the rows, each repeated as often as its weight says."""
    pairs = (weights.sum(0, dtype=float) ** 2 - _dot(weights, weights)) / 2
    both = dense_ranks(x) * len(y) + dense_ranks(y)
    in_x, in_y, in_either = (pairs - _sum_of_squared_ties(values, weights) / 2 for values in (x, y, both))
    concordant = sum(_dot(weights[rows], below) for rows, below in below_in_both(x, y, weights))
    return _ratio(2 * concordant - (in_x + in_y - in_either), in_x * in_y)


def pearson(values: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each column, as (columns, weightings)."""
    x, y = standardised(values), standardised(y)[:, None]
    terms = np.hstack([np.ones_like(y), y, y * y, x, x * x, x * y]).T
    sums = sum(terms[:, i : i + _ROWS] @ weights[i : i + _ROWS].astype(float) for i in range(0, len(x), _ROWS))
    total, mean_y, square_y, mean_x, square_x, product = np.split(sums, np.cumsum([1, 1, 1, x.shape[1], x.shape[1]]))

    def variance(mean: np.ndarray, square: np.ndarray) -> np.ndarray:
        """Times the total weight squared. A constant draw leaves only rounding noise."""
        return np.where(square * total - mean**2 > 1e-12 * square * total, square * total - mean**2, 0)

    return _ratio(product * total - mean_x * mean_y, variance(mean_x, square_x) * variance(mean_y, square_y))


def _centred_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Twice each row's mid-rank less the mean of that, under each weighting."""
    below, place = weight_below(values, weights)
    return (below[:-1] + below[1:] - below[-1])[place].astype(float)


def spearman(values: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each column, as (columns, weightings)."""

    def of(x: np.ndarray, y_ranks: np.ndarray, some: np.ndarray) -> np.ndarray:
        x_ranks = _centred_ranks(x, some)
        weighted = some * x_ranks
        return _ratio(_dot(weighted, y_ranks), _dot(weighted, x_ranks) * _dot(some * y_ranks, y_ranks))

    parts = ((_centred_ranks(y, some), some) for some in few_at_a_time(weights))
    return np.hstack([[of(x, *part) for x in values.T] for part in parts])


def kendall(values: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Tau-b of each column, as (columns, weightings). With few rows, all pairs go through one matrix product."""
    if len(y) > _MOST_ROWS_PAIRED:
        return np.array([_kendall_by_strips(x, y, weights) for x in values.T])
    first, second = np.triu_indices(len(y), 1)
    # Whole numbers stay exact in float32.
    signs, target = (order_signs(v[first], v[second]).astype(np.float32) for v in (values, y[:, None]))
    pairs = weights[first].astype(np.float32) * weights[second]
    agreement, untied = ((part.T @ pairs).astype(float) for part in (signs * target, np.abs(np.c_[signs, target])))
    return _ratio(agreement, untied[:-1] * untied[-1])


def taus(values: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of each column."""
    return kendall(values, y, np.ones((len(y), 1), np.uint8))[:, 0]


def tau(x: np.ndarray, y: np.ndarray) -> float:
    return float(taus(x[:, None], y)[0])


class Bootstrap:
    """Resamples of whole configurations. Every measure of a table gets the same ones."""

    def __init__(self, configurations: int, seed: int = 0) -> None:
        generator = np.random.default_rng(seed)
        self._counts = np.ones((configurations, 1 + DRAWS), np.uint8)
        for draw in range(1, 1 + DRAWS):
            self._counts[:, draw] = np.bincount(
                generator.integers(configurations, size=configurations), minlength=configurations
            )

    def run(self, score: str, values: np.ndarray, y: np.ndarray, configuration: np.ndarray) -> list["Resampled"]:
        """A correlation of each column with `y`."""
        configurations = len(np.unique(configuration))
        if configurations > _MOST_CONFIGURATIONS_REDRAWN and score in INFLUENCES:
            # Among so many, a resample moves a correlation by the sum of its rows' influences.
            found, influences = zip(*(INFLUENCES[score](x, y) for x in values.T), strict=True)
            summed = np.array([np.bincount(configuration, own, len(self._counts)) for own in influences], np.float32)
            draws = np.clip(found, -1, 1)[:, None] + summed @ (self._counts - np.float32(1))
        else:
            draws = CORRELATIONS[score](values, y, self._counts[configuration])
        return [Resampled(float(own[0]), own[1:], configurations) for own in draws]


@dataclass(frozen=True)
class Resampled:
    value: float
    draws: np.ndarray
    configurations: int

    def times(self, factor: float) -> "Resampled":
        return Resampled(self.value * factor, self.draws * factor, self.configurations)

    def minus(self, other: "Resampled") -> "Resampled":
        return Resampled(self.value - other.value, self.draws - other.draws, self.configurations)

    @cached_property
    def stderr(self) -> float:
        draws = self.draws[np.isfinite(self.draws)]
        if self.configurations < FEWEST_CONFIGURATIONS or len(draws) < DRAWS / 2:
            return np.nan
        return float(draws.std(ddof=1) * np.sqrt(self.configurations / (self.configurations - 1)))

    def interval(self) -> tuple[float, float]:
        """95%, symmetric on Fisher's scale with Student's quantile. Percentiles cover too little in small zoos."""
        if np.isnan(self.stderr):
            return np.nan, np.nan
        quantile = scipy.special.stdtrit(self.configurations - 2, 0.975)
        if abs(self.value) > 1 - 1e-12:
            # Every resample of a perfect order is perfect. Normal theory, one swapped pair away, stands in.
            nearly = 1 - 4 / (self.configurations * (self.configurations - 1))
            inner = float(
                np.sign(self.value) * np.tanh(np.arctanh(nearly) - quantile / np.sqrt(self.configurations - 3))
            )
            return min(inner, self.value), max(inner, self.value)
        reach = quantile * self.stderr / (1 - self.value**2)
        low, high = np.tanh(np.arctanh(self.value) + np.array([-reach, reach]))
        return float(low), float(high)


def holm(p_values: np.ndarray) -> np.ndarray:
    """P-values adjusted so that the chance of any false finding stays at the stated level."""
    tested = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[tested] = np.maximum.accumulate(p_values[tested] * np.arange(len(tested), 0, -1)).clip(max=1)
    return adjusted


def tau_by_sample_size(columns: np.ndarray, target: np.ndarray, draws: int = 24) -> pd.Series:
    """The mean τ between `target` and the mean of some random columns, by how many are taken."""
    sizes = np.unique(np.geomspace(1, columns.shape[1], 13).round().astype(int))
    generator = np.random.default_rng(0)
    sums = [columns[:, generator.permutation(columns.shape[1])].cumsum(1)[:, sizes - 1].round(9) for _ in range(draws)]
    return pd.Series(np.nan_to_num(taus(np.hstack(sums), target)).reshape(draws, -1).mean(0), sizes)


CORRELATIONS = {"kendall": kendall, "spearman": spearman, "pearson": pearson}
