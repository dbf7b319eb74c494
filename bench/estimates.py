"""`--dry-run`: what a command would do, and roughly how much time and disk it would take. Nothing is written."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..zoo.data.data_spec import DataSpec
from ..zoo.data.datasets import SIZES
from ..zoo.data.downloads import MissingDataError
from ..zoo.data.rows import Rows
from ..zoo.data.sources import Data
from ..zoo.spec import ZooSpec
from ..zoo.zoo import Zoo
from .cache.keys import columns_for
from .cache.ledger import Ledger
from .cache.store import Store
from .engine.forecast import Forecast, advice, forecast_of
from .model_sets.checkpoints import open_checkpoints
from .model_sets.collection import Collection
from .model_sets.zoos import ZooCollection, Zoos, specs_for
from .settings import Settings


def estimate(zoos: Zoos = "default", settings: Settings | None = None) -> pd.DataFrame:
    """A row a zoo: `models`, `to_train`, `values` to compute, `seconds`, `bytes` and a `note`.

    The time comes from one batch of each architecture on the chosen device. `attrs["advice"]` has sentences on
    what costs most.
    """
    settings, forecasts, notes = settings or Settings(), {}, []
    for spec in specs_for(zoos):
        zoo, note = _open_or_stand_in(spec)
        forecasts[spec.name] = _forecast(ZooCollection(zoo, settings), settings)
        notes.append(note)
    return _plan(forecasts, notes, settings)


def estimate_checkpoints(
    checkpoints: Sequence[Path | str],
    model: str | None,
    data: DataSpec | str,
    settings: Settings | None = None,
    **details: Any,
) -> pd.DataFrame:
    """Like `estimate`, for the arguments of `measure_checkpoints`."""
    collection = open_checkpoints(checkpoints, model, data, settings or Settings(), **details)
    return _plan({collection.name: _forecast(collection, collection.settings)}, [""], collection.settings)


def _forecast(collection: Collection, settings: Settings) -> Forecast:
    (columns, _), ledger = columns_for(settings), Ledger(Store(settings.out))
    collection.prepare(ledger, columns)
    return forecast_of(collection, ledger, columns, settings)


def _plan(forecasts: dict[str, Forecast], notes: list[str], settings: Settings) -> pd.DataFrame:
    rows = [vars(forecast) | {"seconds": sum(forecast.seconds.values())} for forecast in forecasts.values()]
    columns = pd.Index(["models", "to_train", "values", "seconds", "bytes"])
    plan = pd.DataFrame(rows, pd.Index(forecasts, name="zoo"), columns).assign(note=notes)
    plan.attrs["advice"] = advice(list(forecasts.values()), settings.budget)
    return plan


class _Blank(Rows):
    """Rows that are never read through, and that equal no others."""

    can_hold_nan = False

    @property
    def is_small(self) -> bool:
        return False

    def digest(self, index: np.ndarray) -> str:
        return str(id(self))

    def file_hashes(self) -> np.ndarray:
        return np.array([hash((id(self), row)) for row in range(len(self))])


def _open_or_stand_in(spec: ZooSpec) -> tuple[Zoo, str]:
    """The zoo, with blank data of the right size standing in for a data set that is not here yet."""
    try:
        return Zoo(replace(spec, data=spec.data.model_copy(update={"download": False}))), ""
    except MissingDataError as missing:
        if spec.data.name not in SIZES:
            raise
        count, shape, classes = SIZES[spec.data.name]
        blank = _Blank(np.broadcast_to(np.float32(0), (count, *shape)), np.arange(count) % classes)
        return Zoo(replace(spec, data=DataSpec(name=spec.data.name)), Data(blank, copy(blank))), str(missing)
