"""How fast a model is on this machine, from one timed batch."""

import time
from collections.abc import Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from ...measures import Model, Network, NotApplicable, Undefined
from ...measures.examiner import view_of
from ...measures.guard import isolated
from ...measures.views.model import Context
from ...zoo.data.rows import Rows, Sample, sample_of
from ...zoo.models import SeedGroup

_TIMED_ROWS = 256
# A training step, in predictions of its rows; and what it takes besides, for each module and for each parameter.
_PASSES_IN_A_STEP, _SECONDS_A_MODULE, _SECONDS_A_PARAMETER = 3.5, 4e-5, 2e-9


@dataclass(frozen=True, kw_only=True)
class Pace:
    """The defaults stand for a model that cannot be timed.

    Attributes:
        row: the seconds that it takes to predict one.
        fit_row: the seconds that it takes to fit one, for a classifier that is not a network.
    """

    view: type[Model] = Model
    row: float = 1e-5
    fit_row: float = 1e-4
    is_large: bool = False
    modules: int = 0
    parameters: int = 0


@contextmanager
def with_threads(count: int) -> Generator[None]:
    """So that a model is timed as a worker will run it."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def pace_of(model: Any, sample: Sample, context: Context, **known: Any) -> Pace:
    view = view_of(model, sample, context)
    known["view"] = type(view)
    if isinstance(model, nn.Module):
        known |= {"modules": len([*model.modules()]), "parameters": sum(map(nn.Parameter.numel, model.parameters()))}
    with isolated(0, "pace"), suppress(NotApplicable, Undefined):
        inputs, seconds = sample.x[np.arange(min(view.batch_size, _TIMED_ROWS)) % len(sample.x)], []
        while len(seconds) < 2 and sum(seconds) < 1:  # the first batch of a quick model is mostly warming up
            start = time.perf_counter()
            view.predict(inputs).cpu()
            seconds.append(time.perf_counter() - start)
        known |= {"row": min(seconds) / len(inputs), "is_large": view.is_large}
    return Pace(**known)


def pace_of_group(group: SeedGroup, train: Rows, device: str) -> Pace:
    """An untrained network runs as fast as a trained one. Any other classifier is first fitted to a few rows."""
    held, context = min(len(train), _TIMED_ROWS), Context(device=device)
    rows = Rows(train.take(np.arange(held))[0], np.arange(held) % group.blueprint.classes)
    if group.is_network:
        with isolated(0, "pace"):
            module = group.blueprint.build()
        return pace_of(module, sample_of(rows), context)
    # A user's own classifier is fitted only in a worker, where a crash costs nothing else.
    if group.configuration.factory.is_sklearn:
        with suppress(ValueError):  # it may refuse so few rows
            start = time.perf_counter()
            estimator = group.blueprint.fit(rows, 0)
            return pace_of(estimator, sample_of(rows), context, fit_row=(time.perf_counter() - start) / held)
    return Pace()


def training_seconds(group: SeedGroup, rows: int, pace: Pace) -> float:
    """Of the whole group."""
    seeds, training = len(group.configuration.seeds), group.configuration.training
    if pace.view is not Network:
        return seeds * rows * pace.fit_row
    besides = _SECONDS_A_MODULE * pace.modules + _SECONDS_A_PARAMETER * pace.parameters * seeds
    epoch = _PASSES_IN_A_STEP * pace.row * rows * seeds + besides * len(training.batch_starts(rows))
    return training.epochs * epoch
