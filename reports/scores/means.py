"""The mean of a score over zoos, and what it says of new ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from .correlations import Resampled

FEWEST_DATA_SETS = 3
LEVEL = 0.05


def zoo_weights(data_sets: Sequence[str]) -> np.ndarray:
    """From each zoo's data set. Every data set counts once, however many zoos share it."""
    _, place, zoos = np.unique(data_sets, return_inverse=True, return_counts=True)
    return 1 / (len(zoos) * zoos[place])


class Mean(NamedTuple):
    """Data sets are the sample. One zoo alone has the error of its own resamples, which speaks only of that zoo."""

    value: float
    stderr: float
    freedom: float

    @classmethod
    def of(cls, parts: Sequence[Resampled], data_sets: Sequence[str]) -> "Mean":
        if len(parts) == 1:
            return cls(parts[0].value, parts[0].stderr, max(1, parts[0].configurations - 2))
        return cls.over_data_sets(np.array([part.value for part in parts]), data_sets)

    @classmethod
    def over_data_sets(cls, scores: np.ndarray, data_sets: Sequence[str]) -> "Mean":
        place = np.unique(data_sets, return_inverse=True)[1]
        means = np.bincount(place, scores) / np.bincount(place)
        stderr = means.std(ddof=1) / np.sqrt(len(means)) if len(means) >= FEWEST_DATA_SETS else np.nan
        return cls(float(means.mean()), float(np.round(stderr, 12)), len(means) - 1)

    def interval(self) -> tuple[float, float]:
        reach = scipy.special.stdtrit(self.freedom, 1 - LEVEL / 2) * self.stderr
        return self.value - reach, self.value + reach

    def p_value(self) -> float:
        """Two-sided, against zero. Values that are all equal give a t test no scale, so a sign test stands in."""
        if self.stderr == 0:
            return 1.0 if abs(self.value) < 1e-12 else 0.5**self.freedom
        return float(2 * scipy.special.stdtr(self.freedom, -abs(self.value) / self.stderr))


def tau_by_chance(configurations: Sequence[int], data_sets: Sequence[str], measures: int) -> float:
    """The mean τ on these zoos that the luckiest of so many measures of pure noise exceeds only 5% of the time."""
    n = np.maximum(configurations, 2).astype(float)
    variance = zoo_weights(data_sets) ** 2 @ (2 * (2 * n + 5) / (9 * n * (n - 1)))  # Kendall's, for random orders
    return float(scipy.special.ndtri(1 - LEVEL / max(1, measures)) * np.sqrt(variance))
