"""Measures of examples' influence and of the last layer's curvature, against slow and obvious versions."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.decomposition import PCA
from sklearn.tree import DecisionTreeClassifier
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from gapbench.measures import evaluate
from gapbench.measures.estimators.sensitivity.principal_directions import leading_directions
from tiny import blobs, estimate, fit, mlp, value, view

X, Y = blobs(60, spread=2.0)


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return fit(mlp(), X, Y, steps=15)[0].double()


def gradient(model, loss):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, model.parameters(), retain_graph=True)])


def test_leave_one_out_and_dimensionality_follow_the_dense_kronecker_product(model):
    features, logits = F.pad(model[:4](X.double()), (0, 1), value=1.0).detach(), model(X.double()).detach()
    p = logits.softmax(1)
    curvature = torch.kron(features.T @ features, torch.stack([row.diag() - row.outer(row) for row in p]).mean(0))
    covariance = torch.linalg.inv(curvature + 0.5 * torch.eye(39))
    jacobians = [torch.kron(row[None], torch.eye(3).double()) for row in features]
    variances = torch.stack([(jacobian @ covariance @ jacobian.T).diag() for jacobian in jacobians])
    rise = F.cross_entropy(logits + variances * (p - F.one_hot(Y)), Y) - F.cross_entropy(logits, Y)
    assert value(model, X, Y, "approximate_leave_one_out", prior=0.5) == pytest.approx(float(rise))
    assert value(model, X, Y, "effective_dimensionality", prior=0.5) == pytest.approx(
        float((curvature @ covariance).trace())
    )


def test_relative_flatness_weights_the_hessians_blocks(model):
    features, weight, bias = model[:4](X.double()).detach(), model[4].weight.detach(), model[4].bias.detach()
    hessian = torch.autograd.functional.hessian(lambda w: F.cross_entropy(F.linear(features, w, bias), Y), weight)
    expected = sum(weight[a] @ weight[b] * hessian[a, :, b].trace() for a in range(3) for b in range(3))
    assert value(model, X, Y, "relative_flatness") == pytest.approx(float(expected))


def test_coherence_and_disparity_follow_the_examples_gradients(model):
    losses = F.cross_entropy(model(X.double()), Y, reduction="none")
    gradients = torch.stack([gradient(model, loss) for loss in losses])
    coherence = 60 * gradients.mean(0).square().sum() / gradients.square().sum(1).mean()
    assert value(model, X, Y, "gradient_coherence") == pytest.approx(float(coherence))
    generator, distances = torch.Generator().manual_seed(0), []
    for _ in range(2000):
        batches = torch.randperm(60, generator=generator)[:20].split(10)
        first, second = (gradients[rows].mean(0) / losses[rows].detach().std() for rows in batches)
        distances.append(float((first - second).norm()))
    found, stderr = estimate(model, X, Y, "gradient_disparity", pairs=200, batch=10)
    assert abs(found - np.mean(distances)) < 3 * stderr < 0.1 * found


def test_the_constrained_margin_of_a_linear_model():
    x, y = blobs(200, classes=2)
    x = x * torch.tensor([5, 3, 1, 1, 0.5, 0.5])
    linear = fit(nn.Linear(6, 1 + 1), x, y, steps=30)[0]
    normal = (linear.weight[1] - linear.weight[0]).detach().numpy()
    margins = linear(x).detach().diff()[:, 0].numpy() * (2 * y.numpy() - 1)
    distance = np.median(margins) / np.linalg.norm(PCA(0.7).fit(x.numpy()).components_ @ normal)
    assert value(linear, x, y, "constrained_margin") == pytest.approx(distance / x.numpy().var(0).sum() ** 0.5, 1e-4)


@pytest.mark.parametrize("decay", [1.0, 0.2])
def test_the_leading_directions_of_many_inputs(decay):
    x, y = blobs(400, (300,))
    x = x * torch.arange(1, 301) ** -decay
    found, _ = leading_directions(view(nn.Linear(300, 3), x, y), 0.7)
    expected = torch.from_numpy(PCA(0.7).fit(x.numpy()).components_)
    assert found.T.shape == expected.shape and torch.linalg.svdvals(expected @ found).min() > 0.99


def test_the_gi_score_of_a_threshold_off_the_middle():
    x, y = np.array([[0.0], [1.0]]), np.array([0, 1])
    tree = DecisionTreeClassifier().fit([[0.0], [0.4]], y)
    # Only the first point loses its class, from a share of 0.2 on.
    found, stderr = estimate(tree, x, y, "gi_score", pairs=4000)
    assert abs(found - (0.3 / 0.5) ** 2 / 2) < 3 * stderr < 0.01


def test_the_loss_curve_and_the_training_size(model):
    table = evaluate(model, X, Y, ["training_speed", "inverse_training_size"], losses=[1.5, 0.5, 0.25])
    assert table.value.tolist() == [2.25, 1 / 60]


def test_the_learning_coefficient_of_a_regular_model_is_half_its_dimension():
    x, y = blobs(400, (2,), classes=2, spread=2.0)
    linear = fit(nn.Linear(2, 2), x, y, steps=300)[0]
    options = {"chains": 4, "steps": 1500, "batch": 400, "step_size": 3e-3, "localization": 0.01}
    # Two logits with two weights and a bias each differ in three parameters.
    assert value(linear, x, y, "local_learning_coefficient", **options) == pytest.approx(3 / 2, rel=0.2)
    wild = {"local_learning_coefficient": {"step_size": 10.0}}
    assert "diverged" in evaluate(linear, x, y, ["local_learning_coefficient"], options=wild).reason.item()


@pytest.mark.filterwarnings("ignore")
def test_the_learning_coefficient_agrees_with_devinterp(model):
    sampler = pytest.importorskip("devinterp.slt.sampler")
    plain = copy.deepcopy(model).float()
    settings = {"lr": 1e-4, "localization": 100.0, "nbeta": 60 / math.log(60)}
    theirs = sampler.estimate_learning_coeff_with_summary(
        plain,
        DataLoader(TensorDataset(X, Y), batch_size=60),
        evaluate=lambda module, batch: F.cross_entropy(module(batch[0]), batch[1]),
        optimizer_kwargs=settings,
        num_chains=30,
        num_burnin_steps=25,
        num_draws=25,
        init_loss=F.cross_entropy(plain(X), Y).item(),
        seed=0,
        verbose=False,
    )
    ours, stderr = estimate(plain, X, Y, "local_learning_coefficient", chains=120, step_size=1e-4)
    assert abs(ours - theirs["llc/mean"]) < 3 * math.hypot(stderr, theirs["llc/std"] / 30**0.5) < 0.6 * ours


def test_regions_and_size_of_a_stump():
    x, y = np.array([[0.0], [1.0]]).repeat(20, 0), np.array([0, 1]).repeat(20)
    # Six corners nearly always include both points, and then the simplex has two regions.
    found, _ = estimate(DecisionTreeClassifier().fit(x, y), x, y, "regions_and_size")
    assert found == pytest.approx(2.72 * math.log(2) - 1.65 * math.log(40) + 0.16 * math.log(3), abs=0.1)
