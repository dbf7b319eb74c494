"""The names of the scores, which way each is better, and what a table knows of a measure."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

CORRELATIONS = ("kendall", "spearman", "pearson")
SCORES = (
    *CORRELATIONS,
    *("r2", "r2_heldout", "r2_gain", "granulated_kendall", "cmi"),
    *("sign_error", "sign_error_max", "regret", "seconds"),
)
SIGNED = (*CORRELATIONS, "granulated_kendall")
_SMALLER_IS_BETTER = ("sign_error", "sign_error_max", "regret", "seconds")


@dataclass(frozen=True)
class MeasureInfo:
    direction: int = 1
    family: str = ""
    summary: str = ""
    seconds: float = np.nan
    missing: str = "no values"
    """Why some models have no value."""
    derived: bool = False
    """Whether it is another measure, per training example."""


def merit(score: str, values: pd.Series, direction: pd.Series) -> pd.Series:
    """A score turned so that larger is better."""
    return values * (direction if score in SIGNED else -1 if score in _SMALLER_IS_BETTER else 1)


def matching(patterns: Iterable[str], measures: dict[str, MeasureInfo]) -> list[str]:
    """The measures that names, families or patterns such as `pacbayes_*` stand for."""
    wanted = {pattern.casefold() for pattern in patterns}
    return [
        name
        for name, info in measures.items()
        if wanted & {name.casefold(), name.casefold().removesuffix("/m"), info.family}
        or any(fnmatchcase(name.casefold(), pattern) for pattern in wanted)
    ]
