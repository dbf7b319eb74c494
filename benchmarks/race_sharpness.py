"""The Hessian's top eigenvalue and trace, against PyHessian and curvlinops."""

import copy
import statistics
import warnings
from functools import cache

import subjects
import torch
from race import Race, race

from gapbench.measures import evaluate

ROWS = 512
# The fastest of 16, 32, 64, 128 and a single batch of 512.
PEER_BATCH = 32
PEER_PROBES = 20
# Looser than our default, since scipy goes on to the end of a restart, and so comes as close with it.
PEER_TOLERANCE = 0.015
# scipy's default of 20 Lanczos vectors would take more products than the tolerance needs.
PEER_VECTORS = 10


def subject():
    module, x, y, _ = subjects.nin()
    return module, x[:ROWS], y[:ROWS]


def ours(name, seed=0, **options):
    return evaluate(*subject(), [name], seed=seed, options={name: options}).loc[name, "value"]


def peer(seed):
    from pyhessian import hessian

    warnings.filterwarnings("ignore", "Using backward")
    module, x, y = subject()
    torch.manual_seed(seed)
    batches = list(zip(x.split(PEER_BATCH), y.split(PEER_BATCH), strict=True))
    return hessian(copy.deepcopy(module), torch.nn.CrossEntropyLoss(), dataloader=batches, cuda=False)


def relative_error(answers, truth):
    return statistics.fmean((answer / truth - 1) ** 2 for answer in answers) ** 0.5


@cache
def true_eigenvalue():
    return ours("hessian_top_eigenvalue", rows=ROWS, tolerance=1e-4)


def eigenvalue_race(peer_name, peer_eigenvalue):
    subject()
    return Race(
        f"Top Hessian eigenvalue, {ROWS} rows, against {peer_name}",
        peer_name,
        goal=8,
        ours=lambda seed: ours("hessian_top_eigenvalue", seed, rows=ROWS),
        peer=peer_eigenvalue,
        error=lambda answers: relative_error(answers, true_eigenvalue()),
    )


@race
def eigenvalue_pyhessian():
    import pyhessian  # noqa: F401 - imports are not part of any race

    return eigenvalue_race("PyHessian", lambda seed: peer(seed).eigenvalues()[0][0])


@race
def eigenvalue_curvlinops():
    from curvlinops import HessianLinearOperator
    from scipy.sparse.linalg import eigsh

    def theirs(seed):
        module, x, y = subject()
        batches = list(zip(x.split(PEER_BATCH), y.split(PEER_BATCH), strict=True))
        loss, parameters = torch.nn.CrossEntropyLoss(), list(module.parameters())
        hessian = HessianLinearOperator(module, loss, parameters, batches, check_deterministic=False).to_scipy()
        start = torch.randn(hessian.shape[0], generator=torch.Generator().manual_seed(seed)).numpy()
        return float(eigsh(hessian, 1, which="LA", tol=PEER_TOLERANCE, v0=start, ncv=PEER_VECTORS)[0][0])

    return eigenvalue_race("curvlinops", theirs)


@race
def hessian_trace():
    """Each side answers (value, standard error), and the error shown is their ratio."""
    import pyhessian  # noqa: F401

    def our_trace(seed):
        return tuple(evaluate(*subject(), ["hessian_trace"], seed=seed).iloc[0][["value", "stderr"]])

    def peer_trace(seed):
        # PyHessian's own stopping rule fires by chance, so it gets a fixed number of probes.
        draws = peer(seed).trace(maxIter=PEER_PROBES, tol=0)
        return statistics.fmean(draws), statistics.stdev(draws) / len(draws) ** 0.5

    subject()
    return Race(
        f"Hessian trace, {ROWS} rows",
        f"PyHessian, {PEER_PROBES} probes",
        goal=4,
        ours=our_trace,
        peer=peer_trace,
        error=lambda answers: statistics.fmean(stderr / value for value, stderr in answers),
    )
