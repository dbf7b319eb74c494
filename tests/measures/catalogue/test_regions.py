import copy
import math
from functools import cache

import numpy as np
import pytest
import torch
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from gapbench.measures import evaluate
from gapbench.measures.estimators.regions import labelling, spans
from gapbench.measures.estimators.regions.lattices import box_lattice, components, simplex_lattice
from gapbench.measures.estimators.regions.network_sweep import _can_start_at, network_regions
from gapbench.measures.estimators.regions.switches import unit_counts
from gapbench.measures.estimators.regions.tree_sweep import tree_regions
from reference import regions as reference
from tiny import blobs, estimate, fit, trained, value, view

X, Y = blobs(spread=2.0)
ESTIMATORS = {
    "tree": DecisionTreeClassifier(random_state=0),
    "forest": RandomForestClassifier(8, random_state=0),
    "shallow forest": RandomForestClassifier(6, max_depth=3, random_state=0),
    "extra trees": ExtraTreesClassifier(4, random_state=0),
    "neighbours": KNeighborsClassifier(1),
    "pipeline": make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo")),
    "boosting": HistGradientBoostingClassifier(max_iter=5),
}
TREES = list(ESTIMATORS)[:4]


@cache
def subject(name):
    if name in ESTIMATORS:
        return ESTIMATORS[name].fit(X.numpy(), np.array(["a", "b", "c"])[Y]), X, np.array(["a", "b", "c"])[Y]
    return trained(name)[:3]


def seeded(build):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build().eval()


@cache
def memorizer():
    """A network fitted to random labels, too large to be given the full grid."""
    x, y = blobs(400, (16,), classes=5, spread=30.0)
    layers = seeded(
        lambda: nn.Sequential(nn.Linear(16, 192), nn.ReLU(), nn.Linear(192, 96), nn.ReLU(), nn.Linear(96, 5))
    )
    return fit(layers, x / 30, y, lr=0.01)[0], x / 30, y


def corners_of(model, x, y, count, corners=2):
    return x[spans.corner_rows(view(model, x, y), count, corners)]


def segments_of(model, count):
    return torch.cat(list(spans.training_spans(model, count, 2)))


def outcome(model, x, y, name, **options):
    return evaluate(model, x, y, [name], options={name: options}).loc[name]


@pytest.mark.parametrize("name", [*ESTIMATORS, "mlp", "residual", "attention"])
def test_counts_equal_the_published_protocol(name):
    model, x, y = subject(name)
    predict = reference.predictor(model)
    lines = [reference.line_count(predict, *ends) for ends in corners_of(model, x, y, 20)]
    assert estimate(model, x, y, "region_count", lines=20) == pytest.approx(
        (np.mean(lines), np.std(lines, ddof=1) / math.sqrt(20))
    )
    planes = [reference.plane_count(predict, three, 20) for three in corners_of(model, x, y, 3, 3)]
    assert value(model, x, y, "fragmentation", planes=3, points=20) == pytest.approx(np.mean(planes))


@pytest.mark.parametrize("name", ["forest", "mlp"])
@pytest.mark.parametrize(("dimensions", "points"), [(2, 10), (3, 5), (4, 5), (5, 5)])
def test_simplex_counts_equal_a_flood_fill(name, dimensions, points):
    model, x, y = subject(name)
    simplices = corners_of(model, x, y, 5, dimensions + 1)
    counts = [reference.simplex_count(reference.predictor(model), corners, points) for corners in simplices]
    assert value(model, x, y, f"region_count_{dimensions}d", simplices=5) == pytest.approx(np.mean(counts))


def test_a_linear_classifier_has_one_region_a_label():
    x, y = blobs(200, (12,), classes=8)
    model = LogisticRegression().fit(x.numpy(), y)
    predict = reference.predictor(model)
    grid = np.linspace(0, 1, 200)
    met = [len(set(predict(reference.along(*ends, grid)))) for ends in corners_of(model, x, y, 50)]
    assert value(model, x, y, "region_count", lines=50) == pytest.approx(np.mean(met))
    weights = simplex_lattice(5, 5).weights
    met = [len(set(predict(weights @ corners.double()))) for corners in corners_of(model, x, y, 50, 6)]
    assert value(model, x, y, "region_count_5d", simplices=50) == pytest.approx(np.mean(met), rel=0.02)


@pytest.mark.parametrize("name", ["region_count", "region_count_exact"])
def test_alternating_labels(name):
    x, y = np.arange(20.0)[:, None], np.arange(20) % 2
    mean, stderr = estimate(DecisionTreeClassifier().fit(x, y), x, y, name, lines=4000)
    assert abs(mean - (20 + 4) / 3) < 3 * stderr
    assert value(DecisionTreeClassifier().fit(x, y), x[[0, -1]], y[:2], name) == 20


def test_a_checkerboard_is_joined_along_its_diagonals():
    board = torch.from_numpy(np.indices((5, 5)).sum(0) % 2).flatten()
    stripes = torch.arange(25) // 5 % 2
    assert components(torch.stack([board, stripes, 0 * board]), box_lattice(5, 2)).tolist() == [2, 5, 1]


def test_corners_are_distinct_uniform_and_a_prefix():
    model = view(subject("tree")[0], X[:4], Y[:4])
    rows = spans.corner_rows(model, 12_000, 3)
    triples, counts = rows.unique(dim=0, return_counts=True)
    assert len(triples) == 4 * 3 * 2 and (triples.sort().values.diff() > 0).all()
    assert (counts - 500).abs().max() < 4 * math.sqrt(500)
    assert spans.corner_rows(model, 7, 3).equal(rows[:7])


@pytest.mark.parametrize("name", TREES)
def test_exact_tree_counts(name):
    model, x, y = subject(name)
    trees = view(model, x, y)
    expected = [reference.exact_tree_count(model, *ends) for ends in corners_of(model, x, y, 40)]
    assert tree_regions(trees, segments_of(trees, 40)).tolist() == expected
    assert value(model, x, y, "region_count_exact", lines=40) == pytest.approx(np.mean(expected))
    assert value(model, x, y, "region_count", lines=40, points=200_000) == pytest.approx(np.mean(expected))


@pytest.mark.parametrize("name", TREES)
@pytest.mark.parametrize("points", [2, 3, 9])
def test_trees_at_their_own_thresholds(name, points):
    model, _, y = subject(name)
    trees = view(model, X, y)
    generator = np.random.default_rng(0)
    thresholds = [np.concatenate([t.threshold[t.feature == f] for t in trees.nodes]) for f in range(6)]
    centres = np.stack([generator.choice(column, 100) for column in thresholds], 1)
    rounded = centres.astype(np.float32)
    # Ends on a threshold or a few float32 steps from it, so that rounding decides every comparison.
    nudged = rounded + np.spacing(rounded) * generator.integers(-2, 3, (2, 100, 6))
    segments = torch.from_numpy(np.concatenate([nudged.swapaxes(0, 1), np.stack([centres, nudged[0]], 1)]))
    expected = [reference.line_count(reference.predictor(model), *ends, points) for ends in segments[::3]]
    assert max(expected) > 1
    assert tree_regions(trees, segments[::3], points).tolist() == expected


def test_thresholds_crossed_together_leave_no_sliver():
    x, y = np.array([[0.0, 1], [1, 0], [0, 0], [1, 1]]), np.array([0, 0, 1, 1])
    assert value(DecisionTreeClassifier().fit(x, y), x[:2], y[:2], "region_count_exact") == 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exact_relu_counts(dtype):
    model, x, y = memorizer()
    network = view(copy.deepcopy(model).to(dtype), x, y)
    expected = [reference.exact_relu_count(model, *ends) for ends in corners_of(model, x, y, 30)]
    assert network_regions(network, segments_of(network, 30)).tolist() == expected


class LooksBack(nn.Module):
    """After its first activation, it reads something from before it."""

    def __init__(self, inner, reads):
        super().__init__()
        self.inner, self.reads = inner, reads

    def forward(self, x):
        hidden = self.inner[:2](x)
        hidden = {
            "size": lambda: hidden.view(len(x), -1),
            "input": lambda: hidden + 0 * x[:, :1],
            "nothing": lambda: hidden,
        }[self.reads]()
        return self.inner[2:](hidden)


@pytest.mark.parametrize("reads", ["size", "input", "nothing"])
def test_the_sweep_skips_earlier_layers_only_if_nothing_reads_them(reads):
    model, x, y = memorizer()
    network = view(LooksBack(model, reads), x, y)
    first, *_, last = unit_counts(network)
    assert _can_start_at(network, last) and _can_start_at(network, first) == (reads == "nothing")
    expected = [reference.exact_relu_count(model, *ends) for ends in corners_of(model, x, y, 10)]
    assert network_regions(network, segments_of(network, 10)).tolist() == expected


def pooled():
    return nn.Sequential(
        *(nn.Conv1d(2, 6, 3), nn.MaxPool1d(3, 2), nn.LeakyReLU(0.2, True), nn.Conv1d(6, 6, 2), nn.ReLU6()),
        *(nn.AdaptiveMaxPool1d(2), nn.Flatten(), nn.Linear(12, 9), nn.Hardtanh(-2, 0.5), nn.PReLU()),
        nn.Linear(9, 6),
    )


@pytest.mark.parametrize("name", ["mlp", "residual", "pooled"])
def test_the_exact_count_is_the_limit_of_the_grid(name):
    if name == "pooled":
        x, y = blobs(60, (2, 11), classes=6, spread=8.0)
        model = fit(seeded(pooled), x, y)[0]
    else:
        model, x, y = subject(name)
    fine = [reference.line_count(reference.predictor(model), *e, 3000) for e in corners_of(model, x, y, 12)]
    assert value(model, x, y, "region_count_exact", lines=12) == pytest.approx(np.mean(fine))


def spike(width):
    """One logit that is positive only within `width` of 0.3, and exactly zero to the left of that."""
    model = nn.Sequential(nn.Linear(1, 3), nn.ReLU(), nn.Linear(3, 1, bias=False)).requires_grad_(False)
    model[0].weight[:], model[0].bias[:] = 1, torch.tensor([width, 0, -2 * width]) - 0.3
    model[2].weight[:] = torch.tensor([1.0, -2, 1])
    return model


def test_the_exact_count_finds_what_the_grid_steps_over():
    x, y = torch.tensor([[0.0], [1.0]]), torch.tensor([0, 1])
    assert value(spike(1e-4), x, y, "region_count") == 1
    assert value(spike(1e-4), x, y, "region_count_exact") == 3


def test_a_large_network_gets_the_first_lines_or_none():
    model, x, y = subject("mlp")
    one_line = (16 + 12) * view(model, x, y).folded.total_values
    assert estimate(model, x, y, "region_count_exact", effort=9 * one_line) == estimate(
        model, x, y, "region_count_exact", lines=9
    )
    refusal = outcome(model, x, y, "region_count_exact", effort=one_line)
    assert refusal.status == "undefined" and str(4 * one_line) in refusal.reason


def test_the_exact_count_names_a_curved_operation():
    refusal = outcome(nn.Sequential(nn.Linear(6, 4), nn.GELU(), nn.Linear(4, 3)), X, Y, "region_count_exact")
    assert refusal.status == "not_applicable" and "gelu" in refusal.reason


def test_skipping_points_keeps_the_counts_of_a_jagged_network(monkeypatch):
    network = view(*memorizer())
    segments, triangles = [segments_of(network, 400)], list(spans.training_spans(network, 12, 3))
    full = labelling.segment_regions(network, segments, 200, adaptive=False)
    full_planes = labelling.plane_regions(network, triangles, 50, 0.1, adaptive=False)
    rows, scores = [], network.scores
    monkeypatch.setattr(network, "scores", lambda x: rows.append(len(x)) or scores(x))
    fast = labelling.segment_regions(network, segments, 200, adaptive=True)
    assert sum(rows) < 400 * 200 / 5
    assert (fast <= full).all() and (fast == full).float().mean() >= 0.99 and fast.sum() > 0.995 * full.sum()
    fast_planes = labelling.plane_regions(network, triangles, 50, 0.1, adaptive=True)
    assert abs(fast_planes.sum() / full_planes.sum() - 1) < 0.02


@pytest.mark.parametrize("points", [2, 3, 4, 5])
@pytest.mark.parametrize("name", ["region_count", "fragmentation"])
def test_the_coarsest_grids_are_evaluated_in_full(name, points):
    assert value(*memorizer(), name, points=points) == value(*memorizer(), name, points=points, adaptive=False)


def test_a_network_of_few_inputs_gets_the_full_grid():
    padding = seeded(lambda: nn.Sequential(nn.Linear(1, 600), nn.ReLU(), nn.Linear(600, 1)))

    class Wide(nn.Module):
        def __init__(self):
            super().__init__()
            self.spike, self.padding = spike(0.01), padding

        def forward(self, x):
            return self.spike(x) + 0 * self.padding(x) - 1e-3

    assert value(Wide(), torch.tensor([[0.0], [1.0]]), torch.tensor([0, 1]), "region_count", lines=2) == 3


def test_plane_labels_draw_the_three_points_in_place():
    model, x, y = subject("mlp")
    labels, places = labelling.plane_labels(view(model, x, y), x[:3], side=30)
    assert np.array_equal(labels.T, reference.plane_grid(reference.predictor(model), x[:3], 30))
    assert places.amin(0).tolist() == pytest.approx([29 / 12] * 2, abs=1e-4)
    assert places.amax(0).tolist() == pytest.approx([29 * 11 / 12] * 2, abs=1e-4)
    assert (places[0, 1] - places[1, 1]).abs() < 1e-4 and places[0, 0] < places[1, 0]


def test_other_lines_against_their_chance_of_crossing_a_threshold():
    x, y = np.array([[-1.0, 0], [1, 0]]), np.array([0, 1])
    stump = DecisionTreeClassifier().fit(x, y)
    # A ray of length 2 reaches a boundary 1 away within 60° of its normal.
    mean, stderr = estimate(stump, x, y, "region_count_random_direction", lines=3000)
    assert abs(mean - (1 + 1 / 3)) < 3 * stderr
    assert value(stump, x, y, "region_count_random_direction", length=0.49) == 1
    # Two uniform points on [−1, 1] lie on either side of 0.5 with probability 2 × ¼ × ¾.
    shifted = DecisionTreeClassifier().fit(x + 0.5, y)
    mean, stderr = estimate(shifted, x, y, "region_count_hull", lines=3000, corners=2)
    assert abs(mean - (1 + 3 / 8)) < 3 * stderr


def test_values_do_not_depend_on_chunks(monkeypatch):
    whole = evaluate(*memorizer(), ["regions"], budget=0.02)
    monkeypatch.setattr(spans, "CHUNK_VALUES", 50)
    assert (whole.status == "ok").all()
    assert evaluate(*memorizer(), ["regions"], budget=0.02).value.tolist() == whole.value.tolist()


def test_a_thousand_classes():
    model = seeded(lambda: nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 1000)))
    assert (evaluate(model, X, Y, ["regions"], budget=0.004).status == "ok").all()
    expected = [reference.line_count(reference.predictor(model), *e) for e in corners_of(model, X, Y, 10)]
    assert value(model, X, Y, "region_count", lines=10) == pytest.approx(np.mean(expected))


def test_refusals():
    broken = copy.deepcopy(subject("mlp")[0]).requires_grad_(False)
    broken[0].weight[0, 0] = math.nan
    assert set(evaluate(broken, X, Y, ["regions"], budget=0.01).status) == {"undefined"}
    assert outcome(subject("mlp")[0], X[:3], Y[:3], "region_count_3d").status == "undefined"
    assert outcome(*subject("tree"), "region_count", points=1).status == "undefined"
    assert outcome(*subject("tree"), "region_count_hull", corners=0).status == "undefined"
    tokens = nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.Linear(6, 3))
    assert set(evaluate(tokens, Y.reshape(-1, 3), Y[:40], ["regions"]).status) == {"not_applicable"}


def test_a_plane_through_equal_points_is_one_region():
    assert value(subject("mlp")[0], X[[0, 0, 0]], Y[:3], "fragmentation", planes=2) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        *("region_count", "region_count_exact", "region_count_random_direction", "region_count_hull"),
        *(
            "region_count_2d",
            "region_count_5d",
            "fragmentation",
            "linear_regions",
            "cross_polytope_crossings",
        ),
    ],
)
def test_two_standard_errors_cover_the_long_run(name):
    runs = [evaluate(*subject("mlp"), [name], seed=seed).loc[name] for seed in range(400)]
    values, stderrs = np.array([(run.value, run.stderr) for run in runs]).T
    covered = np.mean(abs(values - values.mean()) <= 2 * stderrs)
    assert covered >= 0.91 and 0.85 < stderrs.mean() / values.std() < 1.15
