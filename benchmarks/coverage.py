"""Do the standard errors hold? `python benchmarks/coverage.py [MODEL…]` takes about ten minutes.

Each sampled measure runs under 40 seeds at its defaults, and once with 16 times the samples. The models are trained
here, and played no part in tuning any estimator.
"""

import sys

import joblib
import numpy as np
import pandas as pd
from subjects import built_in, kept, training_rows
from tables import FOLDER, keep_row

from gapbench.measures import evaluate, registered
from gapbench.zoo.training.loop import Training

SEEDS, LONG_BUDGET, ROWS = 40, 16, 3000
# The architecture, its arguments, the data, its classes, and the training. The ResNet counts as a large network.
MODELS = {
    "ResNet on CIFAR-10": ("resnet", {"width": 48, "depth": 3}, "cifar10", 10, Training(lr=0.05, epochs=20)),
    "transformer on MNIST-1D": ("transformer", {}, "mnist1d", 10, Training(optimizer="adam", lr=0.004, epochs=60)),
    "MLP on Fashion-MNIST": ("mlp", {"width": 96}, "fashion_mnist", 10, Training(lr=0.02, epochs=40)),
}
SAMPLED = [name for name, found in registered().items() if found.budgets and not found.needs]
# Its `k` is part of what it measures.
LONG_OPTIONS = {"k_variance_margin": {"k": 100}}


def runs_of(name):
    architecture, arguments, data, classes, settings = MODELS[name]
    x, y = training_rows(data, ROWS)
    subject = kept(f"coverage_{architecture}", built_in(architecture, x, classes, **arguments), x, y, settings, 2000)
    module, _, _, init = subject
    runs = [joblib.delayed(evaluate)(module, x, y, SAMPLED, init, SEEDS, LONG_OPTIONS, budget=LONG_BUDGET)]
    runs += [joblib.delayed(evaluate)(module, x, y, SAMPLED, init, seed) for seed in range(SEEDS)]
    return joblib.Parallel(-1, max_nbytes=None)(runs)


def main():
    for name in sys.argv[1:] or MODELS:
        long_run, *runs = runs_of(name)
        values, errors = (pd.concat([run[column] for run in runs], axis=1) for column in ("value", "stderr"))
        sampled = values.index[(errors > 0).any(axis=1) & long_run.value.notna()]
        misses = values.sub(long_run.value, axis=0).loc[sampled]
        allowed = 2 * np.hypot(errors.loc[sampled], long_run.stderr[sampled].to_numpy()[:, None])
        covered = (misses.abs() <= allowed).mean(axis=1)
        details = {"covered": covered, "bias": misses.mean(axis=1), "spread": misses.std(axis=1)}
        details |= {"stderr": errors.loc[sampled].mean(axis=1), "long_run": long_run.value[sampled]}
        row = {"model": name, "sampled measures": len(covered), "values within two errors": f"{covered.mean():.1%}"}
        keep_row("coverage", row | {"worst measure": covered.idxmin(), "its share": f"{covered.min():.1%}"})
        pd.DataFrame(details).to_csv(FOLDER / f"coverage_{MODELS[name][0]}.csv", float_format="%.4g")


if __name__ == "__main__":
    main()
