"""Errors of estimates that see only some rows, or see each row only through random draws."""

import math
from collections.abc import Callable

import scipy
import torch
from torch import Tensor

from ... import Estimate, Model, mean_of


def widened(estimate: Estimate, freedom: float) -> Estimate:
    """A few draws often understate their spread, most of all if they are skewed, so it is widened by Student's t."""
    return Estimate(estimate.value, estimate.stderr * float(scipy.special.stdtrit(freedom, 0.9875)) / 2)


def mean_of_few(draws: Tensor) -> Estimate:
    return widened(mean_of(draws), len(draws) - 1)


def noisy_mean(values: Tensor, variances: Tensor, unseen: float) -> Estimate:
    """A population's mean from unbiased `values` of distinct members, whose own `variances` are known.

    `unseen` is the share of the population left out. The spread between members already holds that share
    of their noise, so only the rest is added.
    """
    mean, between = mean_of(values, unseen)
    within = (1 - unseen) * float(variances.sum()) / len(values) ** 2
    return Estimate(mean, math.sqrt(between**2 + within))


def extrapolated(model: Model, statistic: Callable[[Tensor], float | Tensor]) -> Estimate:
    """A non-negative statistic of the training set. `statistic` gets the rows of `model.x` to leave out.

    If `model.x` is a sample, the jackknife gives the error and also removes the bias of order 1/rows, which
    with many classes is far larger than the error.
    """
    rows, partial = len(model.y), list[float]()

    def on(kept: Tensor) -> float:
        left_out = torch.ones(rows, dtype=torch.bool).index_fill(0, kept, False).nonzero()[:, 0]
        value = float(statistic(left_out.to(model.y.device)))
        if len(left_out):
            partial.append(value)
        return value

    value, stderr = model.estimate(on, rows)
    bias = (sum(partial) - len(partial) * value) * (1 - 1 / len(partial)) if partial else 0.0
    return Estimate(max(value - bias * model.unseen(rows), 0.0), stderr)


def root(square: Estimate) -> Estimate:
    """A square root, with an error that stays finite at zero."""
    value = math.sqrt(square.value)
    return Estimate(value, math.sqrt(square.value + square.stderr) - value)
