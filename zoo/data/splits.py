"""The rows of one configuration: a subset of the data, with labels and an encoding of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from ..seeding import seeded_globals
from ..support.errors import InputError
from ..support.fingerprints import digest
from .encoding import Encoded, Encoding
from .pools import Pool, Pools
from .rows import Rows
from .tabular import TableRows

_TEACHER_ROWS = 10_000


class SplitSettings(BaseModel):
    """The settings of a grid that change the data. None depends on a model's seed."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    train_size: int | None = Field(default=None, ge=2)
    label_noise: float = Field(default=0.0, ge=0, le=1)
    teacher_width: int = Field(default=0, ge=0, le=4096)
    classes: tuple[int | str, ...] | None = Field(default=None, min_length=2)
    unit_norm: bool = False


@dataclass(frozen=True)
class Split:
    """
    Attributes:
        parts: `train`, `test`, any `test.NAME`, and perhaps `validation` and `unlabelled`, whose labels are all 0.
        names: the labels that the class numbers stand for.
    """

    parts: dict[str, "Selection"]
    names: np.ndarray

    @property
    def train(self) -> "Selection":
        return self.parts["train"]

    @property
    def test(self) -> "Selection":
        return self.parts["test"]

    @cached_property
    def example(self) -> Tensor:
        """Two training inputs."""
        with seeded_globals("example"):
            return self.train.take(np.arange(2))[0]


class Selection(Rows):
    """Some rows of a data set, with labels of their own, read on demand."""

    def __init__(self, source: Rows, index: np.ndarray, y: np.ndarray, unit_norm: bool) -> None:
        self.source, self.index, self.y, self.unit_norm = source, index, y, unit_norm

    def take(self, index: np.ndarray) -> tuple[Tensor, np.ndarray]:
        x = self.source.take(self.index[index])[0]
        if self.unit_norm:
            x = nn.functional.normalize(x.flatten(1).float()).reshape(x.shape)
        return x, self.y[index]

    def digest(self, index: np.ndarray) -> str:
        return digest(self.source.digest(self.index[index]), self.unit_norm)


def _class_names(pools: Pools, settings: SplitSettings) -> np.ndarray:
    """The classes in use. Refuses settings that the data cannot meet."""
    source, order, _ = pools.train
    names = np.unique(source.labels)
    if missing := [name for name in settings.classes or () if name not in names.tolist()]:
        raise InputError(f"classes: the data has no class {missing[0]!r}")
    names = names if settings.classes is None else np.unique(settings.classes)
    if len(names) < 2:
        raise InputError("the data has only one class")
    if (settings.train_size or 2) > (available := int(np.isin(source.labels[order], names).sum())):
        raise InputError(
            f"train_size: {settings.train_size or 2} is more than the {available} rows there are to train on"
        )
    return names


def make_split(pools: Pools, settings: SplitSettings) -> Split:
    """Smaller training sets are the start of larger ones, and so are the rows with noisy labels."""
    names = _class_names(pools, settings)

    def select(pool: Pool, *, has_labels: bool = True) -> Selection:
        labels = pool.source.labels
        if not has_labels and pool.source is not pools.train.source:
            index = pool.order[: pool.size]
        else:
            index = pool.order[np.isin(labels[pool.order], names)][: pool.size]
        y = np.searchsorted(names, labels[index]) if has_labels else np.zeros(len(index), np.int64)
        return Selection(pool.source, index, y, settings.unit_norm)

    parts = {"train": select(pools.train._replace(size=settings.train_size))}
    parts |= {part: select(pool, has_labels=part != "unlabelled") for part, pool in pools.held_out.items()}
    teaching = select(pools.train._replace(size=_TEACHER_ROWS))
    if isinstance(table := pools.train.source, TableRows):
        encoding = Encoding(table, parts["train"].index, standardise=pools.standardise)
        for rows in (*parts.values(), teaching):
            rows.source = Encoded(rows.source, encoding)
    if settings.teacher_width:
        teacher = _teacher(teaching, settings.teacher_width, len(names))
        for rows in (rows for part, rows in parts.items() if part != "unlabelled"):
            rows.y = np.concatenate([teacher(x.double()).argmax(1).numpy() for x, _ in rows.chunks()])
    parts["train"].y = _with_noise(parts["train"].y, settings.label_noise, len(names))
    return Split(parts, names)


def _with_noise(y: np.ndarray, share: float, classes: int) -> np.ndarray:
    """Give an evenly spaced `share` of the (shuffled) rows another class, drawn uniformly."""
    wrong = np.diff(np.floor(np.arange(len(y) + 1) * share + 1e-9)) > 0
    offsets = np.random.default_rng(0).integers(1, classes, len(y))
    return np.where(wrong, (y + offsets) % classes, y)


def _teacher(rows: Rows, width: int, classes: int) -> nn.Module:
    """A one-hidden-layer network fitted to the true labels, in float64 so that its labels are the same anywhere."""
    with seeded_globals("teacher"), torch.enable_grad():
        inputs, labels = rows.load(np.arange(len(rows)))
        x, y = inputs.double(), torch.from_numpy(labels)
        layers = nn.Flatten(), nn.Linear(x[0].numel(), width), nn.ReLU(), nn.Linear(width, classes)
        teacher = nn.Sequential(*layers).double()
        optimizer = torch.optim.Adam(teacher.parameters(), 0.01)
        for _ in range(500):
            batch = torch.randint(len(x), (256,))
            optimizer.zero_grad()
            nn.functional.cross_entropy(teacher(x[batch]), y[batch]).backward()
            optimizer.step()
    return teacher.requires_grad_(False)
