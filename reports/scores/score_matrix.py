"""Measures that have values on the same models, as arrays."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

_FEWEST_MODELS_FOR_THREADS = 5000
_MOST_THREADS = 4


class NoScore(Exception):
    """A score does not exist on these models. The message says why."""


@dataclass(frozen=True)
class ScoreMatrix:
    """
    Attributes:
        names: of the measures.
        values: (models, measures), all finite.
        target: what they are scored against.
        axes: (models, hyperparameters), each level as a number from 0.
        configuration: which models are seeds of one another.
        test_error: what the choice of a model is judged by.
        models: the place of each in its scorecard.
    """

    names: tuple[str, ...]
    values: np.ndarray
    target: np.ndarray
    axes: np.ndarray
    configuration: np.ndarray
    test_error: np.ndarray
    models: np.ndarray

    def __len__(self) -> int:
        return len(self.target)

    def only(self, names: list[str]) -> "ScoreMatrix":
        """The same models, with some of the measures."""
        return replace(self, names=tuple(names), values=self.values[:, [self.names.index(name) for name in names]])

    def on_rows(self, rows: np.ndarray) -> "ScoreMatrix":
        """The same measures, on some of the models."""
        arrays = {part.name: getattr(self, part.name)[rows] for part in fields(self) if part.name != "names"}
        return replace(self, **arrays)

    def averaged(self) -> "ScoreMatrix":
        """A row a configuration."""
        columns = np.column_stack([self.target, self.test_error, self.values])
        means = pd.DataFrame(columns).groupby(self.configuration).mean().to_numpy()
        first = self.on_rows(np.unique(self.configuration, return_index=True)[1])
        return replace(first, target=means[:, 0], test_error=means[:, 1], values=means[:, 2:])


def group_numbers(columns: np.ndarray) -> np.ndarray:
    """One number for each distinct row of a matrix of level numbers."""
    group = np.zeros(len(columns), np.int64)
    for column in columns.T:
        group = np.unique(group * (column.max(initial=0) + 1) + column, return_inverse=True)[1]
    return group


def groups_by_size(group: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each group, as one (groups, size) matrix for each size, so that they can be treated at once."""
    order = np.argsort(group, kind="stable")
    _, starts, sizes = np.unique(group[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        yield order[starts[sizes == size, None] + np.arange(size)]


def in_chunks(groups: np.ndarray, values_each: int) -> list[np.ndarray]:
    step = max(1, 2**22 // values_each)
    return [groups[start : start + step] for start in range(0, len(groups), step)]


def on_all_cores(function: Callable[[Any], Any], items: Iterable[Any], models: int) -> list[Any]:
    """numpy lets other threads run while it works, which repays them only if there are many `models`."""
    if models < _FEWEST_MODELS_FOR_THREADS:
        return list(map(function, items))
    with threadpool_limits(1), ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
        return list(threads.map(function, items))
