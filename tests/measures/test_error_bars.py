"""Cases in which a sample misleads: rare rows, few rows a class, and searches that overfit."""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from gapbench.measures import evaluate, mean_of
from tiny import blobs, fit


def share_covered(subject, name, truth, seeds=40, **settings):
    rows = [evaluate(*subject, [name], seed=seed, **settings).loc[name] for seed in range(seeds)]
    return np.mean([abs(row.value - truth) <= 2 * row.stderr for row in rows])


@cache
def fitted(rows, inputs, classes, spread, width=32, steps=120):
    x, y = blobs(rows, (inputs,), classes, spread)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, classes))
        return fit(module, x, y, steps)[0], x, y


def test_counts_that_happen_to_agree_are_not_exact():
    assert mean_of(torch.ones(50, dtype=torch.long)) == pytest.approx((1, 1 / 50))


def test_the_loss_of_a_sample_that_misses_the_few_mistakes():
    module, x, y = fitted(3000, 10, 3, 0.7)
    mislabelled = torch.where(torch.arange(3000) % 100 == 0, (y + 1) % 3, y)
    truth = float(nn.functional.cross_entropy(module(x), mislabelled).detach())
    assert share_covered((module, x, mislabelled), "training_loss", truth, budget=0.001) >= 0.9


@pytest.mark.parametrize("name", ["nc4", "nearest_mean_error"])
def test_nearest_means_from_forty_rows_a_class(name):
    subject = fitted(8000, 30, 10, 2.5, width=64, steps=60)
    truth = evaluate(*subject, [name]).value.item()
    assert share_covered(subject, name, truth, budget=400 / 65_536) >= 0.87


def test_the_trace_when_a_few_rows_hold_most_of_it():
    module, x, y = fitted(300, 10, 6, 0.5)
    with torch.no_grad():
        # Three rows that the network cannot place, among others that it is sure of.
        around = x[:60].view(10, 6, 10).mean(1)
        x = torch.cat([x, around[module(around).softmax(1).amax(1).argsort()[:3]]])
        y = module(x).argmax(1)
    truth = evaluate(module, x, y, ["hessian_trace"], options={"hessian_trace": {"probes": 600}}).value.item()
    assert share_covered((module, x, y), "hessian_trace", truth) >= 0.87


@pytest.mark.parametrize("name", ["adaptive_sharpness", "worst_case_sharpness", "hessian_top_eigenvalue"])
def test_a_search_on_a_tenth_of_the_rows(name):
    subject = fitted(2500, 30, 5, 3.0, steps=40)
    truth = evaluate(*subject, [name], options={name: {"rows": 2500}}).value.item()
    assert share_covered(subject, name, truth, seeds=20, options={name: {"rows": 256}}) >= 0.85
