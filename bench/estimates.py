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
from .engine.columns import columns_for
from .engine.jobs import Planner
from .engine.peers import Peers
from .engine.revisions import at_current_revision
from .engine.runner import open_folder
from .engine.time_estimates import TimeEstimate, advice
from .measuring import with_threads_for
from .model_sets.checkpoints import Checkpoints
from .model_sets.model_set import ModelSet
from .model_sets.zoos import ZooModels
from .running import Zoos, specs_for
from .settings import Settings
from .store.store import Store
from .store.upgrade import upgrade_store


def estimate(zoos: Zoos = "default", settings: Settings | None = None) -> pd.DataFrame:
    """A row a zoo: `models`, `to_train`, `values` to compute, `seconds`, `bytes` and a `note`.

    The time comes from one batch of each architecture on the chosen device. `attrs["advice"]` has sentences on
    what costs most.
    """
    settings, estimates, notes = settings or Settings(), {}, []
    upgrade_store(store := Store(settings.out))
    for spec in specs_for(zoos):
        zoo, note = _open_or_stand_in(spec)
        estimates[spec.name] = _estimate(ZooModels(zoo, store, settings), store, settings)
        notes.append(note)
    return _table(estimates, notes, settings)


def estimate_checkpoints(
    checkpoints: Sequence[Path | str],
    model: str | None,
    data: DataSpec | str,
    settings: Settings | None = None,
    **details: Any,
) -> pd.DataFrame:
    """Like `estimate`, for the arguments of `measure_checkpoints`."""
    settings = settings or Settings()
    upgrade_store(store := Store(settings.out))
    model_set = Checkpoints(checkpoints, model, data, store, settings, **details)
    return _table({model_set.name: _estimate(model_set, store, with_threads_for(model_set, settings))}, [""], settings)


def _estimate(model_set: ModelSet, store: Store, settings: Settings) -> TimeEstimate:
    columns, plugins = columns_for(settings)
    open_folder(store, model_set, plugins)
    planner, columns = Planner(model_set, store, settings, plugins), [at_current_revision(store, c) for c in columns]
    missing = planner.missing(Peers(model_set.models, store).keyed(columns))
    model_set.check([model for model, _, _ in missing])
    return planner.estimate(missing)


def _table(estimates: dict[str, TimeEstimate], notes: list[str], settings: Settings) -> pd.DataFrame:
    rows = [vars(estimate) | {"seconds": estimate.seconds.total()} for estimate in estimates.values()]
    columns = pd.Index(["models", "to_train", "values", "seconds", "bytes"])
    table = pd.DataFrame(rows, pd.Index(estimates, name="zoo"), columns).assign(note=notes)
    table.attrs["advice"] = advice(list(estimates.values()), settings.budget)
    return table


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
