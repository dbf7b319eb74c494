"""Whether one measure is better than others, on one zoo or over several."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ...zoo.support.errors import InputError
from .correlations import CORRELATIONS, Resampled, holm
from .means import LEVEL, Mean

Pairs = Sequence[tuple[Resampled, Resampled]]
"""Our measure's score and another's on each zoo, both turned so that higher is better."""


def compared_by(score: str) -> str:
    if score not in CORRELATIONS:
        raise InputError(f"measures are compared by {', '.join(CORRELATIONS)}, not by {score}")
    return score


def verdicts(pairs: Mapping[str, Pairs], data_sets: Sequence[str]) -> pd.DataFrame:
    """A row for each other measure: our `lead`, its `stderr`, `p`, `p_holm`, the `verdict` and any `warning`."""
    leads = [Mean.of([ours.minus(theirs) for ours, theirs in zoos], data_sets) for zoos in pairs.values()]
    columns = {"lead": [lead.value for lead in leads], "stderr": [lead.stderr for lead in leads]}
    table = pd.DataFrame(
        columns | {"p": [lead.p_value() for lead in leads]}, pd.Index(pairs, name="measure"), dtype=float
    )
    table["p_holm"] = holm(table["p"].to_numpy())
    table["verdict"] = np.where(table["p_holm"] < LEVEL, np.where(table["lead"] > 0, "better", "worse"), "unclear")
    table["warning"] = [_warning(table.at[name, "verdict"], zoos, data_sets) for name, zoos in pairs.items()]
    return table.sort_values("lead")


def _warning(verdict: str, zoos: Pairs, data_sets: Sequence[str]) -> str:
    """A measure that knows nothing still beats one that points the wrong way."""
    if verdict == "unclear":
        return ""
    winner = Mean.of([ours if verdict == "better" else theirs for ours, theirs in zoos], data_sets)
    return "" if winner.interval()[0] > 0 else "the winner is no better than chance"
