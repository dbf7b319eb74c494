"""What only a large network gets: sampling that stops early, and passes in bfloat16."""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from gapbench.bench import Settings
from gapbench.bench.engine.columns import columns_for
from gapbench.measures import evaluate, registered
from gapbench.measures.estimators.curvature import top_curvature
from gapbench.measures.estimators.numerics import eigenvectors, rough_passes
from gapbench.measures.estimators.numerics.noise_pool import NoisePool
from gapbench.measures.views import pass_sizes
from gapbench.zoo.networks import layouts
from gapbench.zoo.networks.vision import VISION
from tiny import Residual, blobs, fit, trained, value, view

STOPPING = [name for name, found in registered().items() if found.precisions]


@pytest.fixture
def large(monkeypatch):
    """Every network counts as large, on a processor that multiplies in bfloat16."""
    monkeypatch.setattr(pass_sizes, "_LARGE_COST", 0)
    monkeypatch.setattr(pass_sizes, "_CPU_BATCH_VALUES", 64 * 144)
    monkeypatch.setattr(rough_passes, "multiplies_in_bfloat16", lambda device: True)


@cache
def sorted_by_class():
    x, y = blobs(900, (2, 6, 6), spread=2.0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return fit(Residual(), x, y, steps=25)[0], x[y.argsort()], y.sort().values


def test_the_cost_of_a_pass_is_counted_from_the_layers():
    small, resnet = view(*trained("mlp")[:3]), view(VISION["resnet18"]((3, 32, 32), 10), *blobs(4, (3, 32, 32)))
    assert small.folded.multiplications == 6 * 16 + 16 * 12 + 12 * 3 and not small.is_large
    assert resnet.folded.multiplications == pytest.approx(555e6, 0.01) and resnet.is_large


def test_precision_follows_the_budget_and_yields_to_a_sample_count():
    found = registered()["hessian_trace"]
    assert found.options({}, 4)["precision"] == 0.01
    assert found.options({"rows": 500})["precision"] == 0
    assert found.options({"rows": 500, "precision": 0.1})["precision"] == 0.1
    (column,), _ = columns_for(Settings(["hessian_trace"], options={"hessian_trace": {"rows": 500}}))
    assert column.settings == "rows=500"


def test_a_small_network_uses_all_its_samples():
    module, x, y, _ = trained("mlp")
    loose, full = (
        evaluate(module, x, y, STOPPING, budget=0.2, options={"*": {"precision": precision}}) for precision in (0.5, 0)
    )
    assert loose.value.equals(full.value)


def test_a_large_network_stops_early_within_its_errors(large):
    full = evaluate(*sorted_by_class(), STOPPING, options={"*": {"precision": 0}})
    # The sharpnesses are hurried only on a sample.
    options = {"*": {"precision": 0.08}, "*_sharpness": {"rows": 512}}
    early = evaluate(*sorted_by_class(), STOPPING, seed=1, options=options)
    assert set(early.status) == {"ok"} and (early.stderr > full.stderr).mean() > 0.85
    assert ((early.value - full.value).abs() <= 3.5 * np.hypot(early.stderr, full.stderr)).all()
    assert (early.stderr <= 0.1 * early.value).mean() > 0.85


def test_stopping_early_keeps_the_first_of_the_same_lines(large):
    assert value(*sorted_by_class(), "region_count", precision=0.5) == value(
        *sorted_by_class(), "region_count", lines=250
    )


def test_rough_passes_give_the_labels_of_exact_ones(large):
    model = view(*sorted_by_class())
    between = (model.x[:300, None] + model.x[None, 600:620]).flatten(0, 1) / 2
    exact, rough = model.scores(between), model.scores(between, rough_passes.roughness(model).tensors)
    assert (rough.argmax(1) != exact.argmax(1)).any()
    assert rough_passes.predicted_labels(model, between.__getitem__, len(between)).equal(exact.argmax(1))
    assert rough_passes.predicted_labels(model, between.__getitem__, 1).equal(exact[:1].argmax(1))


def test_no_rough_passes_where_rounding_would_decide(large):
    module, x, y, _ = trained("mlp")
    shifted = nn.Sequential(nn.Linear(6, 6), module)
    shifted[0].weight.data, shifted[0].bias.data = torch.eye(6), torch.full((6,), -1000.0)
    assert rough_passes.roughness(view(module, x, y)) is not None
    assert rough_passes.roughness(view(shifted, x + 1000, y)) is None


def test_a_training_set_that_fits_is_searched_whole_and_exactly(request):
    names = ["worst_case_sharpness", "adaptive_sharpness"]
    small = evaluate(*sorted_by_class(), names)
    request.getfixturevalue("large")
    found = evaluate(*sorted_by_class(), names)
    assert found.value.tolist() == pytest.approx(small.value.tolist(), 1e-3) and not found.stderr.any()


def test_an_eigenvalue_that_a_rough_search_found_is_taken_in_full_precision(large, monkeypatch):
    expected, search = value(*sorted_by_class(), "hessian_top_eigenvalue"), top_curvature.top_pair
    monkeypatch.setattr(top_curvature, "top_pair", lambda *arguments: (0.0, search(*arguments)[1]))
    assert value(*sorted_by_class(), "hessian_top_eigenvalue") == expected


def test_a_chain_of_rough_passes_follows_the_exact_one(request):
    exact = value(*sorted_by_class(), "local_learning_coefficient", step_size=1e-4)
    request.getfixturevalue("large")
    rough = value(*sorted_by_class(), "local_learning_coefficient", step_size=1e-4)
    assert rough != exact and rough == pytest.approx(exact, 0.05)


@pytest.mark.parametrize("kind", ["mlp", "attention"])
def test_linear_layers_give_the_same_values_as_convolutions(kind, monkeypatch):
    module, x, y, init = trained(kind)
    names = ["margin", "geometric_complexity", "hessian_top_eigenvalue", "hessian_trace", "gradient_noise"]
    plain = evaluate(module, x[:37], y[:37], names, init)
    monkeypatch.setattr(layouts, "_LARGE_WEIGHT", 0)
    monkeypatch.setattr(layouts, "_MANY_ROWS", 0)
    assert evaluate(module, x[:37], y[:37], names, init).value.tolist() == pytest.approx(plain.value.tolist(), 1e-3)


def test_a_large_transformer_gets_every_value_that_a_small_one_does(request):
    module, x, y, init = trained("attention")
    small = evaluate(module, x, y, init=init, budget=0.05)
    request.getfixturevalue("large")
    assert evaluate(module, x, y, init=init, budget=0.05).status.equals(small.status)


def test_an_eigenvector_is_found_when_few_vectors_fit_in_memory(monkeypatch):
    monkeypatch.setattr(eigenvectors, "_BASIS_VALUES", 0)
    eigenvalues = torch.linspace(0, 1, 60).square()
    assert eigenvectors.top_pair(eigenvalues.mul, torch.ones(60), 0.01)[1][-1].abs() > 0.95


def test_windows_on_a_pool_of_noise_are_normal_and_uncorrelated():
    pool = NoisePool(view(*trained("mlp")[:3]), 5000)
    windows = torch.stack([pool.window(5000) for _ in range(30)])
    assert (windows @ windows.T / 5000 - torch.eye(30)).abs().max() < 0.08
