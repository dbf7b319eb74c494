"""Munn et al. 2024: networks with less geometric complexity transfer better to new classes."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from ...measures import evaluate
from ...reports.display.plotting import scatter, shared_legend
from ...zoo.data.rows import Rows
from ...zoo.data.splits import SplitSettings, make_split
from ...zoo.support.errors import InputError
from .evidence import Finding, correlation
from .probes import features_of
from .study_context import StudyContext, Subject

_SOURCES = {"geometric_complexity_embedding": "embedding GC", "geometric_collapse": "geometric collapse"}
_TARGETS = {"target_cdnv": "lower CDNV on the new classes", "few_shot_accuracy": "higher few-shot accuracy"}
_SHOTS, _EPISODES, _RIDGE = 5, 200, 0.1


def study(context: StudyContext) -> list[Finding]:
    names = context.class_names()
    if len(names) < 4:
        raise InputError("the transfer study needs a data set with 4 or more classes")
    source, new = np.split(np.array(names), [round(0.6 * len(names))])
    grid = context.network_grid(model="resnet", classes=source.tolist(), train_size=1024, epochs=40, seeds=2)
    grid |= {"lr": [0.1, 0.03, 0.01], "batch_size": [32, 128], "weight_decay": [1e-5, 5e-3]}
    zoo = context.run("pretraining", list(_SOURCES), [grid])
    target = make_split(zoo.model_set.zoo.pools, SplitSettings(classes=tuple(new.tolist()), train_size=2)).test
    scores = context.probe(zoo, _on_new_classes, target=target.in_memory_if_small())
    table = zoo.table.join(pd.DataFrame.from_dict(scores, "index", columns=pd.Index(_TARGETS)))
    context.save("transfer", table)

    findings = []
    with context.figure("transfer", 4, columns=2) as grid:
        for axes, (x, y) in zip(grid, ((x, y) for x in _SOURCES for y in _TARGETS), strict=True):
            tau = correlation(table, x, y, zoo.axes, "kendall")
            scatter(axes, table[x], table[y], table["lr"])
            axes.set(xlabel=f"source {_SOURCES[x]}", ylabel=y, title=f"τ = {tau.value:.2f}")
            verdict = tau.above(0) if y == "target_cdnv" else tau.below(0)
            findings.append(Finding(f"Lower source {_SOURCES[x]} gives {_TARGETS[y]}.", f"τ = {tau}", verdict))
        shared_legend(grid[0], "lr")
    return findings


def _on_new_classes(subject: Subject, target: Rows) -> list[float]:
    """The CDNV and the few-shot accuracy of the features, on classes that the network never saw."""
    features, y = features_of(subject, target)
    # Any linear head will do: CDNV reads only what goes into it.
    cdnv = evaluate(nn.Linear(features.shape[1], len(y.unique())), features, y, ["cdnv"]).loc["cdnv", "value"]
    return [float(cdnv), _few_shot_accuracy(features, y)]


def _few_shot_accuracy(features: Tensor, y: Tensor) -> float:
    """A ridge head on centred unit-length features of a few examples a class, tested on the rest."""
    generator, members = torch.Generator().manual_seed(0), [torch.where(y == label)[0] for label in y.unique()]
    accuracies = []
    for _ in range(_EPISODES):
        shots = torch.cat([rows[torch.randperm(len(rows), generator=generator)[:_SHOTS]] for rows in members])
        z = nn.functional.normalize(features - features[shots].mean(0))
        kernel = z @ z[shots].T
        dual = torch.linalg.solve(
            kernel[shots] + _RIDGE * torch.eye(len(shots)), nn.functional.one_hot(y[shots]).double()
        )
        right = (kernel @ dual).argmax(1) == y
        accuracies.append(float(right.sum() - right[shots].sum()) / (len(y) - len(shots)))
    return float(np.mean(accuracies))
