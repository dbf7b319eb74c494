"""The ids that earlier releases gave a zoo's models, by which an older store holds their weights."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import models
from .data.images import IMAGES_HASHED, ImageFiles, Pixels
from .models import Member, SeedGroup
from .seeding import seeded_globals
from .support.fingerprints import digest, own_files, parse_source
from .support.user_code import UserFunction
from .zoo import Zoo

_RECIPE_VERSION = 1


def earlier_ids(zoo: Zoo, oldest_format: int) -> Iterator[tuple[SeedGroup, Member, Callable[[], Iterator[str]]]]:
    """For each model, a function that gives its ids, the latest first. Those of format 1 take a pass over the data."""
    data = cache(partial(_data_in_format_1, zoo))

    def ids(group: SeedGroup, place: int) -> Iterator[str]:
        earlier = _in_format_2(group)
        if (member := earlier.members[place]) != group.members[place]:
            yield member.id
        if oldest_format == 1 and _is_whole_in_format_1(zoo, group):
            c = earlier.configuration
            recipe = c.split.model_dump(exclude_defaults=True) | c.training.model_dump(exclude_defaults=True)
            shared = digest(_RECIPE_VERSION, data(), c.factory.identity, sorted(c.arguments.items()), recipe, c.seeds)
            yield digest(shared, member.seed, member.epoch)

    for group in zoo.groups if models.RECIPE_VERSION == _RECIPE_VERSION else ():
        for place, member in enumerate(group.members):
            yield group, member, partial(ids, group, place)


def identity_in_format_2(user: UserFunction) -> str:
    """Format 2 did not know which of a user's files held which code."""
    return digest(
        digest(sorted(parse_source(file.read_bytes()).digest for file in own_files(user.file.path))), user.name
    )


def _in_format_2(group: SeedGroup) -> SeedGroup:
    def unordered(user: UserFunction | None) -> UserFunction | None:
        return user and replace(user, identity=identity_in_format_2(user))

    c = group.configuration
    procedure = replace(c.procedure, optimizer=unordered(c.procedure.optimizer), step=unordered(c.procedure.step))
    factory = replace(c.factory, user=unordered(c.factory.user))
    return replace(group, configuration=replace(c, factory=factory, procedure=procedure))


def _is_whole_in_format_1(zoo: Zoo, group: SeedGroup) -> bool:
    c = group.configuration
    # Rows that are set aside come out of a training set that has no `train_size`.
    has_same_rows = c.split.train_size or len(zoo.pools.train.order) == len(zoo.data.train)
    # Format 1 did not record where a tree sends missing values.
    is_wrong = c.factory.stored_as_arrays and any(x.isnan().any() for x, _ in zoo.split_of(group).train.chunks())
    return bool(has_same_rows) and c.procedure.is_built_in and not is_wrong


def _data_in_format_1(zoo: Zoo) -> str:
    """Format 1 hashed the test rows into a model's id too."""
    if zoo.data.test is None or zoo.spec.data.rows:
        return ""  # it had no such zoos
    return digest(_content_digest(zoo.data.train), _content_digest(zoo.data.test), zoo.spec.data.test_size)


def _content_digest(rows: Any) -> str:
    content = hashlib.sha256()
    if isinstance(rows, Pixels) and hasattr(rows.raw, "x"):
        content.update(np.ascontiguousarray(rows.raw.x).data)
        mean, std = (part.reshape(-1, 1, 1).tolist() for part in (rows.mean, rows.std))
        return digest(content.hexdigest(), rows.y.tolist(), mean, std)
    if isinstance(rows, ImageFiles):
        files = [(Path(name), label) for name, label in rows.dataset.samples]
        for path, _ in files[:: 1 + len(files) // IMAGES_HASHED]:
            content.update(path.read_bytes())
        sizes = [(path.stat().st_size, label) for path, label in files]
        return digest(repr(rows.dataset.transform), content.hexdigest(), sizes)
    with seeded_globals("content"):
        for x, y in rows.chunks():
            content.update(f"{x.dtype}{x.shape[1:]}{y.tolist()}".encode())
            content.update(x.cpu().contiguous().view(torch.uint8).numpy().data)
    return content.hexdigest()[:16]
