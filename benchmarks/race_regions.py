"""Region count and fragmentation, against their published protocols on the same lines and planes."""

import numpy as np
import torch
from race import Race, race
from sklearn.ensemble import RandomForestClassifier
from subjects import nin

from gapbench.measures import evaluate
from gapbench.measures.estimators.regions.spans import corner_rows
from gapbench.measures.evaluator import view_of
from gapbench.measures.views.model import Context
from gapbench.zoo.data.data_spec import DataSpec
from gapbench.zoo.data.rows import sample_of
from gapbench.zoo.data.sources import open_data
from reference.regions import along, count_runs, line_count, plane_count, predictor

# The plain module is fastest at 50 to 100 rows, and takes half as long again at the published 200.
PEER_BATCH = 50


def against_full_grid(work, goal, name, options, corners, count_one):
    module, x, y, _ = nin()
    (draws,) = options.values()
    predict = predictor(module, torch.float32, PEER_BATCH)

    def ours(seed, **more):
        return evaluate(module, x, y, [name], seed=seed, options={name: options | more}).value[name]

    def peer(seed):
        model = view_of(module, sample_of(x, y, seed=seed), Context(seed))
        return sum(count_one(predict, model.x[rows]) for rows in corner_rows(model, draws, corners)) / draws

    def error(answers):
        return max(abs(answer / ours(seed, adaptive=False) - 1) for seed, answer in enumerate(answers))

    # Our time depends on how jagged the seed's lines or planes are. The peer's does not.
    return Race(work, "protocol", goal, ours, peer, error, repeats=7, peer_repeats=3)


@race
def region_count():
    def on_line(predict, ends):
        return line_count(predict, *ends)

    return against_full_grid("Region count, 100 lines", 25, "region_count", {"lines": 100}, 2, on_line)


@race
def fragmentation():
    return against_full_grid("Fragmentation, 10 planes", 5, "fragmentation", {"planes": 10}, 3, plane_count)


@race
def forest_region_count():
    data = open_data(DataSpec(name="mnist1d")).train
    x, y, lines = torch.from_numpy(data.x).flatten(1), data.y, 1000
    forest = RandomForestClassifier(random_state=0).fit(x, y)

    def peer(seed):
        """All the grids in one call, which is what scikit-learn does fastest."""
        model = view_of(forest, sample_of(x, y, seed=seed), Context(seed))
        grids = [along(*x[rows], np.arange(200) / 199) for rows in corner_rows(model, lines, 2)]
        return float(np.mean([count_runs(line) for line in predictor(forest)(torch.cat(grids)).reshape(lines, -1)]))

    return Race(
        f"Region count of a 100-tree forest, {lines:,} lines",
        "scikit-learn's predict",
        goal=2,
        ours=lambda seed: evaluate(forest, x, y, ["region_count"], seed=seed).value["region_count"],
        peer=peer,
        error=lambda answers: max(abs(answer / peer(seed) - 1) for seed, answer in enumerate(answers)),
        peer_repeats=3,
    )
