"""The local learning coefficient against devinterp, and approximate leave-one-out against laplace-torch."""

import copy
import math
import statistics
import warnings

import subjects
import torch
import torch.nn.functional as F
from race import Race, race
from torch.utils.data import DataLoader, TensorDataset

from gapbench.measures import evaluate

ROWS = 2048


def subject():
    module, x, y, _ = subjects.nin()
    return module, x[:ROWS], y[:ROWS]


@race
def learning_coefficient():
    """Each side runs 4 chains of 50 steps on batches of 64. The error shown is the standard error."""
    from devinterp.slt.sampler import estimate_learning_coeff_with_summary

    module, x, y = subject()
    name, step_size = "local_learning_coefficient", 1e-5

    def ours(seed):
        return tuple(evaluate(module, x, y, [name], seed=seed, options={name: {"step_size": step_size}}).iloc[0, :2])

    def peer(seed):
        warnings.simplefilter("ignore")
        with torch.no_grad():
            start = F.cross_entropy(torch.cat([module(batch) for batch in x.split(64)]), y).item()
        found = estimate_learning_coeff_with_summary(
            copy.deepcopy(module),
            DataLoader(TensorDataset(x, y), batch_size=64, shuffle=True),
            evaluate=lambda network, batch: F.cross_entropy(network.eval()(batch[0]), batch[1]),
            optimizer_kwargs={"lr": step_size, "localization": 100.0, "nbeta": ROWS / math.log(ROWS)},
            num_chains=4,
            num_burnin_steps=25,
            num_draws=25,
            init_loss=start,
            seed=seed,
            verbose=False,
        )
        return found["llc/mean"], found["llc/std"] / 2

    def error(answers):
        return statistics.fmean(abs(stderr / value) for value, stderr in answers)

    return Race(f"Local learning coefficient, {ROWS:,} rows", "devinterp", 3, ours, peer, error)


@race
def leave_one_out():
    """Nickl et al. take their variances from laplace-torch. Here it gets the last layer alone, as we do."""
    from laplace import Laplace

    module, x, y, _ = subjects.resnet20()
    x, y = x[:ROWS], y[:ROWS]

    def peer(_):
        loader = DataLoader(TensorDataset(x, y), batch_size=64)
        laplace = Laplace(copy.deepcopy(module), "classification", "last_layer", "kron", prior_precision=1.0)
        laplace.fit(loader)
        rises = []
        for inputs, labels in loader:
            logits, covariances = laplace._glm_predictive_distribution(inputs)
            left_out = logits + covariances.diagonal(0, 1, 2) * (logits.softmax(1) - F.one_hot(labels, 10))
            rises.append(
                F.cross_entropy(left_out, labels, reduction="none") - F.cross_entropy(logits, labels, reduction="none")
            )
        return float(torch.cat(rises).mean())

    def ours(_):
        return evaluate(module, x, y, ["approximate_leave_one_out"]).value.item()

    return Race(f"Approximate leave-one-out, ResNet-20, {ROWS:,} rows", "laplace-torch", 3, ours, peer, lambda _: None)
