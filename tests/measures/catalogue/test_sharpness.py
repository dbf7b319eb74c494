import copy
import itertools
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune

from gapbench.measures import evaluate
from gapbench.measures.estimators.curvature import hessian, row_gradients
from gapbench.measures.estimators.curvature.gauss_newton import (
    gauss_newton_trace,
    is_linear_in_each_parameter,
    linearised_cross_entropy,
    softmax_noise,
)
from gapbench.measures.estimators.curvature.importance import hard_rows
from gapbench.measures.estimators.curvature.objective import Objective
from gapbench.measures.estimators.curvature.top_curvature import top_eigenvalue
from reference import sharpness as reference
from tiny import Attention, Residual, blobs, estimate, fit, trained, value, view


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.lstm, self.head = (
            nn.Embedding(5, 2),
            nn.LSTM(2, 3, batch_first=True),
            nn.Linear(3, 3),
        )

    def forward(self, x):
        return self.head(self.lstm(self.embed(x))[0][:, -1])


class TimeFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.head = nn.Linear(2, 4), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.step(x.transpose(0, 1)).relu().mean(0))


class TiedEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Embedding(5, 3, padding_idx=1), nn.LayerNorm(3), nn.Linear(3, 5)
        self.head.weight = self.embed.weight

    def forward(self, x):
        return self.head(self.norm(self.embed(x)).mean(1))


class Squeezing(nn.Module):
    """A lone row loses its batch axis, and the mean then runs over the features."""

    def __init__(self):
        super().__init__()
        self.norm, self.head = nn.LayerNorm(3), nn.Linear(3, 3)

    def forward(self, x):
        return self.head(self.norm(x).squeeze().mean(1))


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.norm = nn.Parameter(torch.rand(3)), nn.LayerNorm(3)
        self.gains = [self.gain]

    def forward(self, x):
        return self.norm(x * self.gains[0])


def aliased():
    return nn.Sequential(nn.Linear(4, 3), norm := nn.LayerNorm(3), nn.Linear(3, 3), norm)


def two_layers(change=lambda layer: layer, activation=nn.ReLU, outputs=3):
    return nn.Sequential(change(nn.Linear(4, 5)), activation(), nn.Linear(5, outputs))


def tied():
    return nn.Sequential(layer := nn.Linear(4, 4), nn.ReLU(), layer, nn.ReLU(), nn.Linear(4, 3))


def pruned(layer):
    with torch.no_grad():
        return prune.l1_unstructured(layer, "weight", 0.4)


def signals():
    return nn.Sequential(
        nn.BatchNorm1d(2),
        nn.Conv1d(2, 4, 3, stride=2, padding=2, dilation=2, groups=2),
        nn.LeakyReLU(),
        nn.Conv1d(4, 3, 3, padding=1, padding_mode="circular"),
        nn.Conv1d(3, 3, 3, padding="same"),
        nn.Linear(4, 1),
        nn.Flatten(),
    )


def narrowing():
    """Its kernels are larger than the images that they read, and one channel's gain is 0."""
    return nn.Sequential(
        nn.Conv2d(2, 6, 3, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.Conv2d(6, 3, 2),
        nn.BatchNorm2d(3),
        nn.Flatten(),
    )


# For each: the module, an input's shape, and whether its logits are piecewise linear in each parameter.
MODELS = {
    "relu": (two_layers, (4,), True),
    "one logit": (lambda: two_layers(outputs=1), (4,), True),
    "frozen": (lambda: two_layers(lambda layer: layer.requires_grad_(False)).double(), (4,), True),
    "pruned": (lambda: two_layers(pruned), (4,), True),
    "residual": (lambda: Residual(channels=2), (2, 6, 6), True),
    "narrowing": (narrowing, (2, 4, 4), True),
    "signals": (signals, (2, 8), True),
    "time first": (TimeFirst, (24, 2), True),
    "tanh": (lambda: two_layers(activation=nn.Tanh), (4,), False),
    "hardsigmoid": (lambda: two_layers(activation=lambda: nn.Hardsigmoid(inplace=True)), (4,), False),
    "tied": (tied, (4,), False),
    "weight norm": (lambda: two_layers(parametrizations.weight_norm), (4,), False),
    "attention": (lambda: Attention(width=4), (4, 3), False),
    "recurrent": (Recurrent, (3,), False),
    "tied embedding": (TiedEmbedding, (3,), False),
    "aliased": (aliased, (4,), False),
    "listed": (Listed, (3,), False),
    "squeezing": (Squeezing, (3, 3), False),
    "normed": (lambda: nn.Sequential(signals(), nn.LayerNorm(3), pruned(nn.Linear(3, 3))), (2, 8), False),
}


@cache
def case(name):
    build, shape, _ = MODELS[name]
    x, y = blobs(24, shape, classes=2 if name == "one logit" else 3)
    x = (2 * x).abs().long() % 5 if name in ("recurrent", "tied embedding") else x
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        module = build().eval()
        for norm in module.modules():
            if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
                for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                    tensor.uniform_(0.5, 1.5)
        if name == "narrowing":
            module[1].weight[0] = 0
    return module, x, y


@cache
def dense_hessian(name):
    by_differences = name in ("weight norm", "hardsigmoid")  # torch's second derivatives are wrong or missing
    return (reference.hessian_by_differences if by_differences else reference.hessian)(*case(name))


def objective_of(name):
    return Objective(view(*case(name)))


def with_all_rows(objective):
    return objective, hard_rows(objective.model, 24)


@pytest.mark.parametrize("name", MODELS)
def test_top_eigenvalue_matches_the_dense_hessian(name):
    expected = float(torch.linalg.eigvalsh(dense_hessian(name))[-1])
    assert estimate(*case(name), "hessian_top_eigenvalue", tolerance=1e-4) == pytest.approx((expected, 0), 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_trace_matches_the_dense_hessian(name):
    is_linear, expected = MODELS[name][2], float(dense_hessian(name).trace())
    assert is_linear_in_each_parameter(objective_of(name).folded) == is_linear
    found, stderr = estimate(*case(name), "hessian_trace", probes=16 if is_linear else 4)
    assert found == pytest.approx(expected, rel=1e-5, abs=3.5 * stderr)
    assert stderr < 0.03 * expected or not is_linear


@pytest.mark.parametrize("name", ["tanh", "tied"])
def test_the_two_parts_of_the_trace_make_up_the_hessian(name):
    module, x, y = case(name)
    rest = reference.hessian(module, x, y, lambda *a: linearised_cross_entropy(*a).mean()).trace()
    gauss_newton, stderr = gauss_newton_trace(objective_of(name), 24, 800, 0)
    assert gauss_newton + float(rest) == pytest.approx(float(dense_hessian(name).trace()), abs=4 * stderr)
    assert abs(rest) > 4 * stderr


@pytest.mark.parametrize("name", MODELS)
def test_hutchinson_s_estimate_is_exact_for_a_given_probe(name, monkeypatch):
    probe = torch.linspace(0, 99, len(dense_hessian(name))).cos().double()
    monkeypatch.setattr(hessian, "_signs", lambda objective: probe.to(objective.parameters[0]))
    expected = float(probe @ dense_hessian(name) @ probe)
    assert hessian.hutchinson_trace(*with_all_rows(objective_of(name)), 2).value == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_gradient_noise_matches_a_backward_pass_for_each_example(name):
    expected = reference.gradient_noise(*case(name))
    assert estimate(*case(name), "gradient_noise") == pytest.approx((expected, 0), 1e-4)


@pytest.mark.parametrize("name", ["attention", "time first", "tied embedding", "aliased", "normed"])
@pytest.mark.parametrize("room", [0, 2**22], ids=["large", "small"])
def test_layer_norms_and_embeddings_need_no_backward_pass_for_each_example(name, room, monkeypatch):
    monkeypatch.delattr(row_gradients, "_by_row")
    monkeypatch.setattr(row_gradients, "_BATCH_VALUES", room)
    assert value(*case(name), "gradient_noise") == pytest.approx(reference.gradient_noise(*case(name)), 1e-4)


@pytest.mark.parametrize("name", ["relu", "one logit", "pruned", "tanh", "tied", "time first"])
def test_fisher_rao_norm_matches_a_backward_pass_for_each_example(name):
    assert value(*case(name), "fisher_rao_norm") == pytest.approx(reference.fisher_rao_norm(*case(name)), 1e-4)


def test_fisher_rao_norm_without_biases_follows_from_the_logits():
    x, y = blobs()
    module = nn.Sequential(nn.Linear(6, 8, bias=False), nn.ReLU(), nn.Linear(8, 3, bias=False))
    logits = module(x).detach()
    slopes = 2 * ((logits.softmax(1) - F.one_hot(y)) * logits).sum(1)
    assert value(module, x, y, "fisher_rao_norm") == pytest.approx(float(slopes.square().mean().sqrt()), 1e-4)


@pytest.mark.parametrize("name", ["relu", "residual", "tied", "weight norm", "attention", "recurrent"])
def test_sharpness_reaches_what_l_bfgs_b_finds(name):
    boxes = {
        "worst_case_sharpness": lambda w: 1e-3 * (w.abs() + 1),
        "adaptive_sharpness": lambda w: 1e-3 * w.abs(),
    }
    for measure, box in boxes.items():
        expected = reference.largest_rise(*case(name), box)
        assert value(*case(name), measure, radius=1e-3) == pytest.approx(expected, 0.01)


def test_sharpness_of_a_convex_loss_is_at_the_worst_corner():
    x, y = blobs(30, (3,), classes=2)
    layer = nn.Linear(3, 1, bias=False)
    layer.weight.data = torch.tensor([[0.5, -1.0, 2.0]])
    corners = layer.weight.data * (1 + 0.3 * torch.tensor([[0, 0, 0], *itertools.product((-1, 1), repeat=3)]))
    start, *losses = (float(reference.cross_entropy(x @ corner[:, None], y)) for corner in corners)
    assert value(layer, x, y, "adaptive_sharpness", radius=0.3) == pytest.approx(max(losses) - start, 1e-5)


def test_rescaling_around_a_relu_moves_only_the_measures_that_depend_on_it():
    module, x, y, _ = trained("mlp")
    rescaled = copy.deepcopy(module)
    for tensor, factor in ((rescaled[0].weight, 8), (rescaled[0].bias, 8), (rescaled[2].weight, 1 / 8)):
        tensor.data *= factor
    ratio = evaluate(rescaled, x, y, ["sharpness"]).value / evaluate(module, x, y, ["sharpness"]).value
    invariant = ["adaptive_sharpness", "fisher_rao_norm"]
    assert ratio[invariant].tolist() == pytest.approx([1, 1], 0.01)
    assert (ratio.drop(invariant) > 2).all()


def test_the_top_eigenvalue_of_any_loss_is_the_largest_not_the_largest_in_size():
    def loss(logits, y):
        return -(logits - F.one_hot(y, 3)).square().sum(1)

    eigenvalues = torch.linalg.eigvalsh(reference.hessian(*case("relu"), lambda *a: loss(*a).mean()))
    assert -eigenvalues[0] > eigenvalues[-1]
    found = top_eigenvalue(view(*case("relu")), 24, 1e-4, loss=loss)
    assert found.value == pytest.approx(float(eigenvalues[-1]), 1e-4)


def test_products_are_the_same_when_graphs_do_not_fit_in_memory(monkeypatch):
    monkeypatch.setattr(hessian, "_GRAPH_VALUES", 0)
    monkeypatch.setattr("gapbench.measures.Network.gradient_batch_size", 5)
    vector = torch.linspace(-1, 1, len(dense_hessian("residual")))
    product = hessian.Hessian(*with_all_rows(objective_of("residual")))(vector)
    torch.testing.assert_close(product, dense_hessian("residual").float() @ vector, rtol=1e-4, atol=1e-4)


def test_agreement_with_pyhessian():
    module, x, y = case("residual")
    peer = pytest.importorskip("pyhessian").hessian
    with torch.random.fork_rng(devices=[]), pytest.warns(UserWarning, match="create_graph"):
        torch.manual_seed(0)
        theirs = peer(copy.deepcopy(module), nn.CrossEntropyLoss(), data=(x, y), cuda=False)
        (top,), draws = theirs.eigenvalues(tol=1e-6)[0], theirs.trace(maxIter=300, tol=0)
    assert value(module, x, y, "hessian_top_eigenvalue") == pytest.approx(top, 1e-3)
    trace = value(module, x, y, "hessian_trace", probes=32)
    assert trace == pytest.approx(np.mean(draws), abs=3 * np.std(draws) / len(draws) ** 0.5)


def test_softmax_noise_has_the_covariance_of_the_softmax():
    p = torch.tensor([[0, 1, -2, 0.5], [30, 0, -1, 0], [0, -2000, 2000, 0]]).double().softmax(1)
    columns = softmax_noise(p, torch.eye(4).double()[:, None].expand(4, 3, 4))
    expected = p.diag_embed() - p[:, :, None] * p[:, None]
    torch.testing.assert_close(torch.einsum("dri,drj->rij", columns, columns), expected, rtol=0, atol=1e-15)


@cache
def overlapping():
    x, y = blobs(1500, spread=1.2)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return fit(nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)), x, y, steps=40)[0], x, y


def test_hard_rows_are_distinct_and_weighted_without_bias():
    model = view(*overlapping())
    losses = F.cross_entropy(model.logits, model.y, reduction="none")
    samples = [hard_rows(view(*overlapping(), seed=seed), 200) for seed in range(60)]
    assert {len(rows.index.unique()) for rows in samples} == {200}
    values, errors = np.array([rows.mean(losses[rows.index]) for rows in samples]).T
    assert values.mean() == pytest.approx(float(losses.mean()), abs=3 * values.std() / 60**0.5)
    assert errors.mean() == pytest.approx(values.std(), 0.25)
    assert values.std() < 0.5 * float(losses.std()) / 200**0.5


def coverage(module, x, y, names, seeds, rows, probes=200):
    def run(seed, options):
        return evaluate(module, x, y, names, seed=seed, options=options)

    truth = run(seeds, {"sharpness": {"rows": len(x), "probes": probes}}).value
    tables = [run(seed, {"sharpness": {"rows": rows}}) for seed in range(seeds)]
    return sum((table.value - truth).abs() <= 2 * table.stderr for table in tables) / seeds


@pytest.mark.parametrize(("seeds", "least"), [(20, 0.75), pytest.param(200, 0.88, marks=pytest.mark.slow)])
def test_standard_errors_cover_the_whole_training_set(seeds, least):
    assert (coverage(*overlapping(), ["sharpness"], seeds, rows=256) >= least).all()


@pytest.mark.slow
def test_standard_errors_cover_hutchinson_s_trace():
    module, x, y = overlapping()
    curved = nn.Sequential(module[0], nn.GELU(), module[2])
    assert coverage(curved, x, y, ["hessian_trace"], 100, rows=256).item() >= 0.88


def test_unused_parameters_change_nothing():
    module, x, y = case("one logit")
    padded = copy.deepcopy(module)
    padded[2].spare = nn.Linear(3, 3)
    expected = evaluate(module, x, y, ["sharpness"]).value.tolist()
    assert evaluate(padded, x, y, ["sharpness"]).value.tolist() == pytest.approx(expected, 3e-3)


def test_two_rows_and_a_thousand_classes():
    assert set(evaluate(two_layers(outputs=1000), *blobs(2, (4,)), ["sharpness"]).status) == {"ok"}


def test_nan_weights_are_undefined():
    module = two_layers()
    module[0].weight.data[0, 0] = torch.nan
    assert set(evaluate(module, *blobs(9, (4,)), ["sharpness"]).status) == {"undefined"}


def test_a_model_without_parameters_is_not_applicable():
    assert set(evaluate(nn.ReLU(), *blobs(9, (3,)), ["sharpness"]).status) == {"not_applicable"}
