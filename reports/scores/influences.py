"""A rank correlation, with its derivative by the weight of each row: the infinitesimal jackknife (Jaeckel 1972)."""

import numpy as np

from .pairs import below_in_both, dense_ranks


def _below_and_equal(ranks: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the number or the weight of the rows with a smaller dense rank, and with the same."""
    equal = np.bincount(ranks, weights)
    return (equal.cumsum() - equal)[ranks], equal[ranks]


def _kendall(x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    n, x, y = len(x), dense_ranks(x), dense_ranks(y)
    (below_x, equal_x), (below_y, equal_y) = _below_and_equal(x), _below_and_equal(y)
    (before_xy, equal_xy), (before_yx, _) = (_below_and_equal(dense_ranks(a * n + b)) for a, b in ((x, y), (y, x)))
    # The other rows fall into nine classes, by whether each of their coordinates is lower, equal or higher.
    low_low = np.zeros(n)
    for rows, below in below_in_both(x, y, np.ones((n, 1), np.uint8)):
        low_low[rows] += below[:, 0]
    equal_low, low_equal = before_xy - below_x, before_yx - below_y
    low_high, high_low = below_x - low_low - low_equal, below_y - low_low - equal_low
    high_high = (n - below_x - equal_x) - high_low - (equal_y - equal_xy - low_equal)
    agreement, untied_x, untied_y = low_low + high_high - low_high - high_low, n - equal_x, n - equal_y
    scale = np.sqrt(float(untied_x.sum()) * float(untied_y.sum()))
    tau = agreement.sum() / scale
    return tau, 2 * agreement / scale - tau * (untied_x / untied_x.sum() + untied_y / untied_y.sum())


def _spearman(x: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    x, y = dense_ranks(x), dense_ranks(y)
    u, v = (below + (equal - len(x)) / 2 for below, equal in map(_below_and_equal, (x, y)))

    def through_ranks(ranks: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """A row's weight raises the rank of the rows above it. The `factor` sums to zero."""
        below, equal = _below_and_equal(ranks, factor)
        return -below - equal / 2

    scale = np.sqrt((u @ u) * (v @ v))
    rho = u @ v / scale
    of_variances = (u * u + 2 * through_ranks(x, u)) / (u @ u) + (v * v + 2 * through_ranks(y, v)) / (v @ v)
    return float(rho), (u * v + through_ranks(x, v) + through_ranks(y, u)) / scale - rho * of_variances / 2


INFLUENCES = {"kendall": _kendall, "spearman": _spearman}
