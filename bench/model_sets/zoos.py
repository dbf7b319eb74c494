"""`bench run`: zoos as collections of models to train and measure."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from torch import nn

from ...measures.views.network import check_feature_layer
from ...zoo.blueprint import Blueprint, Trained
from ...zoo.data.rows import Rows, Sample, sample_of, sample_size
from ...zoo.models import Member, SeedGroup
from ...zoo.spec import ZooSpec, read_zoo
from ...zoo.support.errors import InputError
from ...zoo.support.suites import SUITES
from ...zoo.zoo import Zoo
from ..cache import format_1
from ..cache.cards import write_card
from ..cache.entries import Entry
from ..cache.keys import columns_for
from ..cache.ledger import Ledger
from ..cache.records import Record
from ..cache.store import Store, content_hash
from ..engine.pace import Pace, pace_of_group, training_seconds, with_threads
from ..engine.parcels import Outbox, Parcels, unpack
from ..engine.progress import say
from ..engine.runner import OnResults, Outcome, open_runner
from ..engine.tasks import Loader, train_group
from ..settings import Settings
from .collection import Collection, TrainingTask

Zoos = str | Path | ZooSpec | Sequence[str | Path | ZooSpec]


def run(
    zoos: Zoos = "default",
    settings: Settings | None = None,
    on_results: OnResults | None = None,
) -> Outcome:
    """Train what is missing, measure what is missing, and write each zoo's result files.

    Args:
        zoos: built-in zoos, suites or TOML files.
        settings: the measures, and where and how to run.
        on_results: called as each zoo finishes, with its results and the names of the measures asked for.
    """
    settings = settings or Settings()
    specs = specs_for(zoos)
    columns, plugins = columns_for(settings)
    collections: list[Collection] = [ZooCollection(Zoo(spec), settings) for spec in specs]
    with open_runner(settings) as runner:
        return runner.run(collections, columns, plugins, on_results)


def specs_for(zoos: Zoos) -> list[ZooSpec]:
    wanted = [zoos] if isinstance(zoos, str | Path | ZooSpec) else zoos
    expanded = [one for zoo in wanted for one in (SUITES.get(zoo, [zoo]) if isinstance(zoo, str) else [zoo])]
    specs: dict[str, ZooSpec] = {}
    for spec in (zoo if isinstance(zoo, ZooSpec) else read_zoo(zoo) for zoo in expanded):
        first = specs.setdefault(spec.name.casefold(), spec)
        if (first.source, first.folder.resolve()) != (spec.source, spec.folder.resolve()):
            raise InputError(f"two different zoos are named '{spec.name}': give one another `name`")
    return list(specs.values())


class ZooCollection(Collection):
    def __init__(self, zoo: Zoo, settings: Settings) -> None:
        spec = zoo.spec
        self.zoo, self.files, self._settings = zoo, zoo.files, settings
        self._store = Store(settings.out)
        self._may_hold_format_1 = self._store.may_hold_format_1 and format_1.recipes_are_unchanged()
        self.members = {self._id_of(group, member): (group, member) for group in zoo.groups for member in group.members}
        self._paces: dict[str, Pace] = {}
        axes = list(spec.axes)
        if any(configuration.keep_epochs for configuration in spec.configurations):
            axes.append("epoch")
        self.entries = [self._entry(model, axes) for model in self.members]
        self.origin = [spec.file] if spec.file else []
        self.manifest = {
            "zoo": spec.name,
            "kind": "zoo",
            "version": spec.version,
            "description": spec.description,
            "axes": axes,
            "test_size": min(len(split.test) for split in zoo.splits.values()),
            "sizes": {
                part: min(len(split.parts[part]) for split in zoo.splits.values()) for part in zoo.pools.held_out
            },
            "overlap": 0,
            **{part.replace("test", "overlap", 1): count for part, count in zoo.overlaps.items()},
            "spec": spec.source,
        }

    def _id_of(self, group: SeedGroup, member: Member) -> str:
        """A model that a store of format 1 holds keeps the id that it has there."""
        if not self._may_hold_format_1:
            return member.id
        record = Record(self._store, member.id)
        if record.stands_for or record.makings:
            return record.stands_for or member.id
        old = Record(self._store, format_1.old_id(group, member, self._data_of_format_1))
        # Rows that are set aside come out of a training set that has no `train_size`.
        has_same_rows = group.configuration.split.train_size or len(self.zoo.pools.train.order) == len(
            self.zoo.data.train
        )
        is_usable = (
            old.weights
            and has_same_rows
            and group.configuration.procedure.is_built_in
            and not format_1.was_stored_wrongly(group, self.zoo.split_of(group).train)
        )
        return old.id if is_usable else member.id

    @cached_property
    def _data_of_format_1(self) -> str:
        return format_1.data_identity(self.zoo)

    def _entry(self, model: str, axes: list[str]) -> Entry:
        group, member = self.members[model]
        settings = dict(group.configuration.written)
        if member.epoch is not None:
            settings["epoch"] = member.epoch
        return Entry(
            id=model,
            label=model,
            seed=member.seed,
            hparams={axis: str(settings.get(axis, "")) for axis in axes},
            kind="networks" if group.is_network else "sklearn",
            rows={part: rows.identity for part, rows in self.zoo.split_of(group).parts.items()},
        )

    def _group(self, entry: Entry) -> SeedGroup:
        return self.members[entry.id][0]

    def task_of(self, entry: Entry) -> Hashable:
        split = self._group(entry).configuration.split
        return split.classes, split.teacher_width

    def _groups(self, entries: list[Entry]) -> list[SeedGroup]:
        return list({id(group): group for group in map(self._group, entries)}.values())

    def register(self, ledger: Ledger) -> int:
        new = 0
        for entry in self.entries:
            (group, member), record = self.members[entry.id], ledger.record(entry.id)
            if entry.id != member.id and not ledger.record(member.id).stands_for:
                format_1.carry_errors_over(record, entry)
                self.describe_model(entry, ledger)
                ledger.record(member.id).add("alias", {"model": entry.id})
            elif not group.blueprint.is_stored and not record.weights:
                self.describe_model(entry, ledger)
                record.add("model", {"status": "ok", "reason": "", "weights": content_hash(entry.id.encode())})
                new += 1
        return new

    def check(self, entries: list[Entry]) -> None:
        for note in self.zoo.notes:
            say(note)
        models = self.zoo.check(self._groups(entries))
        for module in (model for model in models if isinstance(model, nn.Module)):
            check_feature_layer(module, self._settings.features)

    def needs_training(self, entry: Entry, ledger: Ledger) -> bool:
        is_stored = self._group(entry).blueprint.is_stored
        return is_stored and ledger.store.model(entry.id, ledger.record(entry.id).weights) is None

    def needs_fitting(self, entry: Entry, ledger: Ledger) -> bool:
        return not self._group(entry).blueprint.is_stored or self.needs_training(entry, ledger)

    def training_seconds(self, entry: Entry) -> float:
        group = self._group(entry)
        return training_seconds(group, self.size(entry, "train"), self.pace(entry)) / len(group.members)

    def pace(self, entry: Entry) -> Pace:
        group = self._group(entry)
        factory, arguments = group.configuration.factory, group.configuration.arguments
        # Timing every setting of a forest would take as long as fitting them.
        kind = repr((factory.identity, arguments if group.is_network else arguments.get("n_estimators")))
        if kind not in self._paces:
            with with_threads(self._settings.threads or 1):
                self._paces[kind] = pace_of_group(group, self.zoo.split_of(group).train, self._settings.timed_device)
        return self._paces[kind]

    def size(self, entry: Entry, part: str) -> int:
        return len(self.zoo.split_of(self._group(entry)).parts[part])

    def trainings(self, entries: list[Entry], device: str, outbox: Outbox) -> Iterator[TrainingTask]:
        by_member = {self.members[entry.id][1].id: entry for entry in self.entries}
        for group in self._groups(entries):
            made = [by_member[member.id] for member in group.members]
            parcels = {"train": outbox.pack(group.rows, partial(self.rows, made[0], "train"))}
            if pretrained := group.configuration.procedure.pretrained:
                parcels["pretrained"] = pretrained
            yield TrainingTask(made, partial(train_group, group, device), parcels)

    def describe_model(self, entry: Entry, ledger: Ledger) -> None:
        write_card(ledger.store, entry.id, self.zoo, *self.members[entry.id])

    def loader(self, entry: Entry, ledger: Ledger, outbox: Outbox) -> tuple[Loader, dict[str, Path]]:
        group, member = self.members[entry.id]
        if group.blueprint.is_stored:
            return partial(_load, group.blueprint, member.seed), {"model": ledger.store.model_path(entry.id)}
        rows = outbox.pack(group.rows, partial(self.rows, entry, "train"))
        return partial(_fit_again, group.blueprint, member.seed), {"rows to fit": rows}

    def sample(self, entry: Entry) -> Sample:
        return sample_of(
            self.zoo.split_of(self._group(entry)).train, seed=self._settings.seed, budget=self._settings.budget
        )

    def sample_is_whole(self, entry: Entry) -> bool:
        train = self.zoo.split_of(self._group(entry)).train
        return sample_size(train, self._settings.budget) == len(train)

    def rows(self, entry: Entry, part: str) -> Rows:
        return self.zoo.split_of(self._group(entry)).parts[part].in_memory_if_small()


def _load(blueprint: Blueprint, seed: int, parcels: Parcels) -> Trained:
    return blueprint.load(parcels["model"].read_bytes(), seed)


def _fit_again(blueprint: Blueprint, seed: int, parcels: Parcels) -> Trained:
    return Trained(blueprint.fit(unpack(parcels["rows to fit"]), seed))
