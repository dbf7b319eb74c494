"""Least squares of the target on measures and on hyperparameters."""

from math import comb

import numpy as np
import pandas as pd

from ...zoo.support.errors import InputError
from .correlations import standardised
from .score_matrix import NoScore, groups_by_size, in_chunks

MAX_JOINT = 14
_MAX_LEVELS = 16


def heldout_r_squared(columns: np.ndarray, target: np.ndarray, configuration: np.ndarray) -> float:
    """1 − SSE/SST, with each configuration predicted by a regression on all the others."""
    design = np.column_stack([np.ones(len(target)), standardised(columns)])
    basis, sizes, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, sizes > 1e-10 * sizes[0]]
    rank = basis.shape[1]
    if len(np.unique(configuration)) < rank + 2:
        raise NoScore("too few configurations to hold one out")
    y = standardised(target)
    residuals = y - basis @ (basis.T @ y)
    error = 0.0
    for groups in groups_by_size(configuration):
        for rows in in_chunks(groups, rank * (rank + groups.shape[1])):
            own, residual = basis[rows], residuals[rows][..., None]
            # Leaving a group out is a low-rank change to the fit, unless only that group spans some direction.
            others = np.eye(rank) - own.mT @ own
            alone = np.square(own).sum((1, 2)) > 0.5
            alone[alone] = np.linalg.eigvalsh(others[alone])[:, 0] < 1e-6
            own, residual = own[~alone], residual[~alone]
            error += np.square(residual + own @ np.linalg.solve(others[~alone], own.mT @ residual)).sum()
            error += sum(_refitted_error(design[:, 1:], y, left_out) for left_out in rows[alone])
    return float(1 - error / len(y))


def _refitted_error(columns: np.ndarray, y: np.ndarray, left_out: np.ndarray) -> float:
    x, rest = columns - np.delete(columns, left_out, 0)[0], np.delete(y, left_out)
    x -= np.delete(x, left_out, 0).mean(0)
    slopes = np.linalg.lstsq(np.delete(x, left_out, 0), rest - rest.mean(), rcond=1e-12)[0]
    return float(np.square(y[left_out] - rest.mean() - x[left_out] @ slopes).sum())


def hyperparameter_design(axes: np.ndarray, levels: list[list[object]], configuration: np.ndarray) -> np.ndarray:
    """Indicators for a grid's levels; a parabola, in the log if possible, for an axis sampled at random."""
    first = np.unique(configuration, return_index=True)[1]
    columns = []
    for codes, names in zip(axes.T, levels, strict=True):
        counts = np.bincount(codes[first], minlength=len(names))
        numeric = np.array([name if isinstance(name, float) else np.nan for name in names])
        is_number = np.isfinite(numeric) & (counts > 0)
        if is_number.sum() > 2 and (is_number.sum() > _MAX_LEVELS or (counts[is_number] == 1).any()):
            scale = np.zeros(len(names))
            known = numeric[is_number]
            scale[is_number] = standardised(np.log(known) if (known > 0).all() else known)
            columns += [scale[codes], scale[codes] ** 2]
            counts[is_number] = 0
        columns += [codes == level for level in np.argsort(-counts)[: 4 * _MAX_LEVELS] if counts[level] > 1]
    return np.column_stack([np.zeros((len(axes), 0)), *columns])


def joint_regression(values: np.ndarray, target: np.ndarray, names: list[str]) -> pd.DataFrame:
    """A row a measure: its standardised coefficient, and its share of the joint R².

    A share is the R² that the measure adds, averaged over every order of adding them; the shares sum to the whole.
    """
    count = len(names)
    if count > MAX_JOINT:
        raise InputError(f"a joint regression takes at most {MAX_JOINT} measures, not {count}")
    if len(target) < count + 2 or np.ptp(target) == 0:
        raise InputError(
            f"a joint regression on {count} measures needs {count + 2} complete rows, and a target that varies"
        )
    x, y = standardised(values), standardised(target)
    for i, name in enumerate(names):
        if np.linalg.matrix_rank(x[:, : i + 1], 1e-8) <= i:
            raise InputError(f"{name} is constant, or a combination of the measures before it: leave it out")
    gram, reach = x.T @ x / len(y), x.T @ y / len(y)
    members = (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(bool)
    explained = np.array([reach[m] @ np.linalg.lstsq(gram[np.ix_(m, m)], reach[m], rcond=1e-12)[0] for m in members])
    weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)])
    shares = []
    for i in range(count):
        without = np.flatnonzero(~members[:, i])
        shares.append(weights[members[without].sum(1)] @ (explained[without + 2**i] - explained[without]))
    coefficients = np.linalg.lstsq(x, y)[0]
    columns = {"coefficient": coefficients, "r2_alone": explained[2 ** np.arange(count)], "share": shares}
    return pd.DataFrame(
        {"measure": names, "n": len(y), **columns, "r2_joint": 1 - np.mean((y - x @ coefficients) ** 2)}
    )
