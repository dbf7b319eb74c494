"""What workers do. A task takes the number of its first step and its input files, and yields a record a step."""

import json
import pickle
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from ...measures.errors_on_rows import count_errors
from ...measures.evaluator import Evaluator
from ...measures.guard import isolated, spoils_process
from ...measures.outputs_on_rows import outputs_on
from ...measures.registry import Measure
from ...measures.result import NotApplicable, NotFinite, Undefined
from ...measures.views.extras import Extras, Outputs
from ...measures.views.model import Context, Model
from ...reports.result_files import mistakes_text
from ...zoo.blueprint import Trained
from ...zoo.data.rows import Rows
from ...zoo.models import SeedGroup
from ...zoo.support.errors import InputError, describe
from ...zoo.support.reads import named_from, watching_reads
from ...zoo.support.reasons import Cause
from ..model_sets.model_set import Loader
from ..store.folders import UNLABELLED
from ..store.records import Answer, Errors, Record, Training, Value
from ..store.store import content_hash
from .workers import SpoiledProcess

Inputs = Mapping[str, Path]
Probe = Callable[[Trained, Rows, Rows, Context], Any]
"""A study's own function of a model. Unlike a measure, it gets the test rows after the training rows."""

# A plugin may keep what it read for one model and use it for the next, so its reads add up over the process's life.
_read_by_plugin: dict[Path, dict[Path, str]] = {}


@cache
def versions() -> dict[str, str]:
    packages = ("gapbench", "torch", "scikit-learn", "numpy", "scipy")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in packages}


def _provenance(device: str | None) -> dict[str, Any]:
    name = "cpu" if device in (None, "cpu") else torch.cuda.get_device_name(device)
    return {"device": name, "threads": torch.get_num_threads(), "versions": versions()}


def _unpickled(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)


def _loaded(loader: Loader, inputs: Inputs) -> Trained:
    return loader.load(_unpickled(inputs["train"]) if loader.is_refitted else inputs)


def train_group(group: SeedGroup, device: str, first_step: int, inputs: Inputs) -> Iterator[Training]:
    """A step a model. The same seeds give the same models, so those before `first_step` are trained and dropped."""
    procedure = replace(group.configuration.procedure, pretrained=inputs.get("pretrained"))
    group = replace(group, configuration=replace(group.configuration, procedure=procedure))
    for step, made in enumerate(group.make(_unpickled(inputs["train"]), device)):
        if step >= first_step:
            yield Training(status="ok", weights=content_hash(made.content), **vars(made), **_provenance(device))


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Load a model once, count its errors on some parts of the data, and then compute some values.

    Held-out rows are read for their own step and let go, so no measure's view has a way to them.

    Attributes:
        errors, values: the records to fill in. The part `train` has no input file if the sample holds all its rows.
        others: for `siblings` and `peers`, their places in the input `peers`.
    """

    loader: Loader
    context: Context
    errors: list[tuple[str, Errors]]
    values: list[tuple[Measure, dict[str, Any], Value]]
    others: dict[str, list[int]]

    def __call__(self, first_step: int, inputs: Inputs) -> Iterator[Record]:
        """The model is loaded before the first step, so that a model that cannot load fails them all."""
        start = time.perf_counter()
        with isolated(0, "load"):
            trained = _loaded(self.loader, inputs)
        fit_seconds = time.perf_counter() - start if self.loader.is_refitted else None
        plugins = [found for found, _, _ in self.values if not found.built_in]
        context = replace(self.context, init=trained.init, extras=self._extras(inputs))
        evaluator = Evaluator(trained.model, _unpickled(inputs["sample"]), context, distrusted=plugins)
        return self._steps(evaluator, first_step, inputs, fit_seconds)

    def _extras(self, inputs: Inputs) -> Extras:
        if "outputs" not in inputs:
            return self.context.extras
        everyone = cache(lambda: _unpickled(inputs["peers"]))

        def chosen(places: list[int]) -> list[Outputs]:
            return [everyone()[place] for place in places]

        others = {need: partial(chosen, places) for need, places in self.others.items() if places}
        unlabelled, outputs = partial(_unpickled, inputs[UNLABELLED]), partial(read_outputs, inputs["outputs"])
        return replace(self.context.extras, inputs=unlabelled, outputs=outputs, **others)

    def _steps(self, evaluator: Evaluator, first: int, inputs: Inputs, fit_seconds: float | None) -> Iterator[Record]:
        provenance = _provenance(self.context.device)
        for part, planned in self.errors[first:]:
            record = _on_part(evaluator.view, part, inputs.get(part), planned)
            yield replace(record, fit_seconds=fit_seconds, **provenance)
            if record.status != "ok":
                return
        for found, arguments, planned in self.values[max(0, first - len(self.errors)) :]:
            with watching_reads() as reads:
                result = evaluator.run(found, arguments)
            if not found.built_in:
                _read_by_plugin[found.file] = reads | _read_by_plugin.get(found.file, {})
                planned = replace(planned, reads=named_from(found.file.parent, _read_by_plugin[found.file]))
            yield replace(planned, **result.row(), **provenance)
            if result.reason and result.reason.cause is Cause.SPOILED_PROCESS:
                raise SpoiledProcess


def _on_part(view: Model, part: str, rows: Path | None, planned: Errors) -> Errors:
    """The model's errors on the rows, or its outputs if they are unlabelled."""
    try:
        with isolated(0, "errors"):
            if rows and part == UNLABELLED:
                content = _outputs_bytes(outputs_on(view, _unpickled(rows)))
                return replace(planned, status="ok", outputs=content_hash(content), content=content)
            wrong, loss = count_errors(view, rows and _unpickled(rows))
    except (Undefined, NotApplicable, InputError) as reason:
        return replace(planned, status="diverged" if isinstance(reason, NotFinite) else "error", reason=str(reason))
    except Exception as error:
        if spoils_process(error):
            raise
        return replace(planned, reason=f"on the {part} rows: {describe(error)}")
    error, mistakes = int(wrong.sum()) / len(wrong), mistakes_text(wrong) if part == "validation" else None
    return replace(planned, status="ok", error=error, loss=loss, size=len(wrong), mistakes=mistakes)


def _outputs_bytes(outputs: Outputs) -> bytes:
    """The predictions are stored only if they are not the likeliest classes."""
    arrays = outputs._asdict() | {"labels": np.frombuffer(json.dumps(outputs.labels).encode(), np.uint8)}
    if np.array_equal(outputs.predictions, outputs.probabilities.argmax(1)):
        del arrays["predictions"]
    return safetensors.numpy.save(arrays)


def read_outputs(path: Path) -> Outputs:
    arrays = safetensors.numpy.load(path.read_bytes())
    predictions = arrays["predictions"] if "predictions" in arrays else arrays["probabilities"].argmax(1)
    return Outputs(json.loads(arrays["labels"].tobytes()), arrays["probabilities"], arrays["margins"], predictions)


def run_probe(
    loader: Loader, probe: Probe, context: Context, planned: Answer, _: int, inputs: Inputs
) -> Iterator[Answer]:
    with isolated(context.seed, "probe"):
        answer = probe(_loaded(loader, inputs), _unpickled(inputs["train"]), _unpickled(inputs["test"]), context)
    yield replace(planned, status="ok", answer=answer, **_provenance(context.device))
