"""Munn et al. 2024: what lowers geometric complexity also tightens neural collapse."""

from typing import Any

import pandas as pd
import torch

from ...measures import Network
from ...reports.display.plotting import GREY, scatter
from ...zoo.data.rows import sample_of
from .evidence import Finding, correlation, curves, mean_interval, ratio
from .probes import class_means, features_of
from .study_context import StudyContext, Subject

_SHOWN = ["geometric_complexity_embedding", "geometric_collapse", "cdnv"]
_STRONGER = {"lr": "A larger learning rate", "batch_size": "A smaller batch", "weight_decay": "More weight decay"}
_STRONGER["gc_penalty"] = "A penalty on the logits' GC"
_SHARES = [0.025, 0.05, 0.1, 0.25, 0.5]


def study(context: StudyContext) -> list[Finding]:
    zoo = context.networks([*_SHOWN, "geometric_collapse_bound"])
    grid = context.network_grid(model="resnet", train_size=1024, epochs=30, gc_penalty=[0.0, 0.001, 0.01], seeds=4)
    tables = dict.fromkeys(_STRONGER, zoo.table) | {"gc_penalty": context.run("penalty", _SHOWN, [grid]).table}
    table = zoo.table.assign(
        poincare=lambda t: t["cdnv"] / t["geometric_collapse"],
        nearest_mean_test_error=pd.Series(context.probe(zoo, _nearest_mean_error)),
    )
    first = zoo.table.index[zoo.table["status"] == "ok"][0]
    sampling = pd.DataFrame(context.probe(zoo, _sampling_errors, [first])[first])
    context.save("collapse", table)
    context.save("sampling", sampling)
    _draw_collapse(context, tables, table, sampling)

    findings = []
    for axis, cause in _STRONGER.items():
        for measure, effect in ((_SHOWN[0], "embedding GC"), ("cdnv", "CDNV")):
            change = ratio(tables[axis], measure, axis)
            verdict = change.above(1) if axis == "batch_size" else change.below(1)
            findings.append(Finding(f"{cause} lowers {effect}.", f"highest over lowest {axis}: × {change}", verdict))
    tenth = {over: mean_interval(part["error"]) for over, part in sampling[sampling["share"] == 0.1].groupby("over")}
    together = correlation(table, "geometric_collapse", "cdnv", zoo.axes, "kendall")
    bound = correlation(table, "geometric_collapse_bound", "nearest_mean_test_error", zoo.axes, "kendall")
    holds = (table["geometric_collapse_bound"] >= table["nearest_mean_test_error"]).sum()
    return [
        *findings,
        Finding(
            "GC is cheap to estimate (here: within 10% from a tenth of the examples, outputs or Jacobian entries).",
            "mean relative error: " + "; ".join(f"{over} {error}" for over, error in tenth.items()),
            max(tenth.values()).below(0.1),
        ),
        Finding(
            "CDNV is at most the Poincaré constant times geometric collapse, so they rise together.",
            f"τ = {together}. Their ratio runs from {table['poincare'].min():.3g} to {table['poincare'].max():.3g}, "
            "a floor on the constant",
            together.above(0),
        ),
        Finding(
            "The bound from geometric collapse tracks the test error of the nearest-mean rule.",
            f"τ = {bound}. With a constant of 1 it holds for {holds} of {len(table)} models, and its least value is "
            f"{table['geometric_collapse_bound'].min():.3g} (an error is at most 1)",
            bound.above(0),
        ),
    ]


def _nearest_mean_error(subject: Subject) -> float:
    means = class_means(*features_of(subject, subject.train))
    features, y = features_of(subject, subject.test)
    return float((torch.cdist(features, means).argmin(1) != y).double().mean())


def _sampling_errors(subject: Subject, repeats: int = 40) -> list[dict[str, Any]]:
    """How far a model's embedding GC moves when only a share of its Jacobian is seen."""
    view = Network(subject.trained.model, sample_of(subject.train), subject.context)
    x = view.points[: min(1024, 2**19 // view.points[0].numel())].clone().requires_grad_()
    gradients = [torch.autograd.grad(feature.sum(), x, retain_graph=True)[0] for feature in view.embed(x)[1].T]
    squares = torch.stack(gradients, 1).flatten(2).square().cpu()
    generator, rows = torch.Generator().manual_seed(0), []
    for over, parts in (
        ("examples", squares.sum((1, 2))),
        ("outputs", squares.sum((0, 2))),
        ("entries", squares.sum(0).flatten()),
    ):
        for share in _SHARES * repeats:
            seen = parts[torch.randperm(len(parts), generator=generator)[: max(1, round(share * len(parts)))]]
            rows.append({"over": over, "share": share, "error": abs(float(seen.mean() / parts.mean()) - 1)})
    return rows


def _draw_collapse(
    context: StudyContext, tables: dict[str, pd.DataFrame], table: pd.DataFrame, sampling: pd.DataFrame
) -> None:
    with context.figure("collapse", 12, columns=4, size=(2.4, 1.9)) as grid:
        for axes, (measure, axis) in zip(grid, ((m, a) for m in _SHOWN for a in tables), strict=True):
            levels = sorted(tables[axis][axis].unique())
            curves(axes, tables[axis].assign(level=tables[axis][axis].map(levels.index)), "level", measure)
            axes.set_xticks(range(len(levels)), [f"{level:g}" for level in levels])
            axes.set(xlabel=axis, ylabel=measure.replace("geometric_complexity_embedding", "embedding GC"))
    with context.figure("bounds", 3) as (sampled, poincare, bound):
        curves(sampled, sampling, "share", "error", "over")
        sampled.set(xscale="log", yscale="log", xlabel="share sampled", ylabel="relative error of GC")
        sampled.legend()
        for axes, x, y in (
            (poincare, "geometric_collapse", "cdnv"),
            (bound, "geometric_collapse_bound", "nearest_mean_test_error"),
        ):
            scatter(axes, table[x], table[y], table["lr"])
            axes.set(xlabel=x, ylabel=y)
        poincare.axline(
            (table["geometric_collapse"].min(), table["geometric_collapse"].min() * table["poincare"].max()),
            slope=table["poincare"].max(),
            color=GREY,
        )
        bound.legend(title="lr")
