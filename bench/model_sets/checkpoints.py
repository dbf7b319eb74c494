"""`bench measure`: a user's own checkpoints as a collection of models."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib
from torch import nn

from ...measures import Network, NotApplicable
from ...measures.guard import isolated
from ...measures.result import Undefined
from ...measures.views.input_checks import check_inputs
from ...measures.views.model import Context
from ...zoo.blueprint import Blueprint
from ...zoo.data.data_spec import DataSpec
from ...zoo.data.rows import Rows, Sample
from ...zoo.data.tabular import TABLE_SUFFIXES
from ...zoo.networks.factories import Factory
from ...zoo.seeding import seeded_globals
from ...zoo.spec import check_name
from ...zoo.storage.state_dicts import digest_of, load_weights
from ...zoo.support.cells import level_text
from ...zoo.support.errors import InputError
from ...zoo.support.fingerprints import digest
from ..cache.entries import Entry
from ..cache.keys import columns_for
from ..cache.ledger import Ledger
from ..cache.store import Fact
from ..engine.pace import Pace, pace_of, with_threads
from ..engine.parcels import Outbox
from ..engine.progress import say
from ..engine.runner import Outcome, open_runner
from ..engine.tasks import Loader
from ..settings import Settings
from .checkpoint_data import CheckpointData
from .checkpoint_files import Checkpoint, find_checkpoints, read_hyperparameters
from .collection import Collection
from .saved_models import FromConfig, FromFactory, SavedModel, WeightFiles
from .text_folders import config_of, output_names, shared_tokenizer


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
) -> Outcome:
    """Measure saved networks. With test data, their gaps are computed too.

    Args:
        checkpoints: files, or folders to search.
        model: `FILE.py:function`, which returns the untrained module. It is passed those columns of `hparams`
            that it has parameters for. None will do for folders of Hugging Face text classifiers.
        data: an npz file, a table, an image folder, a built-in data set or `FILE.py:function`.
        settings: the measures, and where and how to run.
        init: the weights before training: one file for all, or a folder with a file of the same name for each.
        hparams: a CSV file with a column of checkpoint names and a column for each hyperparameter.
        key: where the weights are in a checkpoint, if several entries fit.
        name: the folder under `settings.out` that gets the result files.
    """
    settings = settings or Settings()
    columns, plugins = columns_for(settings)
    collection = open_checkpoints(checkpoints, model, data, settings, init=init, hparams=hparams, key=key, name=name)
    with open_runner(collection.settings) as runner:
        return runner.run([collection], columns, plugins)


def open_checkpoints(
    checkpoints: Sequence[Path | str],
    model: str | None,
    data: DataSpec | str,
    settings: Settings,
    *,
    init: Path | str | None = None,
    hparams: Path | str | None = None,
    key: str | None = None,
    name: str = "checkpoints",
) -> "Checkpoints":
    """Find the files, and check them against the model and the data."""
    given = [Path(one) for one in ([checkpoints] if isinstance(checkpoints, str | Path) else checkpoints)]
    initial = Path(init) if init else None
    store = Path(settings.out) / "store"
    found = find_checkpoints(given, avoid=[store, initial] if initial else [store])
    table = read_hyperparameters(Path(hparams), {label: one.path for label, one in found.items()}) if hparams else {}
    spec = data if isinstance(data, DataSpec) else DataSpec(name=str(data))
    names = None if model else output_names(config_of(checkpoint) for checkpoint in found.values())
    if not spec.tokenizer and (not model or spec.text):
        spec = _with_saved_tokenizer(spec, list(found.values()))
    factory = Factory.parse(model) if model else None
    rows = CheckpointData(spec, settings, names)
    if not model and rows.sample.names.dtype.kind != "i":
        raise InputError(
            "the labels are words, but the models do not name their outputs. Write the labels as the outputs' numbers, "
            "or give `id2label` in config.json"
        )
    collection = Checkpoints(check_name(name), given, factory, rows, key)
    for label, checkpoint in found.items():
        collection.add(label, checkpoint, _initial_weights(initial, label), table.get(label, {}))
    collection.close(settings)
    return collection


def _with_saved_tokenizer(spec: DataSpec, checkpoints: list[Checkpoint]) -> DataSpec:
    if Path(spec.name).suffix.lower() not in TABLE_SUFFIXES:
        raise InputError("text models need `--data` to be a CSV or TSV file of sentences and labels")
    if not (tokenizer := shared_tokenizer(checkpoints)):
        raise InputError(f"no tokenizer was saved with {checkpoints[0].path}: name one with `--tokenizer`")
    return spec.model_copy(update={"tokenizer": tokenizer})


def _initial_weights(init: Path | None, label: str) -> Checkpoint | None:
    if init is None:
        return None
    path = init / label if (init / label).exists() else init
    found = list(find_checkpoints([path]).values())
    if len(found) > 1 or (path.is_dir() and found[0].path != path.absolute()):
        raise InputError(f"no such file: {init / label}")
    return found[0]


class Checkpoints(Collection):
    """A checkpoint is identified by the weights in it, so that its name and whatever else it holds do not matter.

    Attributes:
        settings: those that it was closed with, and the number of threads that suits it.
    """

    def __init__(
        self, name: str, given: list[Path], factory: Factory | None, data: CheckpointData, key: str | None
    ) -> None:
        self._name, self._factory, self._data, self._key = name, factory, data, key
        self.origin, self.files, self.entries = given, (*(factory.files if factory else ()), *data.files), []
        self._saved: dict[str, SavedModel] = {}
        self._makings: dict[str, Fact] = {}
        self._templates: dict[str, tuple[Blueprint, nn.Module]] = {}
        self._digests: dict[tuple[Checkpoint, int], tuple[WeightFiles, str]] = {}
        self._example: nn.Module | None = None

    def add(self, label: str, checkpoint: Checkpoint, init: Checkpoint | None, row: dict[str, Any]) -> None:
        """A file that does not fit is recorded as failed. One with the weights of an earlier file is passed over."""
        settings = {"seed" if column.casefold() == "seed" else column: value for column, value in row.items()}
        try:
            maker, module, code = self._maker(checkpoint, settings)
            final, weights = self._identify(checkpoint, maker, module)
            initial, initial_weights = self._identify(init, maker, module) if init else (None, None)
        except InputError as fault:
            model = digest(label, str(fault))
            self._makings[model] = {"status": "error", "reason": str(fault)}
        else:
            model = digest(weights, initial_weights, code, self._data.identity)
            if model in self._saved:
                first = next(entry.label for entry in self.entries if entry.id == model)
                return say(f"{label} has the same weights as {first}, so they are one model")
            self._saved[model] = SavedModel(maker, final, initial, self._data.packing)
            self._makings[model] = {"status": "ok", "reason": "", "weights": weights}
        seed = settings.pop("seed", None)
        hparams = {axis: level_text(value) for axis, value in settings.items()}
        seed = seed if isinstance(seed, int) else None
        return self.entries.append(Entry(id=model, label=label, seed=seed, hparams=hparams, kind="networks", rows={}))

    def _maker(
        self, checkpoint: Checkpoint, settings: dict[str, Any]
    ) -> tuple[FromFactory | FromConfig, nn.Module | None, Any]:
        """What makes a checkpoint's module, an untrained one if that is a user's function, and what identifies it."""
        if not (factory := self._factory):
            config = json.dumps(config_of(checkpoint), sort_keys=True)
            return FromConfig(config), None, config
        arguments = {taken: value for column, value in settings.items() if (taken := factory.parameter_for(column))}
        blueprint, module = self._template(factory, arguments)
        code = factory.identity, sorted(blueprint.reads.values()), sorted(arguments.items())
        return FromFactory(blueprint, self._key), module, code

    def _template(self, factory: Factory, arguments: dict[str, Any]) -> tuple[Blueprint, nn.Module]:
        """One untrained module for each set of arguments, which tells which entry of a checkpoint fits."""
        if (key := repr(sorted(arguments.items()))) not in self._templates:
            names, shape = self._data.sample.names, tuple(self._data.sample.x.shape[1:])
            classes = int(names[-1]) + 1 if names[0] == 0 else len(names)
            with seeded_globals("checkpoint"):
                module, reads = factory.build_and_note_reads(arguments, shape, classes)
            if not isinstance(module, nn.Module):
                raise InputError(f"{factory.name} returned a {type(module).__name__}, not a torch module")
            blueprint = Blueprint(
                factory=factory,
                arguments=arguments,
                input_shape=shape,
                classes=classes,
                is_network=True,
                reads=reads,
            )
            self._templates[key] = blueprint, module
        return self._templates[key]

    def _identify(
        self, checkpoint: Checkpoint, maker: FromFactory | FromConfig, module: nn.Module | None
    ) -> tuple[WeightFiles, str]:
        if (key := (checkpoint, id(module))) not in self._digests:
            files, paths = WeightFiles.of(checkpoint), list(checkpoint.weights)
            if module is None:
                module = maker.load(paths, files.name)
                state = module.state_dict()
            else:
                state = maker.read(paths, files.name, module)
            if self._example is None:
                load_weights(module, state, files.name)
                self._example = module
            self._digests[key] = files, digest_of(state)
        return self._digests[key]

    def close(self, settings: Settings) -> None:
        """Check the data against the first model. If no file fits, the call is wrong."""
        if not self._saved or self._example is None:
            raise InputError(next(iter(self._makings.values()))["reason"])
        data = self._data
        data.check_unlabelled_rows()
        with isolated(0, "check"), suppress(NotApplicable, Undefined):
            network = Network(
                self._example, data.sample, Context(features=settings.features, device="cpu", packing=data.packing)
            )
            check_inputs(network, data.sample.x, bytes_are_meant=data.spec.normalize == "bytes")
            data.check_test_rows(network)
        self._templates = {}
        # A lone large model should get every core. This follows the models and not `jobs`, so values do not either.
        shared_out = 1 if settings.scheduler else max(1, joblib.cpu_count() // len(self.entries))
        self.settings = replace(settings, threads=settings.threads or shared_out)
        self.entries = [replace(entry, rows=data.identities, sample=data.sample_identity) for entry in self.entries]
        self.manifest = {
            "zoo": self._name,
            "kind": "checkpoints",
            "version": 1,
            "description": "",
            "axes": list(self.entries[0].hparams),
            "test_size": data.test_size,
            "overlap": data.overlap,
        }

    def register(self, ledger: Ledger) -> int:
        new = [entry.id for entry in self.entries if not ledger.record(entry.id).makings]
        for model in new:
            ledger.record(model).add("model", self._makings[model])
        return len(new)

    def pace(self, entry: Entry) -> Pace:
        return self._pace_of_first

    @cached_property
    def _pace_of_first(self) -> Pace:
        context = Context(device=self.settings.timed_device, packing=self._data.packing)
        module, self._example = self._example, None
        with with_threads(self.settings.threads or 1):
            return pace_of(module, self._data.sample, context)

    def size(self, entry: Entry, part: str) -> int:
        rows = self._data.parts[part]
        return len(rows) if isinstance(rows, Rows) else self._data.sample.size

    def loader(self, entry: Entry, ledger: Ledger, outbox: Outbox) -> tuple[Loader, dict[str, Path]]:
        return self._saved[entry.id], self._saved[entry.id].parcels

    def sample(self, entry: Entry) -> Sample:
        return self._data.sample

    def sample_is_whole(self, entry: Entry) -> bool:
        return self._data.sample_is_whole

    def rows(self, entry: Entry, part: str) -> Any:
        rows = self._data.parts[part]
        return rows.in_memory_if_small() if isinstance(rows, Rows) else rows
