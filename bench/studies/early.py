"""Li et al. 2025: the count early in training already foretells the final gap."""

import pandas as pd

from ...reports.display.plotting import shared_legend
from .evidence import STRONG, Finding, Interval, correlation, curves, mean_interval
from .study_context import StudyContext

_MEASURES = {"region_count": 1, "cdnv": 1, "margin": -1, "frobenius_norm": 1}
_EPOCHS = 60
_EARLY = 9  # the paper's epoch 30 of 200


def study(context: StudyContext) -> list[Finding]:
    grid = {
        "model": "resnet",
        "train_size": 1024,
        "epochs": _EPOCHS,
        "lr": [0.1, 0.03, 0.01],
        "batch_size": [32, 64, 128],
    }
    grid |= {"weight_decay": 1e-5, "seeds": 2, "keep_epochs": [2, 5, _EARLY, 15, 30]}
    table, axes = context.run("early", list(_MEASURES), [grid]).table, ["lr", "batch_size"]
    final = table.loc[table["epoch"] == _EPOCHS, [*axes, "seed", "gap"]].rename(columns={"gap": "final_gap"})
    table = table.merge(final)
    r = {
        (epoch, measure, target): correlation(part, measure, target, axes)
        for epoch, part in table.groupby("epoch")
        for measure in _MEASURES
        for target in ("gap", "final_gap")
    }
    columns = pd.Index(["epoch", "measure", "target", *Interval._fields])
    summary = pd.DataFrame([(*key, *value) for key, value in r.items()], columns=columns)
    stopping = pd.DataFrame([_stopping(part) for _, part in table.groupby(["epoch", "seed"])])
    context.save("correlations", summary)
    context.save("stopping", stopping)

    with context.figure("early", 3) as (now, later, saving):
        for plot, target, title in ((now, "gap", "the gap at that epoch"), (later, "final_gap", "the final gap")):
            curves(plot, summary[summary["target"] == target], "epoch", "value", "measure")
            plot.set(ylabel="Pearson r", title=f"against {title}", xscale="log", ylim=(-1, 1))
            plot.set_xticks(summary["epoch"].unique())
        shared_legend(now, "")
        curves(saving, stopping, "saved", "gain")
        saving.set(
            xlabel="share of epochs saved",
            ylabel="fall in the mean final gap",
            title="stopping half the runs",
        )

    now, later = (r[_EARLY, "region_count", target] for target in ("gap", "final_gap"))
    chosen = stopping[stopping["epoch"] == _EARLY]
    gain = mean_interval(chosen["gain"])
    return [
        Finding(
            f"15% into training (epoch {_EARLY}) the count correlates strongly with the final gap.",
            f"r = {later}",
            later.above(STRONG),
        ),
        Finding("It also correlates strongly with the gap at that epoch.", f"r = {now}", now.above(STRONG)),
        Finding(
            "Stopping the half of the runs with most regions there keeps the better ones.",
            f"it saves {chosen['saved'].mean():.0%} of the epochs. The kept runs' final gap is lower than the mean by "
            f"{gain}, and their best is {chosen['regret'].mean():.3f} above the best of all",
            gain.above(0),
        ),
    ]


def _stopping(runs: pd.DataFrame) -> dict[str, float]:
    kept, epoch = runs.nsmallest(-(-len(runs) // 2), "region_count"), runs["epoch"].iloc[0]
    return {
        "epoch": epoch,
        "seed": runs["seed"].iloc[0],
        "saved": (1 - len(kept) / len(runs)) * (1 - epoch / _EPOCHS),
        "gain": runs["final_gap"].mean() - kept["final_gap"].mean(),
        "regret": kept["final_gap"].min() - runs["final_gap"].min(),
    }
