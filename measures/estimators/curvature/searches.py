"""The maximum of a training-set mean, from a search on a sample.

The point found overrates its own sample, and falls short of the true maximum on a fresh one. If the sample's noise is
normal, the two are off by the same factor, so their geometric mean is right.
"""

import math
from collections.abc import Generator
from contextlib import contextmanager

from ... import Estimate, Network, propagate
from ..numerics.rough_passes import roughness
from ..numerics.stopping import may_stop_early
from .importance import WeightedRows, hard_rows
from .objective import Objective

# On real models, the geometric mean is off by about this much of the log of the two values' ratio.
_BIAS = 0.1
_CHECKED_PER_ROW = 2


def rows_to_check(model: Network, rows: int) -> WeightedRows:
    return hard_rows(model, _CHECKED_PER_ROW * rows)


@contextmanager
def searching(objective: Objective, rows: WeightedRows, precision: float) -> Generator[float]:
    """Gives the relative gain that is not worth a further step, and lets passes be rough. Exact values get neither."""
    is_hurried = may_stop_early(objective.model, precision) and not rows.are_all
    objective.is_rough = is_hurried and roughness(objective.model) is not None
    yield precision if is_hurried else 0.0
    objective.is_rough = False


def between(searched: Estimate, checked: Estimate) -> Estimate:
    """From the value on the sample that was searched, and that of the same point on a fresh one."""
    if min(searched.value, checked.value) <= 0:
        value, stderr = propagate(lambda high, low: (high + low) / 2, searched, checked)
        return Estimate(value, math.hypot(stderr, (searched.value - checked.value) / 2))
    value, stderr = propagate(lambda high, low: math.sqrt(high * low), searched, checked)
    return Estimate(value, math.hypot(stderr, _BIAS * value * math.log(searched.value / checked.value)))
