"""What each measure costs, in predictions of one row. The figures are round ones from `benchmarks/measure_costs.py`."""

from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from ..cache.keys import Column
from .pace import Pace


class _Cost(NamedTuple):
    """At the default sample counts, for all the measures that `patterns` name, which share the work."""

    patterns: str
    if_small: int
    if_large: int
    for_each_row: int = 0
    """What it costs besides, for each row of the training set."""


_COSTS = (
    _Cost("hessian_top_eigenvalue", 35_000, 40_000),
    _Cost("worst_case_sharpness", 23_000, 34_000),
    _Cost("adaptive_sharpness", 24_000, 22_000),
    _Cost("hessian_trace", 30_000, 9_000),
    _Cost("gradient_noise", 6_000, 5_000),
    _Cost("gradient_coherence", 0, 0, for_each_row=3),
    _Cost("fisher_rao_norm", 3_000, 6_000),
    _Cost("gradient_disparity", 19_000, 12_000),
    _Cost("local_learning_coefficient", 100_000, 50_000),
    _Cost("local_inconsistency", 14_000, 14_000),
    _Cost("geometric_complexity total_variation", 5_000, 5_000),
    _Cost("geometric_complexity_embedding geometric_collapse*", 8_000, 5_000),
    _Cost("local_rank", 6_000, 2_000),
    _Cost("local_complexity", 9_000, 8_000),
    _Cost("linear_regions", 6_000, 4_000),
    _Cost("cross_polytope_crossings", 9_000, 14_000),
    _Cost("input_margin", 1_000, 3_000),
    _Cost("constrained_margin", 1_000, 6_000),
    _Cost("hidden_margin", 1_000, 2_000),
    _Cost("k_variance_margin", 26_000, 8_000),
    _Cost("gi_score", 5_000, 8_000),
    _Cost("mixup_accuracy davies_bouldin_mixup", 3_000, 3_000),
    _Cost("pacbayes_flatness pacbayes_orig pacbayes_init", 24_000, 5_000),
    _Cost("pacbayes_mag_*", 24_000, 5_000),
    _Cost("region_count", 12_000, 12_000),
    _Cost("region_count_exact", 28_000, 300),
    _Cost("region_count_random_direction", 5_000, 3_000),
    _Cost("region_count_hull", 6_000, 5_000),
    _Cost("region_count_2d", 3_000, 5_000),
    _Cost("region_count_3d", 3_000, 3_000),
    _Cost("region_count_4d", 3_000, 4_000),
    _Cost("region_count_5d regions_and_size", 8_000, 7_000),
    _Cost("fragmentation", 14_000, 16_000),
    _Cost("*spectral_product*", 3_000, 1_000),
)
_OF_A_PLUGIN = 3_000
_SECONDS_A_VALUE = 0.003


def measure_seconds(columns: list[Column], pace: Pace, rows: int) -> list[float]:
    """For each column in turn, on a model that has `rows` training examples. The first to need a work pays for it."""
    seconds, paid = [], set()
    for column in columns:
        found, passes = column.measure, 0.0
        cost = _cost_of(found.name)
        if not found.built_in:
            passes = _OF_A_PLUGIN * _share_of_default(column, rows)
        elif cost and (work := (cost, _share_of_default(column, rows))) not in paid:
            paid.add(work)
            passes = (cost.if_large if pace.is_large else cost.if_small) * _share_of_default(column, rows)
            passes += cost.for_each_row * rows
        seconds.append(_SECONDS_A_VALUE + (passes * pace.row if issubclass(pace.view, found.view) else 0))
    return seconds


@cache
def _cost_of(measure: str) -> _Cost | None:
    return next((cost for cost in _COSTS if any(fnmatchcase(measure, p) for p in cost.patterns.split())), None)


def _share_of_default(column: Column, rows: int) -> float:
    """By the measure's first sample count."""
    if (name := next(iter(column.measure.budgets), None)) is None:
        return 1.0
    count = min(column.options[name], rows) if name == "rows" else column.options[name]
    return count / column.measure.defaults[name]
