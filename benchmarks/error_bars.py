"""Do the standard errors hold? `python benchmarks/error_bars.py` takes about twenty minutes on 2 cores.

Each sampled measure runs under 40 seeds at its defaults, and once with 16 times the samples. The models are trained
here, and belong to no zoo.
"""

import joblib
import numpy as np
import pandas as pd
from subjects import built_in, kept, training_rows
from tables import FOLDER, keep_row

from gapbench.measures import evaluate, registered
from gapbench.zoo.training.loop import Training

SEEDS, LONG_BUDGET, ROWS, TRAINING_SEED = 40, 16, 2500, 3001
# The architecture, its arguments, the data, its classes, and the training. The ResNet counts as a large network.
MODELS = {
    "ResNet on CIFAR-10": (
        "resnet",
        {"width": 56, "depth": 2},
        "cifar10",
        10,
        Training(lr=0.1, weight_decay=5e-4, epochs=30),
    ),
    "transformer on Fashion-MNIST": (
        "transformer",
        {"patch": 7},
        "fashion_mnist",
        10,
        Training(optimizer="adamw", lr=0.003, epochs=50),
    ),
    "MLP on MNIST": ("mlp", {"width": 80, "depth": 3}, "mnist", 10, Training(lr=0.04, batch_size=96, epochs=30)),
}
SAMPLED = [name for name, found in registered().items() if found.budgets and not found.needs]
# Its `k` is part of what it measures.
LONG_OPTIONS = {"k_variance_margin": {"k": 100}}


def runs_of(name, measures):
    architecture, arguments, data, classes, settings = MODELS[name]
    x, y = training_rows(data, ROWS)
    build = built_in(architecture, x, classes, **arguments)
    module, _, _, init = kept(f"coverage_{architecture}_{TRAINING_SEED}", build, x, y, settings, TRAINING_SEED)
    runs = [joblib.delayed(evaluate)(module, x, y, measures, init, SEEDS, LONG_OPTIONS, budget=LONG_BUDGET)]
    runs += [joblib.delayed(evaluate)(module, x, y, measures, init, seed) for seed in range(SEEDS)]
    return joblib.Parallel(-1, max_nbytes=None)(runs)


def main():
    for name in MODELS:
        long_run, *runs = runs_of(name, SAMPLED)
        assert not any((run.status == "error").any() for run in runs)
        values, errors = (
            pd.concat([run[column] for run in runs], axis=1, keys=range(SEEDS)) for column in ("value", "stderr")
        )
        sampled = values.index[(errors > 0).any(axis=1) & long_run.value.notna()]
        misses = values.sub(long_run.value, axis=0).loc[sampled]
        allowed = 2 * np.hypot(errors.loc[sampled], long_run.stderr[sampled].to_numpy()[:, None])
        covered = (misses.abs() <= allowed).mean(axis=1)
        details = {"covered": covered, "bias": misses.mean(axis=1), "spread": misses.std(axis=1)}
        details |= {"stderr": errors.loc[sampled].mean(axis=1), "long_run": long_run.value[sampled]}
        table, path = pd.DataFrame(details), FOLDER / f"coverage_{MODELS[name][0]}.csv"
        table.to_csv(path, float_format="%.4g")
        covered = table["covered"]
        row = {"model": name, "sampled measures": len(covered), "values within two errors": f"{covered.mean():.1%}"}
        keep_row("coverage", row | {"worst measure": covered.idxmin(), "its share": f"{covered.min():.1%}"})


if __name__ == "__main__":
    main()
