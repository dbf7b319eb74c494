"""Whether a measure's own sampling error is small enough for its score to be trusted."""

import numpy as np
import pandas as pd

from .measure_info import MeasureInfo

# A measure is too noisy if its standard error is above this share of its spread between models.
_MOST_NOISE = 0.5


def noise_ratios(values: pd.DataFrame, stderrs: pd.DataFrame, measures: dict[str, MeasureInfo]) -> pd.Series:
    """Each measure's typical standard error over its spread between models; NaN where the error is unknown."""
    numbers, errors = values.to_numpy(float), stderrs.reindex(columns=values.columns).to_numpy(float)
    spread = (_quantile(numbers, 0.75) - _quantile(numbers, 0.25)) / 1.349
    ratios = pd.Series(_quantile(errors, 0.5), values.columns) / np.where(spread > 0, spread, values.std())
    # The `noise` baseline draws anew for each model, so resampling the models covers another seed.
    exempt = [name for name, info in measures.items() if info.measure == "noise" or info.is_fixed_by_rows]
    return ratios.mask(ratios.index.isin(exempt), 0.0)


def _quantile(numbers: np.ndarray, share: float) -> np.ndarray:
    """Of each column, without its NaNs. numpy's own loops over the columns."""
    ordered = np.sort(np.vstack([numbers, np.full(numbers.shape[1], np.nan)]), 0)
    place = share * (np.count_nonzero(~np.isnan(numbers), 0) - 1).clip(0)
    below, above = (np.take_along_axis(ordered, end(place).astype(int)[None], 0)[0] for end in (np.floor, np.ceil))
    return below + (above - below) * (place % 1)


def budget_needed(noise: float, info: MeasureInfo) -> float:
    """The `--budget` at which a measure would no longer be too noisy; NaN if it is not."""
    return float(f"{1.05 * info.budget * (noise / _MOST_NOISE) ** 2:.2g}") if noise > _MOST_NOISE else np.nan
