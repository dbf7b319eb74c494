"""Li et al. 2025, Theorem 6.3: at the edge of stability, a larger learning rate bounds the count lower."""

import torch

from ...measures import Network
from ...reports.display.plotting import GREY, ORANGE
from .evidence import Finding, curves, ratio
from .study_context import StudyContext

_WIDTH = 64
_RATES = [0.05, 0.1, 0.2, 0.4, 0.7, 1.0, 1.5, 2.0, 3.0, 5.0]  # in units of 2/λ at the start


def curvature(model: Network) -> float:
    """λ: the top Hessian eigenvalue of half the mean squared loss, in the hidden weights alone.

    The network is linear in them between kinks, so the Hessian is JᵀJ/N, with the nonzero eigenvalues of JJᵀ/N.
    """
    x = model.points.flatten(1).double()
    active = (x @ model.weights[0].double().T > 0).double()
    return float(torch.linalg.eigvalsh((x @ x.T) * (active @ active.T))[-1]) / len(x)


def study(context: StudyContext) -> list[Finding]:
    base = {
        "model": "two_layer",
        "width": _WIDTH,
        "classes": context.class_names()[:2],
        "unit_norm": True,
        "train_size": 128,
    }
    base |= {"loss": "squared", "batch_size": "full", "momentum": 0.0, "schedule": "constant"}
    start = context.run("start", [curvature], [base | {"epochs": 1, "keep_epochs": [0], "seeds": 4}]).table
    limits = 2 / start[start["epoch"] == 0].set_index("seed")["curvature"]
    grids = [
        base | {"epochs": 1000, "seeds": [int(seed)], "lr": [float(f"{rate * limit:.4g}") for rate in _RATES]}
        for seed, limit in limits.items()
    ]
    experiment = context.run("descent", [curvature, "region_count"], grids)
    rows = experiment.results.models["train_size"].max()
    table = experiment.table.assign(
        rate=_RATES * len(limits),
        eta_lambda=lambda t: t["lr"] * t["curvature"],
        bound=lambda t: rows / t["lr"],
    )
    # A run whose units have all died has finite outputs, but has left the theorem's setting all the same.
    table["diverged"] = (table["status"] == "diverged") | (table["train_error"] > 0.4)
    context.save("stability", table)
    stable = table[~table.groupby("rate")["diverged"].transform("any")]

    with context.figure("stability", 3) as (edge, count, lost):
        curves(edge, stable, "rate", "eta_lambda")
        edge.axhline(2, color=GREY, linestyle="--")
        edge.set(ylabel="ηλ after training", title="the edge of stability is 2")
        curves(count, stable, "rate", "region_count")
        count.plot(stable.groupby("rate")["bound"].mean(), color=ORANGE, label="N/η")
        count.axhline(_WIDTH + 1, color=GREY, linestyle="--", label="width + 1")
        count.set(yscale="log", title="the count and its bounds")
        count.legend()
        curves(lost, table, "rate", "diverged")
        lost.set(ylabel="share diverged or collapsed", ylim=(-0.05, 1.05))
        for axes in (edge, count, lost):
            axes.set(xscale="log", xlabel="η over 2/λ at the start")

    edge, fewer = (ratio(stable, measure, "rate") for measure in ("eta_lambda", "region_count"))
    span = f"from the lowest to the highest stable rate ({stable['rate'].min():g} to {stable['rate'].max():g} × 2/λ₀)"
    return [
        Finding(
            "The theorem assumes that ηλ stays constant as η changes (here: within a factor of 1.5).",
            f"{span}, ηλ changes × {edge} and reaches {stable['eta_lambda'].max():.2f}; "
            f"{table['diverged'].sum()} of {len(table)} runs diverged or collapsed",
            edge.within(1 / 1.5, 1.5),
        ),
        Finding("A larger learning rate gives fewer regions.", f"{span}, the count changes × {fewer}", fewer.below(1)),
        Finding(
            "The count is at most a constant times N/η.",
            f"it is at most {stable['region_count'].max():.2f}; N/η is at least {stable['bound'].min():.0f}, and "
            f"the trivial bound is {_WIDTH + 1}. The constant is unknown",
            "no test",
        ),
    ]
