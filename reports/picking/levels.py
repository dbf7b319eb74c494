"""Test errors from labels that were drawn with known chances, whether or not the model of the votes is right."""

from typing import NamedTuple

import numpy as np
import scipy

# How far the model of the votes is expected to be off: in an error, and in one model's lead over the others.
_BIAS_OF_A_LEVEL, _BIAS_OF_A_LEAD = 0.04, 0.005
_Z = scipy.special.ndtri(0.975)


class Levels(NamedTuple):
    """An array over the models each. `lead` is what to add to the expected errors before they are compared."""

    error: np.ndarray
    low: np.ndarray
    high: np.ndarray
    lead: np.ndarray


def corrected_errors(
    expected: np.ndarray, mistakes: np.ndarray, foreseen: np.ndarray, weights: np.ndarray, rows: int
) -> Levels:
    """The `expected` errors plus the weighted mean of the surprises on the labelled rows: the difference estimator.

    Args:
        mistakes: (labelled rows, models) of 0 and 1.
        foreseen: the chance of each of those mistakes, as it was before its label was seen.
    """
    labelled, weights = len(mistakes), weights / weights.sum()
    unknown, surprises = 1 - labelled / rows, mistakes - foreseen
    correction, variance = _mean_and_variance(surprises, weights)
    # A few labels may hold no surprise at all, which would look like certainty.
    variance = np.maximum(variance, weights**2 @ (foreseen * (1 - foreseen))) + 1e-12
    low, high = _wilson((expected + unknown * correction).clip(0, 1), variance * max(unknown, 1e-12), labelled)
    error = expected + unknown * _shrunk(correction, variance, _BIAS_OF_A_LEVEL)
    lead, lead_variance = _mean_and_variance(surprises - surprises.mean(1, keepdims=True), weights)
    certain = mistakes.sum(0) / rows
    ends = (error, np.minimum(low, error), np.maximum(high, error))
    error, low, high = (end.clip(certain, certain + unknown) for end in ends)
    return Levels(error, low, high, unknown * _shrunk(lead, lead_variance.mean(), _BIAS_OF_A_LEAD))


def _mean_and_variance(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = weights @ values
    return mean, weights**2 @ (values - mean) ** 2


def _shrunk(correction: np.ndarray, variance: np.ndarray, bias: float) -> np.ndarray:
    """A noisy correction counts for little, and a precise one in full."""
    return correction * bias**2 / (bias**2 + variance)


def _wilson(error: np.ndarray, variance: np.ndarray, labelled: int) -> tuple[np.ndarray, np.ndarray]:
    """For as many random labels as would give that variance."""
    smoothed = (error * labelled + 1) / (labelled + 2)
    size = smoothed * (1 - smoothed) / variance
    centre = (error + _Z**2 / (2 * size)) / (1 + _Z**2 / size)
    reach = _Z * np.sqrt(error * (1 - error) / size + _Z**2 / (4 * size**2)) / (1 + _Z**2 / size)
    return centre - reach, centre + reach
