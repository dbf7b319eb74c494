"""A zoo as a set of models to train and measure."""

from torch import nn

from ...measures.views.network import check_feature_layer
from ...zoo.blueprint import Trained
from ...zoo.data.rows import Rows, Sample, sample_of, sample_size
from ...zoo.models import Member, SeedGroup
from ...zoo.zoo import Zoo
from ..messages import say
from ..settings import Settings
from ..store.cards import put_card, read_card
from ..store.folders import ModelInfo
from ..store.records import Training
from ..store.store import Store, content_hash
from ..store.upgrade import adopt_earlier_models
from .model_set import Loader, ModelSet


class ZooModels(ModelSet):
    def __init__(self, zoo: Zoo, store: Store, settings: Settings) -> None:
        adopt_earlier_models(store, zoo)
        spec, splits = zoo.spec, zoo.splits.values()
        self.zoo, self.files, self._store, self._settings = zoo, zoo.files, store, settings
        self.origin = [spec.file] if spec.file else []
        axes = spec.axes + ["epoch"] * any(configuration.keep_epochs for configuration in spec.configurations)
        self._members: dict[str, tuple[SeedGroup, Member]] = {}
        self._groups = [[self._add(group, member, axes) for member in group.members] for group in zoo.groups]
        self.models = [model for models in self._groups for model in models]
        sizes = {part: min(len(split.parts[part]) for split in splits) for part in zoo.pools.held_out}
        self.manifest = {
            "zoo": spec.name,
            "kind": "zoo",
            "version": spec.version,
            "description": spec.description,
            "axes": axes,
            "test_size": sizes["test"],
            "sizes": sizes,
            "overlap": 0,
            **{part.replace("test", "overlap", 1): count for part, count in zoo.overlaps.items()},
            "spec": spec.source,
        }

    def _add(self, group: SeedGroup, member: Member, axes: list[str]) -> ModelInfo:
        alias, configuration = self._store.history(member.id).alias, group.configuration
        model = alias.model if alias else member.id
        self._members[model] = group, member
        settings = configuration.written | ({} if member.epoch is None else {"epoch": member.epoch})
        return ModelInfo(
            id=model,
            label=model,
            seed=member.seed,
            hparams={axis: str(settings.get(axis, "")) for axis in axes},
            kind="networks" if group.is_network else "sklearn",
            rows={part: rows.identity for part, rows in self.zoo.split_of(group).parts.items()},
            task=repr((configuration.split.classes, configuration.split.teacher_width)),
        )

    def check(self, models: list[ModelInfo]) -> None:
        for note in self.zoo.notes:
            say(note)
        for untrained in self.zoo.check([self.group(model) for model in models]):
            if isinstance(untrained, nn.Module):
                check_feature_layer(untrained, self._settings.features)

    def group(self, model: ModelInfo) -> SeedGroup:
        return self._members[model.id][0]

    def trained_together(self) -> list[list[ModelInfo]]:
        return self._groups

    def register(self, model: ModelInfo) -> bool:
        """A classifier that is fitted again whenever it is needed has its id for weights."""
        if read_card(self._store, model.id) is None:
            put_card(self._store, model.id, self.zoo, *self._members[model.id])
        if is_new := not self.group(model).blueprint.is_stored and not self._store.history(model.id).weights:
            self._store.put(model.id, Training(status="ok", weights=content_hash(model.id.encode())))
        return is_new

    def loader(self, model: ModelInfo) -> Loader:
        group, member = self._members[model.id]
        blueprint, seed = group.blueprint, member.seed
        if not blueprint.is_stored:
            return Loader(lambda rows: Trained(blueprint.fit(rows, seed)), {}, is_refitted=True)
        path = self._store.path("models", model.id)
        return Loader(lambda files: blueprint.load(files["model"].read_bytes(), seed), {"model": path})

    def rows(self, model: ModelInfo, part: str) -> Rows:
        return self.zoo.split_of(self.group(model)).parts[part]

    def sample(self, model: ModelInfo) -> Sample:
        return sample_of(self.rows(model, "train"), seed=self._settings.seed, budget=self._settings.budget)

    def sample_is_whole(self, model: ModelInfo) -> bool:
        return sample_size(self.rows(model, "train"), self._settings.budget) == self.size(model, "train")
