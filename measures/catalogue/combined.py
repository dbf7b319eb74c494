"""A weighted sum of other measures, which the `combine` study chose."""

import math

from .. import Boosting, Estimate, Network, Trees, measure, propagate
from .baselines import parameter_count
from .regions import LatticeCount, region_count_5d


@measure(cost="region_count_5d")
def regions_and_size(model: Network | Trees | Boosting, simplices: LatticeCount = 64) -> Estimate:
    """2.72 log `region_count_5d` − 1.65 log m + 0.16 log `parameter_count`.

    It is gapbench's own. The terms and their weights were fitted to the development zoos, so its scores there
    are too good. The `combine` study shows how that fit does on data sets that it has not seen.
    """
    sizes = 0.16 * math.log(parameter_count(model)) - 1.65 * math.log(model.size)
    return propagate(lambda count: 2.72 * math.log(count) + sizes, region_count_5d(model, simplices))
