"""Turn what the models of one set lack into jobs for the workers."""

import pickle
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from ...measures.views.extras import Extras
from ...measures.views.model import Context
from ...zoo.data.rows import Rows, sample_of
from ...zoo.support.errors import InputError, describe
from ...zoo.support.fingerprints import digest
from ...zoo.support.user_code import UserFile
from ..model_sets.model_set import ModelSet
from ..settings import Settings
from ..store.folders import UNLABELLED, ModelInfo
from ..store.records import Answer, Errors, Record, Training, Value
from ..store.store import Store
from .backends import local_jobs
from .columns import Request
from .peers import OTHERS, Peers
from .tasks import Evaluation, Probe, read_outputs, run_probe, train_group
from .time_estimates import ERRORS, TRAINING, TimeEstimate, Timer
from .workers import Job

_BYTES_A_VALUE = 450


class Step(NamedTuple):
    """A worker fills in the `planned` record. If it fails, that record is kept with the reason."""

    model: ModelInfo
    planned: Record
    name: str
    seconds: float


class Plan(NamedTuple):
    """The job is built only when its turn comes, since that writes its input files."""

    steps: list[Step]
    build: Callable[[], Job]


class Missing(NamedTuple):
    """What one model lacks: its errors on `parts` of the data, and its values in `columns`."""

    model: ModelInfo
    parts: list[str]
    columns: list[Request]


class Planner:
    def __init__(self, model_set: ModelSet, store: Store, settings: Settings, plugins: list[UserFile]) -> None:
        self.model_set, self._store, self._settings, self._plugins = model_set, store, settings, plugins
        self._timer = Timer(model_set, settings)
        # A local worker sees only its own GPU.
        self._device = settings.device if settings.scheduler else settings.device.partition(":")[0]

    def missing(self, columns: list[Request]) -> list[Missing]:
        wants_outputs, found = any(UNLABELLED in column.needs for column in columns), []
        for model in self.model_set.models:
            parts = [part for part in model.rows if part != UNLABELLED or wants_outputs]
            if any(lacks := self._store.missing(model, parts, columns)):
                found.append(Missing(model, *lacks))
        return found

    def needs_training(self, model: ModelInfo) -> bool:
        """Whether it is new, or its file is gone or damaged."""
        group = self.model_set.group(model)
        return group is not None and group.blueprint.is_stored and self._store.weights_of(model.id) is None

    def estimate(self, missing: list[Missing]) -> TimeEstimate:
        estimate, at_once = TimeEstimate(len(self.model_set.models)), min(len(missing), local_jobs(self._settings))
        for model, parts, columns in missing:
            names = [ERRORS] * len(parts) + [column.name for column in columns]
            steps = list(zip(names, self._timer.evaluation(model, parts, columns), strict=True))
            if self.needs_training(model) or (self.model_set.group(model) and self.model_set.loader(model).is_refitted):
                steps.append((TRAINING, self._timer.training(model)))
                estimate.to_train += 1
                estimate.bytes += 8 * self._timer.speed(model).parameters  # its weights before and after training
            for name, seconds in steps:
                estimate.seconds.update({name: seconds / at_once})
            estimate.values += len(columns)
            estimate.bytes += _BYTES_A_VALUE * len(columns)
        return estimate

    def training(self, models: list[ModelInfo]) -> Plan:
        """For all the models of one group."""
        group, first = self.model_set.group(models[0]), models[0]
        assert group

        def build() -> Job:
            inputs = {"train": self._rows(first, "train")}
            if pretrained := group.configuration.procedure.pretrained:
                inputs["pretrained"] = pretrained
            # The number of threads changes rounding, so a model that was trained before gets the same again.
            threads = self._store.history(first.id).training.threads
            return self._job(partial(train_group, group, self._device), inputs, steps=len(models), threads=threads)

        return Plan([Step(model, Training(), "", self._timer.training(model)) for model in models], build)

    def evaluation(self, model: ModelInfo, parts: list[str], columns: list[Request], peers: Peers | None) -> Plan:
        weights = self._store.history(model.id).weights
        errors = [(part, Errors(weights=weights, rows=model.rows[part])) for part in parts]
        values = [(column.function, column.arguments, _planned_value(column, model, weights)) for column in columns]

        def build() -> Job:
            loader, needs, others = self.model_set.loader(model), {n for column in columns for n in column.needs}, {}
            read = set(parts)
            if loader.is_refitted:
                read.add("train")
            elif self.model_set.sample_is_whole(model):  # the sample, which every job gets, is the training rows
                read.discard("train")
            inputs = loader.files | {part: self._rows(model, part) for part in read}
            inputs["sample"] = self._pickled(("sample", model.rows["train"]), partial(self.model_set.sample, model))
            if peers and UNLABELLED in needs and model.id in peers.outputs:
                inputs[UNLABELLED] = self._rows(model, UNLABELLED)
                inputs["outputs"] = self._store.path("outputs", peers.outputs[model.id])
                if needs.intersection(OTHERS):
                    inputs["peers"], others = self._other_models(model, peers)
            task = Evaluation(loader=loader, context=self._context(model), errors=errors, values=values, others=others)
            limits = {"timeout": self._settings.timeout, "untimed_steps": len(parts), "resumable": True}
            return self._job(task, inputs, steps=len(steps), has_plugins=bool(columns and self._plugins), **limits)

        records = [planned for *_, planned in (*errors, *values)]
        names, seconds = parts + [column.name for column in columns], self._timer.evaluation(model, parts, columns)
        steps = [Step(model, *step) for step in zip(records, names, seconds, strict=True)]
        return Plan(steps, build)

    def probing(self, model: ModelInfo, probe: Probe, key: str) -> Plan:
        planned = Answer(weights=self._store.history(model.id).weights, key=key, rows=model.rows["test"])

        def build() -> Job:
            loader = self.model_set.loader(model)
            inputs = loader.files | {part: self._rows(model, part) for part in ("train", "test")}
            return self._job(partial(run_probe, loader, probe, self._context(model), planned), inputs)

        return Plan([Step(model, planned, "", 1)], build)

    def _job(self, task: Any, inputs: dict[str, Path], threads: int | None = None, **details: Any) -> Job:
        # Importing a plugin may change its process, so only the jobs that measure get them.
        files = [*self.model_set.files, *(self._plugins if details.get("has_plugins") else ())]
        is_remote = self._settings.scheduler is not None
        return Job(
            files=pickle.dumps([file.with_data() if is_remote else file for file in files]),
            task=_dumps(task),
            inputs={name: path.absolute() for name, path in inputs.items()},
            search_path=() if is_remote else tuple(sys.path),
            threads=threads or self._settings.threads or 1,
            **details,
        )

    def _context(self, model: ModelInfo) -> Context:
        training, settings = self._store.history(model.id).training, self._settings
        shared = {"seed": settings.seed, "features": settings.features, "device": self._device}
        return self.model_set.context(steps=training.steps, extras=Extras(losses=training.losses or None), **shared)

    def _other_models(self, model: ModelInfo, peers: Peers) -> tuple[Path, dict[str, list[int]]]:
        """A file with the outputs of the model and its peers, and where its siblings and its peers stand in it."""
        everyone = peers.group(model, "peers")
        hashes, others = [peers.outputs[one] for one in everyone], {}
        for need in OTHERS:
            group = set(peers.group(model, need)) - {model.id}
            others[need] = [place for place, one in enumerate(everyone) if one in group]
        return self._pickled(hashes, lambda: [read_outputs(self._store.path("outputs", one)) for one in hashes]), others

    def _rows(self, model: ModelInfo, part: str) -> Path:
        def read() -> Any:
            rows = self.model_set.rows(model, part)
            rows = rows.in_memory_if_small() if isinstance(rows, Rows) else rows
            # The unlabelled rows may come from a source that has their labels, which must not travel.
            return sample_of(rows).x if part == UNLABELLED else rows

        return self._pickled((part == UNLABELLED, model.rows[part]), read)

    def _pickled(self, identity: object, make: Callable[[], Any]) -> Path:
        """An input file, which is written once however many jobs need it."""
        path = self._store.scratch / digest(self.model_set.name, identity)
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(_dumps(make()))
        return path


def _planned_value(column: Request, model: ModelInfo, weights: str) -> Value:
    spelt_out = {name: getattr(column, name) for name in ("measure", "options", "seed", "budget")}
    return Value(weights=weights, key=column.key, given=column.given.get(model.id, ""), **spelt_out)


def _dumps(content: Any) -> bytes:
    try:
        return cloudpickle.dumps(content)
    except Exception as error:
        raise InputError(f"the data or a measure cannot be sent to a worker: {describe(error)}") from error
