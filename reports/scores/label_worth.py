"""What a measure is worth in labels: how many labelled validation rows would rank the models as well."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .means import zoo_weights
from .measure_info import MeasureInfo
from .scorecard import Scorecard, data_sets_of

REFERENCES = "references"
_REFERENCE_SIZES = (100, 1000)


def with_references(card: Scorecard) -> Scorecard:
    """The card whose measures are the gap, or the error, on the first 100 and the first 1,000 validation rows."""
    is_gap = not str(card.target.name).startswith("test_error")
    values, infos, quantity = {}, {}, "gap" if is_gap else "error"
    for size in _REFERENCE_SIZES:
        if card.validation is not None and size <= card.validation.shape[1]:
            values[name := f"validation_{quantity}_{size}"] = card.validation.iloc[:, :size].mean(axis=1)
            what = f"The error on {size:,} labelled validation rows{', less the training error' if is_gap else ''}."
            title, needs = f"{quantity.capitalize()} on {size:,} labelled rows", (f"{size:,} labels",)
            infos[name] = MeasureInfo(1, REFERENCES, what, title=title, definition=what, needs=needs)
    return replace(card, values=pd.DataFrame(values, card.values.index), measures=infos, stderrs=None)


def worth_in_labels(cards: list[Scorecard], taus: pd.Series) -> pd.Series:
    """For mean scores on these zoos. It is infinite above what all the validation rows reach, and NaN without them."""
    curves = [card.tau_by_labels for card in cards]
    if not curves or any(curve.empty for curve in curves):
        return taus * np.nan
    logs = np.log(min((curve.index for curve in curves), key=max))
    weights = zoo_weights(data_sets_of(cards))
    mean = weights @ np.array([np.interp(logs, np.log(curve.index), curve) for curve in curves])
    sizes = np.exp(np.interp(taus, np.maximum.accumulate(mean), logs, left=-np.inf, right=np.inf))
    return pd.Series([float(f"{size:.2g}") for size in sizes], taus.index).round()
