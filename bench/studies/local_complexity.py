"""Patel and Montúfar 2025: the density of kinks near the data, through training."""

import torch

from ...measures import Estimate, Network, RowCount
from ...measures.estimators.curvature.objective import cross_entropy
from ...reports.display.plotting import shared_legend
from .evidence import Finding, correlation, curves, ratio
from .study_context import StudyContext

_LARGE_SCALE, _EPOCHS = 5.0, 200


def attacked_accuracy(model: Network, rows: RowCount = 1024, step: float = 0.1) -> Estimate:
    """Training accuracy after every input value moves `step` in the direction that raises the loss."""
    index = model.sample(rows)
    x, y = model.points[index].requires_grad_(), model.y[index]
    (gradient,) = torch.autograd.grad(cross_entropy(model.folded(x), y).sum(), x)
    return model.mean(model.predict(x + step * gradient.sign()) == y)


def largest_lipschitz(model: Network) -> float:
    """The largest spectral norm of a layer."""
    return max(float(torch.linalg.matrix_norm(weight, 2)) for weight in model.weights)


def study(context: StudyContext) -> list[Finding]:
    grid = {
        "model": "mlp",
        "width": 64,
        "depth": 3,
        "train_size": 512,
        "optimizer": "adam",
        "lr": 0.002,
        "epochs": _EPOCHS,
    }
    grid |= {
        "weight_decay": [0.0, 0.001, 0.01],
        "init_scale": [1.0, _LARGE_SCALE],
        "seeds": 4,
        "keep_epochs": [0, 3, 10, 30, 100],
    }
    shown = ["local_complexity", "local_rank", "total_variation", "attacked_accuracy"]
    experiment = context.run("training", [*shown[:3], attacked_accuracy, largest_lipschitz], [grid])
    table = experiment.table.assign(scaled_variation=lambda t: t["total_variation"] / t["largest_lipschitz"])
    context.save("local_complexity", table)

    with context.figure("local_complexity", 8, columns=4, size=(2.5, 2.1)) as grid:
        for axes, (scale, measure) in zip(grid, ((s, m) for s in (1.0, _LARGE_SCALE) for m in shown), strict=True):
            curves(axes, table[table["init_scale"] == scale], "epoch", measure, "weight_decay")
            axes.set_xscale("symlog", linthresh=3)
            axes.set(title=f"initial scale {scale:g}", xticks=[0, 3, 10, 30, 100])
        shared_legend(grid[0], "weight_decay")

    decay = ratio(table[table["epoch"] == _EPOCHS], shown[0], "weight_decay")
    undecayed = table[table["weight_decay"] == 0]
    lazy, rich = (
        ratio(undecayed[undecayed["init_scale"] == scale], shown[0], "epoch") for scale in (_LARGE_SCALE, 1.0)
    )
    # The epochs of a run are not independent, so whole runs are resampled.
    runs = ["weight_decay", "init_scale", "seed"]
    rank, variation = (correlation(table, shown[0], other, runs, "kendall") for other in (shown[1], "scaled_variation"))
    robust = correlation(table[table["epoch"] == _EPOCHS], shown[0], shown[3], runs[:2], "kendall")
    return [
        Finding("Weight decay lowers local complexity.", f"most decay over none: × {decay}", decay.below(1)),
        Finding(
            "It barely moves in the kernel regime (here: under 20%, from a large initial scale).",
            f"end over start: × {lazy}; from the usual scale, × {rich}",
            lazy.within(0.8, 1.2),
        ),
        Finding("It tracks local rank.", f"τ = {rank}", rank.above(0)),
        Finding(
            "It bounds total variation over the layers' largest Lipschitz constant, so they rise together.",
            f"τ = {variation}; the constant is at least {(table['scaled_variation'] / table[shown[0]]).max():.2g}",
            variation.above(0),
        ),
        Finding("Trained networks with less of it resist a gradient attack better.", f"τ = {robust}", robust.below(0)),
    ]
