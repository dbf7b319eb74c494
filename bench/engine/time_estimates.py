"""How long the missing work will take, from timing one batch of each architecture, and what would shorten it."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from ...measures import Cost, Model, Network, NotApplicable, Undefined, registered
from ...measures.evaluator import view_of
from ...measures.guard import isolated
from ...measures.views.model import Context
from ...zoo.data.rows import Rows, Sample, sample_of
from ..messages import duration
from ..model_sets.model_set import ModelSet
from ..settings import QUICK_BUDGET, Settings
from ..store.folders import ModelInfo
from .columns import Request

TRAINING, ERRORS = "training", "counting errors"
_TIMED_ROWS = 256
# A training step, in predictions of its rows; and what it takes besides, for each module and for each parameter.
_PASSES_IN_A_STEP, _SECONDS_A_MODULE, _SECONDS_A_PARAMETER = 3.5, 4e-5, 2e-9
_COST_OF_A_PLUGIN, _SECONDS_A_VALUE = Cost(3_000, 3_000), 0.003


@dataclass(frozen=True, kw_only=True)
class Speed:
    """In seconds to predict a `row`, and to fit one if it is no network. The defaults are for a model not timed."""

    view: type[Model] = Model
    row: float = 1e-5
    fit_row: float = 1e-4
    is_large: bool = False
    modules: int = 0
    parameters: int = 0


def speed_of(model: Any, sample: Sample, context: Context, **known: Any) -> Speed:
    view = view_of(model, sample, context)
    if isinstance(model, nn.Module):
        known |= {"modules": len([*model.modules()]), "parameters": sum(map(nn.Parameter.numel, model.parameters()))}
    with suppress(NotApplicable, Undefined):
        inputs, seconds = sample.x[torch.arange(min(view.batch_size, _TIMED_ROWS)) % len(sample.x)], []
        while len(seconds) < 2 and sum(seconds) < 1:  # the first batch of a quick model is mostly warming up
            start = time.perf_counter()
            view.predict(inputs).cpu()
            seconds.append(time.perf_counter() - start)
        known |= {"row": min(seconds) / len(inputs), "is_large": view.is_large}
    return Speed(view=type(view), **known)


def seconds_to_measure(columns: list[Request], speed: Speed, rows: int) -> list[float]:
    """For each column in turn, on a model with `rows` training examples. The first to need a work pays for it."""
    seconds, paid = [], set()
    for column in columns:
        found, share = column.function, 1.0
        if count := next(iter(found.budgets), None):
            share = min(column.arguments[count], rows if count == "rows" else np.inf) / found.defaults[count]
        payer = registered().get(found.cost, found) if isinstance(found.cost, str) else found
        cost = payer.cost if isinstance(payer.cost, Cost) else Cost(0, 0) if found.built_in else _COST_OF_A_PLUGIN
        passes = (cost.large if speed.is_large else cost.small) * share + cost.for_each_row * rows
        is_due = issubclass(speed.view, found.view) and (payer.name, share) not in paid
        paid.add((payer.name, share))
        seconds.append(_SECONDS_A_VALUE + is_due * passes * speed.row)
    return seconds


class Timer:
    """For the models of one set."""

    def __init__(self, model_set: ModelSet, settings: Settings) -> None:
        self._set, self._settings = model_set, settings
        self._speeds: dict[str, Speed] = {}

    def speed(self, model: ModelInfo) -> Speed:
        kind = ""
        if group := self._set.group(model):  # timing every setting of a forest would take as long as fitting them
            factory, arguments = group.configuration.factory, group.configuration.arguments
            kind = repr((factory.identity, arguments if group.is_network else arguments.get("n_estimators")))
        if kind not in self._speeds:
            with isolated(0, "speed"):  # which also gives the threads back
                torch.set_num_threads(self._settings.threads or 1)
                self._speeds[kind] = self._timed(model)
        return self._speeds[kind]

    def _timed(self, model: ModelInfo) -> Speed:
        """An untrained network runs as fast as a trained one. Any other classifier is first fitted to a few rows."""
        # A cluster's GPUs are not this machine's.
        context = self._set.context(device="cpu" if self._settings.scheduler else self._settings.device)
        if not (group := self._set.group(model)):
            return speed_of(self._set.example, self._set.sample(model), context)
        index = np.arange(min(self._set.size(model, "train"), _TIMED_ROWS))
        rows = Rows(self._set.rows(model, "train").take(index)[0], index % group.blueprint.classes)
        if group.is_network:
            return speed_of(group.blueprint.build(), sample_of(rows), context)
        # A user's own classifier is fitted only in a worker, where a crash costs nothing else.
        if group.configuration.factory.is_sklearn:
            with suppress(ValueError):  # it may refuse so few rows
                start = time.perf_counter()
                estimator = group.blueprint.fit(rows, 0)
                return speed_of(estimator, sample_of(rows), context, fit_row=(time.perf_counter() - start) / len(rows))
        return Speed()

    def training(self, model: ModelInfo) -> float:
        """Its share of its group's."""
        group, rows, speed = self._set.group(model), self._set.size(model, "train"), self.speed(model)
        if group is None or speed.view is not Network:
            return rows * speed.fit_row
        seeds, training = len(group.configuration.seeds), group.configuration.training
        besides = _SECONDS_A_MODULE * speed.modules + _SECONDS_A_PARAMETER * speed.parameters * seeds
        epoch = _PASSES_IN_A_STEP * speed.row * rows * seeds + besides * len(training.batch_starts(rows))
        return training.epochs * epoch / len(group.members)

    def evaluation(self, model: ModelInfo, parts: list[str], columns: list[Request]) -> list[float]:
        """For its errors on each part of the data, and then for each column."""
        on_parts = [self.speed(model).row * self._set.size(model, part) for part in parts]
        return on_parts + seconds_to_measure(columns, self.speed(model), self._set.size(model, "train"))


@dataclass
class TimeEstimate:
    """The `seconds` are on the clock, by the name of a column, `TRAINING` or `ERRORS`."""

    models: int = 0
    to_train: int = 0
    values: int = 0
    bytes: int = 0
    seconds: Counter[str] = field(default_factory=Counter)


def advice(estimates: list[TimeEstimate], budget: float) -> list[str]:
    """Sentences on the time that the work will take, on what costs most, and on the options that would shorten it."""
    seconds = sum((estimate.seconds for estimate in estimates), Counter[str]())
    if not (total := seconds.total()):
        return ["There is nothing to do."]
    fixed = {name: seconds.pop(name) for name in (TRAINING, ERRORS) if name in seconds}
    large = [f"{name} takes {duration(part)}" for name, part in fixed.items() if part > total / 10]
    sentences = [f"This will take about {duration(total)}" + (f", of which {' and '.join(large)}." if large else ".")]
    if seconds.total() > total / 5:
        costliest = [f"{name} ({duration(part)})" for name, part in seconds.most_common(3)]
        sentences.append(f"The measures that cost most are {', '.join(costliest)}.")
        quick = "--quick runs one measure of each main family, " if budget > QUICK_BUDGET else ""
        fewer = f"--budget {budget / 10:g} draws a tenth of the samples"
        sentences.append(f"To shorten it, {quick}--measures picks some of them, and {fewer}.")
    return sentences
