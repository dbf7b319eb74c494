"""Shared intermediates: computed once a model, each with its own random stream and its own cost."""

import inspect
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, Protocol

import torch

from ...zoo.seeding import generator_for


@dataclass(eq=False)
class Work:
    """One run of a measure or of a shared intermediate."""

    name: str
    value: Any = None
    error: Exception | None = None
    own_seconds: float = 0.0
    generator: torch.Generator | None = None
    used: set["Work"] = field(default_factory=set)
    own_needs: set[str] = field(default_factory=set)

    @property
    def needs(self) -> set[str]:
        """What it asked for besides the model and its training set, itself or through an intermediate."""
        return self.own_needs.union(*(work.own_needs for work in self.used))

    @property
    def seconds(self) -> float:
        """What it would cost alone, whichever measure happened to pay for the intermediates."""
        return self.own_seconds + sum(work.own_seconds for work in self.used)

    @property
    def drew(self) -> bool:
        return any(work.generator is not None for work in (self, *self.used))


class Memo:
    """The intermediates of one model."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.on_store: Callable[[Work], None] | None = None
        self._done: dict[Hashable, Work] = {}
        self._running = [Work("")]

    @property
    def generator(self) -> torch.Generator:
        work = self._running[-1]
        if work.generator is None:
            work.generator = generator_for(self.seed, work.name)
        return work.generator

    def note_need(self, need: str) -> None:
        self._running[-1].own_needs.add(need)

    def run(self, name: str, compute: Callable[[], Any]) -> Work:
        work, start = Work(name), time.perf_counter()
        self._running.append(work)
        try:
            work.value = compute()
        except Exception as error:
            work.error = error
        except SystemExit as request:
            work.error = RuntimeError(f"it tried to exit with status {request.code}")
        finally:
            self._running.pop()
        elapsed = time.perf_counter() - start
        work.own_seconds += elapsed
        self._running[-1].own_seconds -= elapsed
        return work

    def get(self, key: Hashable, name: str, compute: Callable[[], Any]) -> Any:
        if key not in self._done:
            self._done[key] = self.run(name, compute)
            if self.on_store:
                self.on_store(self._done[key])
        work = self._done[key]
        self._running[-1].used |= {work, *work.used}
        if work.error:
            raise work.error
        return work.value


class _HasMemo(Protocol):
    memo: Memo


def shared[View: _HasMemo, **Options, Value](
    function: Callable[Concatenate[View, Options], Value],
) -> Callable[Concatenate[View, Options], Value]:
    """Compute `function(model, ...)` once for each model and each set of (hashable) arguments.

    Inside it, `model.generator` is seeded by the function's name, so the draws are the same whichever
    measure asks first. Callers must not change what it returns.
    """
    signature = inspect.signature(function)

    @wraps(function)
    def cached(model: View, /, *args: Options.args, **kwargs: Options.kwargs) -> Value:
        key: Hashable = function
        # Binding takes longer than all the rest, and a model's properties are read thousands of times.
        if args or kwargs or len(signature.parameters) > 1:
            bound = signature.bind(model, *args, **kwargs)
            bound.apply_defaults()
            key = (function, bound.args[1:], tuple(sorted(bound.kwargs.items())))
        return model.memo.get(key, function.__name__, lambda: function(model, *args, **kwargs))

    return cached
