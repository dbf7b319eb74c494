"""Resamples of a score that is too costly to bootstrap."""

from collections.abc import Callable

import numpy as np

from .correlations import DRAWS, Resampled
from .score_matrix import NoScore, ScoreMatrix

_GROUPS = 10


def jackknifed(
    score_of: Callable[[ScoreMatrix], np.ndarray], matrix: ScoreMatrix, values: np.ndarray, known: int
) -> list[Resampled]:
    """Leave out each of a few groups of the `known` configurations, and scale the moves from the scores `values`."""
    configurations = len(np.unique(matrix.configuration))
    groups = min(_GROUPS, configurations)
    group = np.random.default_rng(0).permutation(known)[matrix.configuration] % groups
    try:
        without = np.array([score_of(matrix.on_rows(group != left_out)) for left_out in range(groups)])
    except NoScore:
        without = np.full((groups, len(values)), np.nan)
    draws = np.resize(values + np.sqrt(groups - 1) * (without - without.mean(0)), (DRAWS, len(values)))
    return [Resampled(value, own, configurations) for value, own in zip(values, draws.T, strict=True)]
