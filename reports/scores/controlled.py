"""Scores that hold hyperparameters fixed: granulated Kendall, conditional mutual information, sign-error."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import scipy

from .correlations import taus
from .pairs import above_by_groups, order_signs, ordered_by_groups
from .score_matrix import NoScore, ScoreMatrix, group_numbers, groups_by_size, in_chunks, on_all_cores

_MAX_SETTINGS = 500
_MAX_SEED_PAIRS = 10**8
_EFFECTIVE_PAIRS = 12 - 1e-6


def _lines_along(matrix: ScoreMatrix, axis: int) -> Iterator[np.ndarray]:
    """Groups of models that agree on every other axis and differ on this one, as matrices of rows."""
    for groups in groups_by_size(group_numbers(np.delete(matrix.axes, axis, 1))):
        if len(varying := groups[np.ptp(matrix.axes[groups, axis], axis=1) > 0]):
            yield varying


def _taus_within(matrix: ScoreMatrix, groups: np.ndarray) -> Iterator[np.ndarray]:
    """Tau-b as (groups, measures): small groups from all their pairs, large ones by sorting.

    A measure that ties a whole group orders nothing there, and gets 0. Leaving the group out would reward ties.
    """
    groups = groups[np.ptp(matrix.target[groups], axis=1) > 0]
    if groups.shape[1] > 1000:
        yield from (np.nan_to_num([taus(matrix.values[rows], matrix.target[rows])]) for rows in groups)
        return
    first, second = np.triu_indices(groups.shape[1], 1)
    for rows in in_chunks(groups, len(first) * matrix.values.shape[1]):
        values, target = (
            order_signs(v[rows[:, first]], v[rows[:, second]]) for v in (matrix.values, matrix.target[:, None])
        )
        untied = np.abs(values).sum(1, np.float32).astype(float) * np.count_nonzero(target, axis=1)
        yield (target.mT.astype(np.float32) @ values)[:, 0] / np.sqrt(untied.clip(1))


def mean_of_existing(scores: np.ndarray) -> np.ndarray:
    counts = np.isfinite(scores).sum(0)
    return np.nansum(scores, 0) / np.where(counts > 0, counts, np.nan)


def granulated_by_axis(matrix: ScoreMatrix) -> np.ndarray:
    """(axes, measures): the mean tau within groups that agree on all other axes (Jiang et al. 2019)."""
    empty = np.zeros((0, matrix.values.shape[1]))
    scores = np.full((matrix.axes.shape[1], matrix.values.shape[1]), np.nan)
    for axis in range(len(scores)):
        found = [chunk for groups in _lines_along(matrix, axis) for chunk in _taus_within(matrix, groups)]
        scores[axis] = mean_of_existing(np.concatenate([empty, *found]))
    return scores


def conditional_mutual_information(matrix: ScoreMatrix) -> np.ndarray:
    """The PGDL competition's score: the least, over pairs of hyperparameters, of I(V_μ; V_g | cell) / H(V_g | cell)."""
    if matrix.axes.shape[1] < 2:
        raise NoScore("needs two hyperparameters")
    groupings = [group_numbers(matrix.axes[:, pair]) for pair in combinations(range(matrix.axes.shape[1]), 2)]
    if max(group.max() for group in groupings) >= _MAX_SETTINGS:
        raise NoScore(f"two hyperparameters have over {_MAX_SETTINGS} settings between them")
    gaps = [(group, _as_shares(above_by_groups(matrix.target, group), group)) for group in groupings]
    if not (informative := [(group, gap) for group, gap in gaps if _entropy(gap, 1 - gap)]):
        raise NoScore("no two models share their settings of two hyperparameters")

    def least_information(x: np.ndarray) -> float:
        scores, counts = [], ordered_by_groups(x, matrix.target, [group for group, _ in informative])
        for (group, gap), count in zip(informative, counts, strict=True):
            own, both = _as_shares(above_by_groups(x, group), group), _as_shares(count, group)
            joint = _entropy(both, gap - both, own - both, 1 - gap - own + both)
            scores.append(max(0, 1 + (_entropy(own, 1 - own) - joint) / _entropy(gap, 1 - gap)))
        return min(scores)

    return np.array(on_all_cores(least_information, matrix.values.T, len(matrix)), float)


def _as_shares(counts: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Of the pairs in each cell (a's group, b's group)."""
    return counts / np.outer(np.bincount(group), np.bincount(group))


def _entropy(*shares: np.ndarray) -> float:
    return float(sum(scipy.special.entr(share.clip(0)).sum() for share in shares))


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
    chunks = [
        (first[chunk], second[chunk])
        for first, second in environments
        for chunk in in_chunks(np.arange(len(first)), first.shape[1] * second.shape[1] * len(directions))
    ]
    sums = on_all_cores(lambda chunk: _weighted_pairs(matrix, chunk[0], chunk[1], test_size), chunks, len(matrix))
    for total, squares, agreement in sums:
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
        sums[2] += np.einsum("eab,eabm->em", weight * np.sign(change), order_signs(matrix.values[a], matrix.values[b]))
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
