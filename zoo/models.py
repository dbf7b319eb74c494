"""A zoo's models: their ids, and the groups of seeds in which they are trained."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from .blueprint import Blueprint, network_bytes, tree_bytes
from .data.rows import Rows
from .data.splits import Split
from .networks.inputs import input_dtype
from .networks.outputs import first_output, score_per_class
from .seeding import seeded_globals
from .spec import Configuration
from .support.errors import InputError, describe
from .support.fingerprints import digest
from .training.loop import train

# Raise it when a change to training or to a built-in architecture changes the models they give.
RECIPE_VERSION = 1
SEEDS_TRAINED_TOGETHER = 4


@dataclass(frozen=True)
class Member:
    """One model of a group."""

    id: str
    seed: int
    epoch: int | None


@dataclass(frozen=True)
class Made:
    """A model as it is stored."""

    content: bytes
    steps: int | None
    seconds: float
    losses: list[float] | None = None
    """The mean training loss of each epoch."""


@dataclass(frozen=True)
class SeedGroup:
    """The unit of training: some seeds of one configuration.

    Training together changes rounding, which SGD amplifies, so the spec alone decides the groups.

    Attributes:
        rows: the identity of the training rows.
    """

    configuration: Configuration
    blueprint: Blueprint
    rows: str

    @property
    def is_network(self) -> bool:
        return self.blueprint.is_network

    @property
    def needs_layout(self) -> bool:
        """Whether it matters which axis of an image holds the channels. A user's function knows its own data."""
        factory, training = self.configuration.factory, self.configuration.training
        return bool(training.crop or training.flip) or not (factory.user or factory.name in ("mlp", "two_layer"))

    @cached_property
    def members(self) -> list[Member]:
        """In the order that `make` yields them."""
        c, blueprint = self.configuration, self.blueprint
        recipe = digest(
            RECIPE_VERSION,
            (self.rows, blueprint.classes),
            (c.factory.identity, sorted(blueprint.reads.values()), sorted(c.arguments.items())),
            c.training.model_dump(exclude_defaults=True),
            None if c.procedure.is_built_in else c.procedure.identity,
            c.seeds,
        )
        epochs = sorted({*c.keep_epochs, c.training.epochs}) if self.is_network else [None]
        return [Member(digest(recipe, seed, epoch), seed, epoch) for epoch in epochs for seed in c.seeds]

    def make(self, rows: Rows, device: str = "cpu") -> Iterator[Made]:
        c, build = self.configuration, self.blueprint.build
        if self.is_network:
            for shot in train(
                build,
                c.training,
                rows,
                c.seeds,
                keep=c.keep_epochs,
                procedure=c.procedure,
                stack=c.stacks,
                device=device,
            ):
                yield Made(network_bytes(shot.state, shot.init), shot.steps, shot.seconds, shot.losses)
            return
        for seed in c.seeds:
            start = time.perf_counter()
            content = tree_bytes(self.blueprint.fit(rows, seed))
            yield Made(content, None, time.perf_counter() - start)

    def checked_model(self, example: Tensor) -> Any:
        """An untrained model, after finding what would stop its training."""
        name, classes = self.configuration.factory.name, self.blueprint.classes
        with seeded_globals("check"), torch.no_grad():
            model = self.blueprint.build()
            self.configuration.procedure.load_pretrained(model)
            try:
                if not self.is_network:
                    if hasattr(model, "_parameter_constraints"):  # only scikit-learn's own classifiers list them
                        model._validate_params()
                    return model
                model.eval()
                dtype = input_dtype(model, example, next(model.parameters()).dtype)
                scores = first_output(model(example.to(dtype)))
            except Exception as error:
                reason = error if isinstance(error, InputError) else describe(error)
                raise InputError(f"model '{name}' with {self.configuration.arguments}: {reason}") from error
        if (outputs := score_per_class(scores.reshape(len(example), -1)).shape[1]) < classes:
            raise InputError(f"model '{name}' has {outputs} outputs, but the data has {classes} classes")
        return model


def seed_groups(configuration: Configuration, split: Split) -> list[SeedGroup]:
    factory, arguments, classes = configuration.factory, configuration.arguments, len(split.names)
    input_shape = tuple(split.example.shape[1:])
    is_network, reads = not factory.is_sklearn, {}
    if factory.user:
        with seeded_globals("check"):
            model, reads = factory.build_and_note_reads(arguments, input_shape, classes)
        if not (is_network := isinstance(model, nn.Module)) and not hasattr(model, "get_params"):
            raise InputError(f"{factory.name} returned a {type(model).__name__}, not a torch module or a classifier")
        if not is_network and (
            ignored := configuration.training.model_fields_set
            | (configuration.written.keys() & {"step", "pretrained", "optimizer"})
        ):
            raise InputError(f"{min(ignored)}: this sets how a network is trained, but {factory.name} is no network")
    blueprint = Blueprint(
        factory=factory,
        arguments=arguments,
        input_shape=input_shape,
        classes=classes,
        is_network=is_network,
        reads=reads,
    )
    seeds, size = configuration.seeds, SEEDS_TRAINED_TOGETHER if configuration.stacks else 1
    return [
        SeedGroup(replace(configuration, seeds=seeds[start : start + size]), blueprint, split.train.identity)
        for start in range(0, len(seeds), size)
    ]
