import copy
import math

import numpy as np
import pytest
import scipy
import torch
from torch import nn

from gapbench.measures import Undefined, evaluate
from gapbench.measures.estimators.numerics.root_finding import find_crossing
from gapbench.zoo.data.rows import Sample
from reference.norms import fold
from reference.pacbayes import EPSILON, bisect_sigma, error_of, noisy_error, pacbayes_measures
from tiny import blobs, estimate, trained

FLATNESS = {False: "pacbayes_flatness", True: "pacbayes_mag_flatness"}


def sigma_of(module, x, y, magnitude_aware=False, seed=0, **options):
    """σ and its standard error."""
    flatness, stderr = estimate(module, x, y, FLATNESS[magnitude_aware], seed=seed, **options)
    return flatness**-0.5, stderr / 2 * flatness**-1.5


def linear_classifier(spread=1.0):
    x, y = blobs(200, (40,), 2, spread)
    layer = nn.Linear(40, 1).requires_grad_(False)
    layer.weight[0] = x[y == 1].mean(0) - x[y == 0].mean(0)
    layer.bias[0] = -layer.weight[0] @ x.mean(0)
    return layer, x, y


def exact_sigma(layer, x, y, magnitude_aware):
    """The noisy logit of a linear classifier is normal, so its expected error has a closed form."""
    w = torch.cat([layer.weight[0], layer.bias]).double()
    inputs = nn.functional.pad(x, (0, 1), value=1).double()
    margins = (2 * y - 1) * (inputs @ w)

    def excess(sigma):
        variances = sigma**2 * w**2 + EPSILON**2 if magnitude_aware else torch.full_like(w, sigma**2)
        errors = torch.special.ndtr(-margins / (inputs**2 @ variances).sqrt())
        return float(errors.mean() - (margins < 0).double().mean()) - 0.1

    return scipy.optimize.brentq(excess, 1e-6, 1e3)


@pytest.mark.parametrize("magnitude_aware", [False, True])
@pytest.mark.parametrize("spread", [1.0, 6.0], ids=["separable", "underfitted"])
def test_sigma_of_a_linear_classifier_has_its_closed_form(spread, magnitude_aware):
    case = linear_classifier(spread)
    sigma, stderr = sigma_of(*case, magnitude_aware, draws=2000, rows=100_000)
    assert stderr < 0.025 * sigma
    assert sigma == pytest.approx(exact_sigma(*case, magnitude_aware), abs=3 * stderr)


@pytest.mark.parametrize(("name", "magnitude_aware"), [("mlp", False), ("mlp", True), ("residual", False)])
def test_sigma_agrees_with_a_long_bisection(name, magnitude_aware):
    module, x, y, _ = trained(name)
    folded = fold(module)
    error = error_of(folded, x.double(), y)
    expected = bisect_sigma(folded, x.double(), y, error, magnitude_aware, 0, 120, 9, 0.002, len(x))
    assert sigma_of(module, x, y, magnitude_aware, draws=600, rows=40_000)[0] == pytest.approx(expected, rel=0.1)


def test_bounds_follow_from_sigma():
    module, x, y, init = trained("residual")
    values = evaluate(module, x, y, ["pacbayes"], init, budget=0.2)["value"]
    sigmas = [values[name] ** -0.5 for name in FLATNESS.values()]
    expected = pacbayes_measures(fold(module), fold(module, init), len(x), *sigmas)
    assert values.to_dict() == pytest.approx(expected, rel=1e-5)


def test_bounds_count_a_tied_tensor_once_and_the_whole_training_set():
    layer = nn.Linear(6, 6).requires_grad_(False)
    layer.weight[:], layer.bias[:] = torch.eye(6), 0
    x = blobs()[0].abs()
    sample = Sample(x, x.argmax(1).numpy(), 10**6, x.argmax(1).unique().numpy())
    table = evaluate(nn.Sequential(layer, nn.ReLU(), layer), sample, measures=["pacbayes"], budget=0.2)
    sigma = table["value"]["pacbayes_flatness"] ** -0.5
    assert table["value"]["pacbayes_orig"] == pytest.approx(6 / (4 * sigma**2) + math.log(10**6 / sigma) + 10)
    assert set(table["status"][["pacbayes_init", "pacbayes_mag_orig", "pacbayes_mag_init"]]) == {"not_applicable"}


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_sigma_scales_with_a_linear_classifier(factor):
    layer, x, y = linear_classifier()
    before = sigma_of(layer, x, y)[0]
    layer.weight *= factor
    layer.bias *= factor
    assert sigma_of(layer, x, y)[0] / factor == pytest.approx(before, rel=1e-3)


def test_sigma_is_found_far_below_the_typical_weight_where_the_first_passes_overflow():
    x, y = blobs()
    module = nn.Sequential(copy.deepcopy(trained("mlp")[0]), *(nn.Linear(3, 3, bias=False) for _ in range(6)))
    for layer, gain in zip(module[1:], [1e9, 1e-3, 1e-3, 1e-3, 1, 1], strict=True):
        layer.weight.data = gain * torch.eye(3)
    sigma = sigma_of(module, x, y)[0]
    folded, generator = fold(module), torch.Generator().manual_seed(0)
    errors = [noisy_error(folded, x.double(), y, sigma, False, generator, len(x)) for _ in range(300)]
    assert np.mean(errors) - error_of(module, x, y) == pytest.approx(0.1, abs=0.04)


def test_a_model_at_chance_is_undefined():
    module, x, y, _ = trained("mlp")
    row = evaluate(module, x, y.sort().values, ["pacbayes_flatness"]).iloc[0]
    assert row.status == "undefined" and "chance" in row.reason


def test_a_model_that_the_noise_floor_alone_destroys_is_undefined():
    layer, x, y = linear_classifier()
    layer.weight *= 1e-7
    layer.bias *= 1e-7
    row = evaluate(layer, x, y, ["pacbayes_mag_flatness"]).iloc[0]
    assert row.status == "undefined" and "lower bound" in row.reason


def test_a_curve_that_never_crosses_hits_the_upper_bound():
    with pytest.raises(Undefined, match="upper bound"):
        find_crossing(lambda positions: np.full(len(positions), 0.5), 0.0, 9.0, 100, "σ")


@pytest.mark.parametrize("steepness", [1.5, 3.0, 12.0])
def test_the_search_is_unbiased_and_its_error_bars_cover_the_truth(steepness):
    generator = np.random.default_rng(0)

    def observe(positions):
        return generator.binomial(12, 0.9 * scipy.special.expit(steepness * positions)) / 1.2

    curves = [find_crossing(observe, generator.uniform(-9, 9), 9.0, 180, "σ") for _ in range(80)]
    truth = scipy.special.logit(1 / 9) / steepness
    scores = np.array([(curve.crossing - truth) / curve.stderr for curve in curves])
    assert abs(scores.mean()) < 0.6
    assert 0.75 < scores.std() < 1.3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mlp", "residual", "attention"])
def test_error_bars_cover_a_long_run(name):
    scores = []
    for magnitude_aware in FLATNESS:
        case = (*trained(name)[:3], magnitude_aware)
        truth, truth_stderr = sigma_of(*case, seed=1000, draws=3000, rows=180_000)
        sigmas, stderrs = np.array([sigma_of(*case, seed=seed) for seed in range(100, 130)]).T
        scores.extend((sigmas - truth) / np.hypot(stderrs, truth_stderr))
    print(f"{np.mean(np.abs(scores) < 2):.0%} within two standard errors")
    assert np.mean(np.abs(scores) < 2) > 0.85
    assert 0.7 < np.std(scores) < 1.3
