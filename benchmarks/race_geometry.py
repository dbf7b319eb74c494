"""Geometric complexity of the logits, against a backward pass an output on the module as it is."""

import statistics
from functools import cache

import subjects
from race import Race, race

from gapbench.measures import evaluate
from reference.geometry import logit_function, squared_norms

ROWS = 512
PEER_BATCH_SIZE = 32


@cache
def truth():
    module, x, _, _ = subjects.nin()
    return float(squared_norms(logit_function(module), x[:ROWS].double()).mean())


def against_exact(work, goal, repeats, **options):
    module, x, y, _ = subjects.nin()
    x, y, name = x[:ROWS], y[:ROWS], "geometric_complexity"
    return Race(
        work,
        "protocol",
        goal,
        ours=lambda seed: evaluate(module, x, y, [name], seed=seed, options={name: options}).value[name],
        peer=lambda _: float(squared_norms(module, x, PEER_BATCH_SIZE).mean()),
        error=lambda answers: statistics.fmean((answer / truth() - 1) ** 2 for answer in answers) ** 0.5,
        repeats=repeats,
        peer_repeats=3,
    )


@race
def geometric_complexity_exact():
    return against_exact(f"Exact logit GC, {ROWS} rows", 2, repeats=3, method="exact")


@race
def geometric_complexity_sampled():
    return against_exact(f"Logit GC to 2%, {ROWS} rows", 5, repeats=7, method="probes", probes=2)
