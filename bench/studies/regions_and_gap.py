"""Li et al. 2025: the number of regions between training points tracks the generalization gap."""

from typing import Any

import numpy as np
import pandas as pd

from ...measures.estimators.regions.labelling import plane_labels
from ...measures.evaluator import view_of
from ...reports.display.plotting import scatter
from ...zoo.data.rows import sample_of
from .evidence import STRONG, Finding, Interval, correlation, curves, ratio
from .study_context import Experiment, StudyContext, Subject

_COUNTS = [f"region_count{ending}" for ending in ("", "_2d", "_3d", "_4d", "_5d", "_random_direction", "_hull")]
_PAPER_ON_NETWORKS, _PAPER_ON_TREES = 0.98, {"trees": 0.96, "forests": 0.98}
_DECAYS = [1e-5, 2e-4, 6e-4, 2e-3, 6e-3, 2e-2]


def study(context: StudyContext) -> list[Finding]:
    networks = context.networks(_COUNTS)
    main, trees = networks.results.name, {} if context.zoo else _PAPER_ON_TREES
    zoos = {main: networks} | {name: context.run(name, _COUNTS) for name in trees}
    grid = context.network_grid(model="resnet", train_size=1024, lr=0.03, weight_decay=_DECAYS, seeds=4)
    zoos["decay"] = context.run("decay", _COUNTS[:1], [grid])
    r = {
        (name, count): correlation(zoo.table, count, "gap", zoo.axes, average_seeds=True)
        for name, zoo in zoos.items()
        for count in _COUNTS
        if count in zoo.table
    }
    context.save(
        "correlations",
        pd.DataFrame(
            [(*key, *value) for key, value in r.items()], columns=pd.Index(["zoo", "measure", *Interval._fields])
        ),
    )
    _draw_counts(context, zoos, r)
    _draw_planes(context, networks)

    findings = [
        Finding(
            f"On {name}, the count correlates strongly with the gap (paper: r = {paper}).",
            f"r = {r[name, _COUNTS[0]]}",
            r[name, _COUNTS[0]].above(STRONG),
        )
        for name, paper in ({main: _PAPER_ON_NETWORKS} | trees).items()
    ]
    for claim, counts in (
        ("in 2 to 5 dimensions", _COUNTS[1:5]),
        ("on random directions and in the convex hull", _COUNTS[5:]),
    ):
        weakest = min(counts, key=lambda count: r[main, count].value)
        result = f"the weakest on {main} is {weakest}, r = {r[main, weakest]}"
        findings.append(Finding(f"It does so {claim} too.", result, r[main, weakest].above(STRONG)))
    by_rate, by_batch = (ratio(networks.table, _COUNTS[0], axis) for axis in ("lr", "batch_size"))
    decay = r["decay", _COUNTS[0]]
    return [
        *findings,
        Finding(
            "A larger learning rate gives fewer regions.", f"highest over lowest rate: × {by_rate}", by_rate.below(1)
        ),
        Finding(
            "A smaller batch gives fewer regions.", f"largest over smallest batch: × {by_batch}", by_batch.above(1)
        ),
        Finding(
            "It correlates strongly when weight decay alone varies (paper: 0.84).", f"r = {decay}", decay.above(STRONG)
        ),
    ]


def _draw_counts(context: StudyContext, zoos: dict[str, Experiment], r: dict[tuple[str, str], Interval]) -> None:
    main = next(iter(zoos))
    with context.figure("regions", len(zoos) + 2, columns=len(zoos) // 2 + 1, size=(3.5, 2.3)) as grid:
        for axes, (name, zoo) in zip(grid, zoos.items(), strict=False):
            by = zoo.axes[0] if name in (main, "decay") else "criterion"
            scatter(axes, zoo.table[_COUNTS[0]], zoo.table["gap"], zoo.table[by])
            axes.set(
                xlabel=_COUNTS[0], ylabel="gap", title=f"{name}: r = {r[name, _COUNTS[0]].value:.2f}, seeds averaged"
            )
            axes.legend(title=by, fontsize=6, title_fontsize=6, loc="upper left", bbox_to_anchor=(1, 1))
        curves(grid[-2], zoos[main].table, "lr", _COUNTS[0], "batch_size")
        grid[-2].set(xscale="log", title=main)
        grid[-2].legend(title="batch_size", fontsize=6, title_fontsize=6)
        value, low, high = zip(*(r[main, count] for count in _COUNTS), strict=True)
        names = [count.removeprefix("region_count").lstrip("_") or "1d" for count in _COUNTS]
        grid[-1].hlines(names, low, high)
        grid[-1].plot(value, names, "o")
        grid[-1].set(xlabel="r with the gap", title=f"{main}: other spans", ylim=(len(names) - 0.5, -0.5))


def _first_plane(subject: Subject) -> dict[str, Any]:
    view = view_of(subject.trained.model, sample_of(subject.train), subject.context)
    labels, corners = plane_labels(view, view.points[:3], side=200)
    return {"labels": labels.tolist(), "corners": corners.tolist()}


def _draw_planes(context: StudyContext, zoo: Experiment) -> None:
    """The plane through the first three training points, for the models with the smallest and the largest gap."""
    wanted = {zoo.table["gap"].idxmin(): "smallest", zoo.table["gap"].idxmax(): "largest"}
    with context.figure("plane", len(wanted), size=(3.2, 3.2)) as grid:
        for row, plane in context.probe(zoo, _first_plane, list(wanted)).items():
            labels, corners = np.array(plane["labels"]), np.array(plane["corners"])
            axes = grid[list(wanted).index(row)]
            axes.imshow(labels % 10, cmap="tab10", vmin=0, vmax=9, origin="lower", interpolation="nearest")
            axes.plot(*corners.T, "o", color="white", markeredgecolor="black")
            gap, count = zoo.table.loc[row, ["gap", _COUNTS[0]]]
            axes.set(title=f"{wanted[row]} gap: {gap:.3f}, mean count {count:.2f}", xticks=[], yticks=[])
