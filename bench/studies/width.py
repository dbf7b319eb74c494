"""Neyshabur et al. 2015: test error keeps falling as a network widens past the size that fits."""

import numpy as np
import pandas as pd

from ...reports.display.plotting import shared_legend
from ...reports.scores.correlations import tau
from .evidence import Finding, curves, mean_interval
from .study_context import StudyContext

_WIDTHS = [4, 8, 16, 32, 64, 256, 1024, 4096]
_LABELS = {"clean": {}, "teacher": {"teacher_width": 4}, "noisy teacher": {"teacher_width": 4, "label_noise": 0.05}}
_TRAINING = {
    "SGD": {"lr": 0.03},
    "SGD with decay": {"lr": 0.03, "weight_decay": 1e-3},
    "full-batch Adam": {"optimizer": "adam", "lr": 0.02, "batch_size": "full"},
}
_NORMS = ["parameter_count", "frobenius_norm", "distance_from_init", "path_norm", "group_norm", "log_spectral_product"]


def study(context: StudyContext) -> list[Finding]:
    base = {
        "model": "mlp",
        "depth": 1,
        "width": _WIDTHS,
        "train_size": 256,
        "epochs": 300,
        "loss": "truncated_softmax",
        "seeds": 3,
    }
    settings = [(labels, training) for labels in _LABELS for training in _TRAINING]
    table = context.run(
        "widths", _NORMS, [base | _LABELS[labels] | _TRAINING[training] for labels, training in settings]
    ).table
    table[["labels", "training"]] = np.repeat(settings, len(table) // len(settings), axis=0)
    context.save("width", table)
    _draw_widths(context, table)

    fits = table.groupby(["labels", "training", "width"])["train_error"].transform("max") == 0
    findings, following = [], []
    for (labels, training), part in table[fits].groupby(["labels", "training"], sort=False):
        errors = part.pivot(index="seed", columns="width", values="test_error")
        change = mean_interval(errors.iloc[:, -1] - errors.iloc[:, 0])
        claim = f"With {labels} labels and {training}, test error keeps falling after training error reaches zero."
        result = (
            f"from width {errors.columns[0]:g}, the first that fits, to {errors.columns[-1]:g} it changes by {change}"
        )
        findings.append(Finding(claim, result, change.below(0)))
        following.append(
            {"labels": labels, "training": training}
            | {n: tau(part[n].to_numpy(), part["test_error"].to_numpy()) for n in _NORMS}
        )
    taus = pd.DataFrame(following, columns=pd.Index(["labels", "training", *_NORMS]))
    context.save("norms", taus)
    for norm in _NORMS[1:]:
        mean, size = mean_interval(taus[norm]), taus[_NORMS[0]].mean()
        result = (
            f"mean τ with test error over the settings, among widths that fit: {mean}; parameter_count has {size:.2f}"
        )
        findings.append(Finding(f"{norm} follows test error where size does not.", result, mean.above(0)))
    return findings


def _draw_widths(context: StudyContext, table: pd.DataFrame) -> None:
    with context.figure("width", 3) as grid:
        for axes, (labels, part) in zip(grid, table.groupby("labels", sort=False), strict=True):
            curves(
                axes,
                part.assign(training="_" + part["training"]),
                "width",
                "train_error",
                "training",
                linestyle=":",
                marker="",
            )
            curves(axes, part, "width", "test_error", "training")
            axes.set(xscale="log", title=f"{labels} labels", ylabel="test error (dotted: training)")
        shared_legend(grid[0], "")
    with context.figure("norms", len(_NORMS)) as grid:
        for axes, norm in zip(grid, _NORMS, strict=True):
            curves(axes, table[table["training"] == "SGD"], "width", norm, "labels")
            axes.set(xscale="log", yscale="linear" if norm.startswith("log_") else "log")
        shared_legend(grid[0], "labels, under SGD")
