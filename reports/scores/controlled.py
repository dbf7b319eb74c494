"""Scores that hold hyperparameters fixed: granulated Kendall, conditional mutual information, sign-error."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import scipy

from .correlations import tau
from .pairs import below_in_both, few_at_a_time, weight_below
from .score_matrix import NoScore, ScoreMatrix, group_numbers, groups_by_size, in_chunks

_MAX_SETTINGS = 500
_MAX_SEED_PAIRS = 10**8
_EFFECTIVE_PAIRS = 12 - 1e-6


def _lines_along(matrix: ScoreMatrix, axis: int) -> Iterator[np.ndarray]:
    """Groups of models that agree on every other axis and differ on this one, as matrices of rows."""
    for groups in groups_by_size(group_numbers(np.delete(matrix.axes, axis, 1))):
        if len(varying := groups[np.ptp(matrix.axes[groups, axis], axis=1) > 0]):
            yield varying


def _sign(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a > b).astype(np.int8) - (a < b)


def _taus_within(matrix: ScoreMatrix, groups: np.ndarray) -> Iterator[np.ndarray]:
    """Tau-b as (groups, measures): small groups from all their pairs, large ones by sorting.

    A measure that ties a whole group orders nothing there, and gets 0. Leaving the group out would reward ties.
    """
    groups = groups[np.ptp(matrix.target[groups], axis=1) > 0]
    if groups.shape[1] > 200:
        yield from (np.nan_to_num([[tau(x, matrix.target[rows]) for x in matrix.values[rows].T]]) for rows in groups)
        return
    first, second = np.triu_indices(groups.shape[1], 1)
    for rows in in_chunks(groups, len(first) * matrix.values.shape[1]):
        values, target = (_sign(v[rows[:, first]], v[rows[:, second]]) for v in (matrix.values, matrix.target[:, None]))
        untied = np.count_nonzero(values, axis=1) * np.count_nonzero(target, axis=1)
        yield (values * target).sum(1) / np.sqrt(untied.clip(1))


def mean_of_existing(scores: np.ndarray) -> np.ndarray:
    counts = np.isfinite(scores).sum(0)
    return np.nansum(scores, 0) / np.where(counts > 0, counts, np.nan)


def granulated_by_axis(matrix: ScoreMatrix) -> np.ndarray:
    """(axes, measures): the mean tau within groups that agree on all other axes (Jiang et al. 2019)."""
    empty = np.zeros((0, matrix.values.shape[1]))
    scores = np.full((matrix.axes.shape[1], matrix.values.shape[1]), np.nan)
    for axis in range(len(scores)):
        taus = [chunk for groups in _lines_along(matrix, axis) for chunk in _taus_within(matrix, groups)]
        scores[axis] = mean_of_existing(np.concatenate([empty, *taus]))
    return scores


def conditional_mutual_information(matrix: ScoreMatrix) -> np.ndarray:
    """The PGDL competition's score: the least, over pairs of hyperparameters, of I(V_μ; V_g | cell) / H(V_g | cell)."""
    if matrix.axes.shape[1] < 2:
        raise NoScore("needs two hyperparameters")
    scores = []
    for pair in combinations(range(matrix.axes.shape[1]), 2):
        group = group_numbers(matrix.axes[:, pair])
        if group.max() >= _MAX_SETTINGS:
            raise NoScore(f"two hyperparameters have over {_MAX_SETTINGS} settings between them")
        scores += _normalised_information(matrix, group)
    if not scores:
        raise NoScore("no two models share their settings of two hyperparameters")
    return np.min(scores, 0)


def _normalised_information(matrix: ScoreMatrix, group: np.ndarray) -> list[np.ndarray]:
    sizes = np.bincount(group)
    order, starts = np.argsort(group, kind="stable"), np.cumsum(sizes) - sizes
    members, pairs = group[:, None] == np.arange(len(sizes)), np.outer(sizes, sizes)

    def above(values: np.ndarray) -> np.ndarray:
        """For each cell (a's group, b's group), the share of its pairs in which a is above b."""
        parts = (weight_below(values, some) for some in few_at_a_time(members))
        return np.hstack([np.add.reduceat(below[at[order]], starts, dtype=np.int64) for below, at in parts]) / pairs

    def entropy(*shares: np.ndarray) -> float:
        return float(sum(scipy.special.entr(share.clip(0)).sum() for share in shares))

    gap = above(matrix.target)
    if (gap_entropy := entropy(gap, 1 - gap)) == 0:
        return []
    scores = []
    for x in matrix.values.T:
        own = above(x)
        both = sum(rows.T @ below.astype(float) for rows, below in below_in_both(x, matrix.target, members)) / pairs
        joint = entropy(both, gap - both, own - both, 1 - gap - own + both)
        scores.append(max(0, gap_entropy + entropy(own, 1 - own) - joint) / gap_entropy)
    return [np.array(scores)]


def sign_errors(matrix: ScoreMatrix, directions: np.ndarray, test_size: int | None) -> np.ndarray:
    """(environments, measures): the robust sign-error of Dziugaite et al. 2020."""
    if test_size is None:
        raise NoScore("needs the size of the test set, and a target that is an error rate")
    if np.abs(matrix.target).max() > 1:
        raise NoScore("needs the target as a fraction, not a percentage")
    environments = _environments(matrix)
    if sum(first.size * second.shape[1] for first, second in environments) > _MAX_SEED_PAIRS:
        raise NoScore(f"there are over {_MAX_SEED_PAIRS:,} pairs of seeds")
    errors = [np.zeros((0, len(directions)))]
    for first, second in environments:
        for chunk in in_chunks(np.arange(len(first)), first.shape[1] * second.shape[1] * len(directions)):
            total, squares, agreement = _weighted_pairs(matrix, first[chunk], second[chunk], test_size)
            kept = (total > 0) & (total**2 >= _EFFECTIVE_PAIRS * squares)
            errors.append((1 - directions * agreement[kept] / total[kept, None]) / 2)
    if not len(found := np.concatenate(errors)):
        raise NoScore("needs 4 or more seeds a configuration, and neighbouring configurations whose gaps differ")
    return found.clip(0, 1)


def _weighted_pairs(matrix: ScoreMatrix, first: np.ndarray, second: np.ndarray, test_size: int) -> list[np.ndarray]:
    """For each environment: the sum of its pairs' weights, of their squares, and of their signed agreements."""
    sums = [np.zeros(len(first)), np.zeros(len(first)), np.zeros((len(first), matrix.values.shape[1]))]
    for seeds in in_chunks(first.T, second.size * matrix.values.shape[1]):
        a, b = seeds.T[:, :, None], second[:, None, :]
        change = matrix.target[a] - matrix.target[b]
        confidence = np.maximum(0, 1 - 2 * np.exp(-test_size * change**2 / 2)) ** 2
        weight = np.maximum(confidence - 0.5, 0)
        sums[0] += weight.sum((1, 2))
        sums[1] += np.square(weight).sum((1, 2))
        sums[2] += np.einsum("eab,eabm->em", weight * np.sign(change), _sign(matrix.values[a], matrix.values[b]))
    return sums


def _environments(matrix: ScoreMatrix) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows of both configurations of every environment, as pairs of (environments, seeds) matrices."""
    order = np.argsort(matrix.configuration, kind="stable")
    _, starts, seeds = np.unique(matrix.configuration[order], return_index=True, return_counts=True)
    if seeds.max() ** 2 < _EFFECTIVE_PAIRS:
        return []
    rows = order[starts]
    configurations = matrix.on_rows(rows)
    lines = [groups for axis in range(matrix.axes.shape[1]) for groups in _lines_along(configurations, axis)]
    if sum(groups.size * groups.shape[1] for groups in lines) > _MAX_SEED_PAIRS / 5:
        raise NoScore(f"there are over {_MAX_SEED_PAIRS // 10:,} environments")
    pairs = [groups[:, np.transpose(np.triu_indices(groups.shape[1], 1))].reshape(-1, 2) for groups in lines]
    pairs = np.concatenate([np.zeros((0, 2), int), *pairs])
    shape = group_numbers(seeds[pairs])
    found = []
    for alike in (pairs[shape == one] for one in np.unique(shape)):
        first, second = (order[starts[side, None] + np.arange(int(seeds[side[0]]))] for side in alike.T)
        found.append((first, second))
    return found
