"""How often the fast region counts equal the full grid's: `python benchmarks/agreement.py`.

The models are trained here, from a seed that no zoo uses, so none of them played a part in tuning the rules.
"""

from subjects import built_in, trained, training_rows
from tables import keep_row

from gapbench.measures.estimators.regions.labelling import plane_regions, segment_regions
from gapbench.measures.estimators.regions.spans import training_spans
from gapbench.measures.evaluator import view_of
from gapbench.measures.guard import isolated
from gapbench.measures.views.model import Context
from gapbench.zoo.data.rows import sample_of
from gapbench.zoo.training.loop import Training

SEED, LINES, PLANES = 1000, 2000, 50
SGD = Training(lr=0.05, epochs=150)
# The architecture, its arguments, the data, the share of noisy labels, and the training.
MODELS = [
    ("mlp", {"depth": 3}, "mnist1d", 0.0, SGD),
    ("mlp", {"depth": 3}, "mnist1d", 0.4, SGD),
    ("resnet", {}, "mnist1d", 0.0, SGD),
    ("resnet", {}, "mnist1d", 0.4, SGD),
    ("cnn", {"width": 64}, "mnist1d", 0.9, SGD),
    ("transformer", {}, "mnist1d", 0.2, Training(optimizer="adam", lr=0.005, epochs=200)),
    ("cnn", {"depth": 4}, "fashion_mnist", 0.2, Training(lr=0.05, epochs=60)),
]


def compare(model, count, spans):
    """The full grid's mean count, then the fast rule's share of its points, of equal counts, and its bias."""
    points, scores = [], model.scores
    model.scores = lambda x: points.append(len(x)) or scores(x)
    full, in_full = count(spans, adaptive=False), sum(points)
    fast = count(spans, adaptive=True)
    del model.scores
    shares = sum(points) / in_full - 1, (fast == full).double().mean(), fast.sum() / full.sum() - 1
    return f"{full.double().mean():.1f}", *map(format, shares, (".0%", ".2%", "+.2%"))


def row_of(name, arguments, data_name, noise, settings):
    x, y = training_rows(data_name, 1024, label_noise=noise)
    module, _ = trained(built_in(name, x, **arguments), x, y, settings, SEED)
    model = view_of(module, sample_of(x, y), Context(SEED))
    lines, planes = list(training_spans(model, LINES, 2)), list(training_spans(model, PLANES, 3))
    return (
        f"{name} on {data_name}, {noise:.0%} label noise",
        *compare(model, lambda spans, adaptive: segment_regions(model, spans, 200, adaptive), lines),
        *compare(model, lambda spans, adaptive: plane_regions(model, spans, 50, 0.1, adaptive), planes),
    )


if __name__ == "__main__":
    columns = ["model", "regions on a line", "its points run", "lines equal", "change in their mean"]
    columns += ["regions on a plane", "points run", "planes equal", "change in the mean"]
    for case in MODELS:
        with isolated(SEED, "agreement"):
            keep_row("agreement", dict(zip(columns, row_of(*case), strict=True)))
