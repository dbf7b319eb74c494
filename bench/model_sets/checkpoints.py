"""A user's own checkpoints as a set of models."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from ...measures import Network, NotApplicable, Undefined
from ...measures.guard import isolated
from ...measures.views.fit_check import FitCheck
from ...measures.views.input_checks import check_inputs
from ...measures.views.model import Context
from ...zoo.blueprint import Blueprint
from ...zoo.checkpoints.files import Checkpoint, find_checkpoints, initial_weights, read_hyperparameters
from ...zoo.checkpoints.saved_weights import SavedModel, SavedWeights
from ...zoo.checkpoints.text_folders import adapter_of, class_names_in, config_of, saved_tokenizer
from ...zoo.data.data_spec import DataSpec
from ...zoo.data.rows import Sample
from ...zoo.data.tabular import TABLE_SUFFIXES
from ...zoo.networks.factories import Factory
from ...zoo.seeding import seeded_globals
from ...zoo.spec import check_name
from ...zoo.storage.state_dicts import digest_of
from ...zoo.support.cells import level_text
from ...zoo.support.errors import InputError
from ...zoo.support.fingerprints import digest
from ...zoo.support.reads import file_version
from ..messages import say
from ..settings import Settings
from ..store.folders import ModelInfo
from ..store.records import Training
from ..store.store import Store
from .checkpoint_data import CheckpointData
from .model_set import Loader, ModelSet


class Checkpoints(ModelSet):
    """A checkpoint is identified by the weights in it, so that its name and whatever else it holds do not matter.

    Opening the set finds the files, and checks them against the model and the data. `measure_checkpoints` explains
    the arguments.
    """

    def __init__(
        self,
        checkpoints: Sequence[Path | str],
        model: str | None,
        data: DataSpec | str,
        store: Store,
        settings: Settings,
        *,
        init: Path | str | None = None,
        hparams: Path | str | None = None,
        key: str | None = None,
        name: str = "checkpoints",
        classes: Sequence[str | int] | None = None,
        allow_underfit: bool = False,
    ) -> None:
        self._store, self._key, self._features = store, key, settings.features
        self.origin = [Path(one) for one in ([checkpoints] if isinstance(checkpoints, str | Path) else checkpoints)]
        found = find_checkpoints(
            self.origin, avoid=[store.root, Path(init)] if init else [store.root], on_hub=not model
        )
        table = read_hyperparameters(Path(hparams), {n: one.path for n, one in found.items()}) if hparams else {}
        self._factory = Factory.parse(model) if model else None
        self.data = _open_data(data, list(found.values()), model, classes, settings)
        self.files = (*(self._factory.files if self._factory else ()), *self.data.files)
        self._templates: dict[str, tuple[Blueprint, nn.Module]] = {}
        self._fit = FitCheck(is_waived=allow_underfit)
        self._trainings: dict[str, Training] = {}
        self._saved_models: dict[str, SavedModel] = {}
        models: dict[str, ModelInfo] = {}
        for label, checkpoint in found.items():
            one = self._open(label, checkpoint, initial_weights(init, label, on_hub=not model), table.get(label, {}))
            if (first := models.setdefault(one.id, one)) is not one:
                say(f"{label} has the same weights as {first.label}, so they are one model")
        if self.example is None:  # if no file fits, the call is wrong
            raise InputError(next(iter(self._trainings.values())).reason)
        self._fit.conclude()
        self._templates.clear()
        self.models = [replace(one, rows=self.data.identities, sample=self.data.sample_id) for one in models.values()]
        self.manifest = {"zoo": check_name(name), "kind": "checkpoints", "version": 1, "description": ""}
        self.manifest |= {"axes": [*self.models[0].hparams], "test_size": self.data.test_size}
        self.manifest |= {"overlap": self.data.overlap}

    def _open(self, label: str, checkpoint: Checkpoint, init: Checkpoint | None, row: dict[str, Any]) -> ModelInfo:
        """A file that does not fit is recorded as failed."""
        settings = {"seed" if column.casefold() == "seed" else column: value for column, value in row.items()}
        try:
            blueprint, untrained, code = self._template(checkpoint, settings)
            final = self._saved(checkpoint, blueprint, architecture_of=checkpoint)
            # An adapter does not describe a whole network, so its initial weights must describe themselves.
            initial = init and self._saved(init, blueprint, init if adapter_of(checkpoint) else checkpoint)
            initial_digest = initial and digest_of(initial.load(list(initial.versions), untrained)[1])
            module, state = final.load(list(checkpoint.weights), untrained)
        except InputError as fault:
            model = digest(label, str(fault))
            self._trainings[model] = Training(reason=str(fault))
        else:
            self._check(module)
            model = digest(weights := digest_of(state), initial_digest, code, self.data.identity)
            self._trainings[model] = Training(status="ok", weights=weights)
            self._saved_models.setdefault(model, SavedModel(final, initial, self.data.packing))
        seed = settings.pop("seed", None)
        hparams = {axis: level_text(value) for axis, value in settings.items()}
        seed = seed if isinstance(seed, int) else None
        return ModelInfo(id=model, label=label, seed=seed, hparams=hparams, kind="networks", rows={})

    def _template(self, checkpoint: Checkpoint, settings: dict[str, Any]) -> tuple[Any, nn.Module | None, Any]:
        """The blueprint of the user's function and an untrained module, if there is one; and what identifies it."""
        if not (factory := self._factory):
            return None, None, adapter_of(checkpoint) or json.dumps(config_of(checkpoint), sort_keys=True)
        arguments = {taken: value for column, value in settings.items() if (taken := factory.parameter_for(column))}
        if (key := repr(sorted(arguments.items()))) not in self._templates:
            shape, classes = tuple(self.data.sample.x.shape[1:]), self.data.classes
            with seeded_globals("checkpoint"):
                module, reads = factory.build_and_note_reads(arguments, shape, classes)
            if not isinstance(module, nn.Module):
                raise InputError(f"{factory.name} returned a {type(module).__name__}, not a torch module")
            sizes = {"input_shape": shape, "classes": classes, "is_network": True}
            self._templates[key] = Blueprint(factory=factory, arguments=arguments, reads=reads, **sizes), module
        blueprint, module = self._templates[key]
        return blueprint, module, (factory.identity, sorted(blueprint.reads.values()), sorted(arguments.items()))

    def _saved(self, checkpoint: Checkpoint, blueprint: Blueprint | None, architecture_of: Checkpoint) -> SavedWeights:
        versions = {path: file_version(path) for path in checkpoint.weights if path.is_file()}
        adapter = adapter_of(checkpoint)
        config = None if blueprint or adapter else json.dumps(config_of(architecture_of))
        return SavedWeights(str(checkpoint.path), versions, blueprint, config, adapter, self._key)

    def _check(self, module: nn.Module) -> None:
        """The data is checked against the first model, and the models against the data until one fits it."""
        data, context = self.data, self.context(features=self._features, device="cpu")
        is_first, self.example = self.example is None, module if self.example is None else self.example
        with isolated(0, "check"), suppress(NotApplicable, Undefined):
            network = Network(module, data.sample, context)
            if is_first:
                check_inputs(network, data.sample.x, bytes_are_meant=data.spec.normalize == "bytes")
                data.check_test_rows(network)
                say(data.class_order(network))
            self._fit.look_at(network)

    def context(self, **settings: Any) -> Context:
        return Context(class_names=self.data.class_names, packing=self.data.packing, **settings)

    def register(self, model: ModelInfo) -> bool:
        if is_new := not self._store.history(model.id).trainings:
            self._store.put(model.id, self._trainings[model.id])
        return is_new

    def loader(self, model: ModelInfo) -> Loader:
        return Loader(self._saved_models[model.id].load, self._saved_models[model.id].files)

    def rows(self, model: ModelInfo, part: str) -> Any:
        return self.data.parts[part]

    def sample(self, model: ModelInfo) -> Sample:
        return self.data.sample

    def sample_is_whole(self, model: ModelInfo) -> bool:
        return self.data.sample_is_whole


def _open_data(
    data: DataSpec | str, found: list[Checkpoint], model: str | None, classes: Any, settings: Settings
) -> CheckpointData:
    spec = data if isinstance(data, DataSpec) else DataSpec(name=str(data))
    orders = [] if model else class_names_in(found)
    is_table = Path(spec.name).suffix.lower() in TABLE_SUFFIXES
    are_text_models = not model or spec.text
    if are_text_models and not is_table and not spec.tokenizer:
        raise InputError("text models need `--data` to be a table of sentences and labels")
    if not spec.tokenizer and (are_text_models or (is_table and any(one.is_adapter for one in found))):
        spec = spec.model_copy(update={"tokenizer": saved_tokenizer(found)})
    if are_text_models and not spec.tokenizer:
        raise InputError(f"no tokenizer was saved with {found[0].path}: name one with `--tokenizer`")
    rows = CheckpointData(spec, settings, [[str(name) for name in classes]] if classes else orders)
    if not model and rows.sample.names.dtype.kind != "i":
        raise InputError(
            "the labels are words, but the models do not name their outputs. Give their order with `--classes`"
        )
    return rows
