"""`bench measure`: open a user's checkpoints, and hand them to the engine."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from ..reports.picking.files import predictions_file
from ..zoo.data.data_spec import DataSpec
from ..zoo.support.delimited import to_csv
from ..zoo.support.files import write_if_changed
from .engine.columns import columns_for
from .engine.peers import Peers
from .engine.runner import open_runner
from .engine.tasks import read_outputs
from .messages import say
from .model_sets.checkpoints import Checkpoints
from .outcome import Outcome
from .settings import Settings
from .store.folders import UNLABELLED
from .store.store import Store


def measure_checkpoints(
    checkpoints: Sequence[Path | str],
    model: str | None,
    data: DataSpec | str,
    settings: Settings | None = None,
    *,
    init: Path | str | None = None,
    hparams: Path | str | None = None,
    key: str | None = None,
    name: str = "checkpoints",
    classes: Sequence[str | int] | None = None,
    allow_underfit: bool = False,
) -> Outcome:
    """Measure saved networks. With test data, their gaps are computed too.

    Args:
        checkpoints: files, folders to search, or names of models on the Hugging Face Hub.
        model: `FILE.py:function`, which returns the untrained module. It is passed those columns of `hparams`
            that it has parameters for. None will do for folders of Hugging Face text classifiers.
        data: an npz file, a table, an image folder, a built-in data set or `FILE.py:function`.
        settings: the measures, and where and how to run.
        init: the weights before training: one file for all, or a folder with a file of the same name for each.
        hparams: a CSV file with a column of checkpoint names and a column for each hyperparameter.
        key: where the weights are in a checkpoint, if several entries fit.
        name: the folder under `settings.out` that gets the result files.
        classes: the labels or class folders, in the order of the outputs.
        allow_underfit: go on even if every checkpoint does badly on its training data.
    """
    settings = settings or Settings()
    columns, plugins = columns_for(settings)
    details: dict[str, Any] = {"init": init, "hparams": hparams, "key": key, "name": name, "classes": classes}
    store = Store(settings.out)
    model_set = Checkpoints(checkpoints, model, data, store, settings, allow_underfit=allow_underfit, **details)
    with open_runner(store, with_threads_for(model_set, settings)) as runner:
        outcome = runner.run([model_set], columns, plugins)
        _write_predictions(model_set, store, store.out / outcome.results[0].name)
    return outcome


def _write_predictions(model_set: Checkpoints, store: Store, folder: Path) -> None:
    """Each checkpoint's classes on the unlabelled rows, for `bench pick`."""
    stored, columns = Peers(model_set.models, store).outputs, {"input": model_set.data.unlabelled_inputs}
    for model in model_set.models:
        if model.id in stored and store.has_outputs(stored[model.id]):
            outputs = read_outputs(store.path("outputs", stored[model.id]))
            columns[model.label] = np.array(model_set.data.names_of(outputs.labels))[outputs.predictions].tolist()
    if columns["input"] and len(columns) > 2:
        path = predictions_file(folder, model_set.models[0].rows[UNLABELLED])
        write_if_changed(path, to_csv(pd.DataFrame(columns)).encode())
        say(f"To choose with a few labels: bench pick {shlex.quote(str(folder))}")


def with_threads_for(model_set: Checkpoints, settings: Settings) -> Settings:
    """A lone large model should get every core. This follows the models and not `jobs`, so values do not either."""
    shared_out = 1 if settings.scheduler else max(1, joblib.cpu_count() // len(model_set.models))
    return replace(settings, threads=settings.threads or shared_out)
