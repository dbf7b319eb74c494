"""A model's card, which says how to build it and which rows trained it, so that it opens without its zoo."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ...zoo.blueprint import Blueprint
from ...zoo.data.data_spec import DataSpec
from ...zoo.data.pools import make_pools
from ...zoo.data.rows import Rows
from ...zoo.data.sources import BUILT_IN_NAMES, open_data
from ...zoo.data.splits import SplitSettings, make_split
from ...zoo.earlier_ids import identity_in_format_2
from ...zoo.models import Member, SeedGroup
from ...zoo.networks.factories import Factory
from ...zoo.spec import python_value
from ...zoo.support.errors import InputError
from ...zoo.zoo import Zoo
from .store import Store


@dataclass(frozen=True)
class StoredModel:
    """
    Attributes:
        model: a torch module in eval mode, or a fitted scikit-learn classifier.
        x: the training inputs, as the model saw them before any augmentation.
        y: their class numbers, with any label noise in them.
        init: a network's state dict before training.
        card: its `architecture`, `arguments`, `training` settings, `seed`, `labels` and more.
    """

    model: Any
    x: Tensor
    y: Tensor
    init: dict[str, Tensor] | None
    card: dict[str, Any]


def read_card(store: Store, model: str) -> dict[str, Any] | None:
    return store.read_document(store.path("models", model, "json"))


def put_card(store: Store, model: str, zoo: Zoo, group: SeedGroup, member: Member) -> None:
    c, split = group.configuration, zoo.split_of(group)
    card = {
        "architecture": c.factory.name,
        "code": c.factory.identity,
        "arguments": {name: c.written[name] for name in c.arguments},
        "input_shape": group.blueprint.input_shape,
        "labels": split.names.tolist(),
        "is_network": group.is_network,
        "training": c.training.model_dump() if group.is_network else None,
        "seed": member.seed,
        "epoch": member.epoch,
        "rows": group.rows,
        "data": zoo.spec.data.model_dump(exclude_defaults=True),
        "split": c.split.model_dump(exclude_defaults=True),
    }
    store.write_document(store.path("models", model, "json"), card)
    if split.train.is_small and not (path := store.path("rows", group.rows)).exists():
        x, y = split.train.load(np.arange(len(split.train)))
        store.write(path, safetensors.torch.save({"x": x, "y": torch.from_numpy(y)}, {"identity": Rows(x, y).identity}))


def open_card(store: Store, model: str, folder: Path | None) -> StoredModel:
    if (card := read_card(store, model)) is None:
        raise InputError(f"{store.root} holds no model with the id '{model}'. Running its zoo stores it")
    blueprint = Blueprint(
        factory=_factory_of(card, folder),
        arguments={name: python_value(value) for name, value in card["arguments"].items()},
        input_shape=tuple(card["input_shape"]),
        classes=len(card["labels"]),
        is_network=card["is_network"],
    )
    x, y = _stored_rows(store, card) or _rows_from_their_source(card, folder)
    if not blueprint.is_stored:
        return StoredModel(blueprint.fit(Rows(x, y), card["seed"]), x, y, None, card)
    if (content := store.weights_of(model)) is None:
        raise InputError(f"{store.path('models', model)} is missing or damaged. Measuring its zoo again restores it")
    trained = blueprint.load(content, card["seed"])
    return StoredModel(trained.model, x, y, trained.init, card)


def _factory_of(card: dict[str, Any], folder: Path | None) -> Factory:
    name = card["architecture"]
    if ".py:" in name and folder is None:
        raise InputError(f"the model is built by {name}. Pass the folder of its zoo file as `folder`, to run that code")
    factory = Factory.parse(name, folder or Path())
    if card["code"] not in (factory.identity, factory.user and identity_in_format_2(factory.user)):
        raise InputError(f"the code of {name} has changed since this model was trained")
    return factory


def _stored_rows(store: Store, card: dict[str, Any]) -> tuple[Tensor, Tensor] | None:
    with (
        suppress(OSError, KeyError, safetensors.SafetensorError),
        safetensors.safe_open(store.path("rows", card["rows"]), "pt") as file,
    ):
        x, y = file.get_tensor("x"), file.get_tensor("y")
        return (x, y) if Rows(x, y).identity == file.metadata()["identity"] else None
    return None


def _rows_from_their_source(card: dict[str, Any], folder: Path | None) -> tuple[Tensor, Tensor]:
    spec = DataSpec(**card["data"])
    if folder is None and not {spec.name, spec.test, spec.unlabelled, *spec.tests.values()} <= {None, *BUILT_IN_NAMES}:
        raise InputError(f"the store lacks the rows of {spec.name}. Pass the folder of its zoo file as `folder`")
    settings = SplitSettings(**{name: python_value(value) for name, value in card["split"].items()})
    train = make_split(make_pools(open_data(spec, folder or Path()), spec), settings).train
    if train.identity != card["rows"]:
        raise InputError(f"{spec.name} has changed since this model was trained")
    x, y = train.load(np.arange(len(train)))
    return x, torch.from_numpy(y)
