"""The `@measure` decorator and the registry it fills."""

import inspect
import math
import pkgutil
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, overload

from ..zoo.support.errors import InputError, describe
from ..zoo.support.names import selects, spelled_as, unknown
from .views.extras import Need
from .views.model import Model

PerExample = Literal["norm", "square", "log_norm", "log_square"]
Estimand = Literal["gap", "test_error"]

_CATALOGUE = f"{__package__}.catalogue"
RESERVED = ("model", "seed", "gap", "test_error", "train_loss", "test_loss", "loss_gap")


@dataclass(frozen=True)
class Budget:
    """Marks an option as a sample count, which `budget` scales but never below `least`."""

    least: int = 4


Count = Annotated[int, Budget()]
"""A number of random draws: lines, planes, perturbations."""
RowCount = Annotated[int, Budget(8)]
"""A number of training examples."""
_PRECISION = "a relative standard error"
Precision = Annotated[float, _PRECISION]
"""The relative standard error at which a large network may stop drawing. It is 0 if a sample count is given."""


class Cost(NamedTuple):
    """What a measure takes at its default sample counts, in predictions of one row."""

    small: int
    """On a small network, or on trees."""
    large: int
    for_each_row: int = 0
    """What it takes besides, for each row of the training set."""


@dataclass(frozen=True)
class Measure:
    name: str
    function: Callable[..., Any]
    view: Any
    direction: int
    per_example: PerExample | None
    defaults: dict[str, Any]
    budgets: dict[str, Budget]
    given_title: str | None = None
    needs: tuple[Need, ...] = ()
    precisions: tuple[str, ...] = ()
    estimates: Estimand | None = None
    cost: Cost | str | None = None
    version: int = 1

    @property
    def built_in(self) -> bool:
        return self.function.__module__.startswith(_CATALOGUE)

    @property
    def family(self) -> str:
        return self.function.__module__.rpartition(".")[2] if self.built_in else "plugins"

    @property
    def applies_to(self) -> str:
        return " or ".join(view.kind for view in typing.get_args(self.view) or [self.view])

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        return " ".join(self.doc.partition("\n\n")[0].split())

    @property
    def title(self) -> str:
        """Its name as a paper would print it."""
        return self.given_title or self.name.replace("_", " ").capitalize()

    @property
    def description(self) -> dict[str, Any]:
        """What tables need to know of it, as JSON."""
        declared = {name: getattr(self, name) for name in ("direction", "family", "per_example", "estimates", "title")}
        lists = {"needs": list(self.needs), "counts": list(self.budgets)}
        return declared | lists | {"summary": self.summary, "definition": self.doc}

    @property
    def file(self) -> Path:
        return Path(inspect.unwrap(self.function).__code__.co_filename)

    def options(self, given: Mapping[str, Any], budget: float = 1.0) -> dict[str, Any]:
        """Every option's value: the defaults, with sample counts scaled by `budget`, then those given."""
        options = dict(self.defaults)
        for name, scaled in self.budgets.items():
            options[name] = max(min(scaled.least, options[name]), round(options[name] * budget))
        for name in self.precisions:
            # Whoever names a sample count wants that many samples.
            options[name] = 0.0 if given.keys() & self.budgets else float(f"{options[name] / math.sqrt(budget):.3g}")
        for name, value in given.items():
            if name not in options:
                raise unknown(f"option of {self.name}", name, options)
            options[name] = self._checked(name, value)
        return options

    def _checked(self, name: str, value: Any) -> Any:
        kind = type(self.defaults[name])
        value = value.item() if hasattr(value, "item") else value
        value = float(value) if kind is float and type(value) is int else value
        if kind in (bool, int, float, str) and type(value) is not kind:
            raise InputError(f"{self.name}.{name} must be of type {kind.__name__}, not {value!r}")
        if name in self.budgets and int(value) < 2:
            raise InputError(f"{self.name}.{name} must be at least 2, to give a standard error")
        if self.built_in and kind in (int, float) and not 0 <= float(value) < math.inf:
            raise InputError(f"{self.name}.{name} must be finite and not negative, not {value}")
        return value


_registered: dict[str, Measure] = {}


@overload
def measure[Function: Callable[..., Any]](function: Function, /) -> Function: ...
@overload
def measure[Function: Callable[..., Any]](
    *,
    direction: int = 1,
    per_example: PerExample | None = None,
    title: str | None = None,
    needs: Need | Iterable[Need] = (),
    estimates: Estimand | None = None,
    cost: Cost | int | str | None = None,
    version: int = 1,
) -> Callable[[Function], Function]: ...
def measure(
    function: Any = None,
    /,
    *,
    direction: int = 1,
    per_example: PerExample | None = None,
    title: str | None = None,
    needs: Need | Iterable[Need] = (),
    estimates: Estimand | None = None,
    cost: Cost | int | str | None = None,
    version: int = 1,
) -> Any:
    """Register a function as a measure, under its own name. The function itself is left as it is.

    Its first parameter's annotation (`Model`, `Network` or `Trees`) says which models it applies to, and its
    keyword defaults are its options.

    Args:
        direction: +1 if a larger value is claimed to mean a larger gap, −1 if a smaller one.
        per_example: for a capacity measure, what it is, so that it is also scored per training example: a `norm`
            over √m, a `square` over m, or the log of either.
        title: its name in LaTeX tables and in figures. By default, the function's name with spaces.
        needs: what it reads besides the model and its training set: `unlabelled` inputs, the outputs on those of
            its `siblings` or its `peers`, or the `losses` of its epochs.
        estimates: `gap` or `test_error`, if its value is on that scale. It is then scored against the other with
            the training error added or taken off.
        cost: for time estimates, how many predictions of one row it is worth at its default sample counts; or the
            name of a measure whose work it shares.
        version: raise it when the values change. Stored ones are then computed again.
    """
    if estimates not in (None, *typing.get_args(Estimand)) or (estimates and direction != 1):
        raise InputError(f"a measure of direction 1 can estimate 'gap' or 'test_error', and not {estimates!r}")
    declared = {"given_title": title, "needs": _checked_needs(needs), "estimates": estimates, "version": version}
    declared["cost"] = Cost(cost, cost) if isinstance(cost, int | float) else cost

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        found = replace(_describe(function, direction, per_example), **declared)
        if not found.built_in:
            _load_catalogue()
        # Running a notebook cell or loading a file again replaces a measure. Anything else is a clash.
        earlier = _registered.get(found.name, found)
        if earlier.function.__module__ != function.__module__ and earlier.file != found.file:
            raise InputError(f"two measures are named '{found.name}': in {earlier.file} and in {found.file}")
        if earlier is not found and earlier.function.__globals__ is function.__globals__ and _same_run(earlier, found):
            raise InputError(f"{found.file} defines the measure '{found.name}' twice")
        _registered[found.name] = function.__dict__["measure"] = found
        return function

    return register if function is None else register(function)


def _checked_needs(needs: Need | Iterable[Need]) -> tuple[Need, ...]:
    """In a fixed order. Other models' outputs are on the unlabelled inputs, so they bring those with them."""
    given, known = {needs} if isinstance(needs, str) else set(needs), typing.get_args(Need)
    if strangers := sorted(given.difference(known)):
        raise unknown("need", strangers[0], known)
    if given & {"siblings", "peers"}:
        given.add("unlabelled")
    return tuple(need for need in known if need in given)


def _same_run(earlier: Measure, later: Measure) -> bool:
    first, second = (inspect.unwrap(found.function).__code__ for found in (earlier, later))
    return first.co_filename == second.co_filename and first.co_firstlineno != second.co_firstlineno


def _describe(function: Callable[..., Any], direction: int = 1, per_example: PerExample | None = None) -> Measure:
    if not inspect.isfunction(function):
        raise InputError(f"a measure is a name or a function, not {function!r}")
    name = function.__name__
    if not name.isidentifier() or name in RESERVED:
        raise InputError(f"a measure cannot be named '{name}'")
    if direction not in (1, -1) or per_example not in (None, *typing.get_args(PerExample)):
        raise InputError(f"{name}: direction must be 1 or -1, and per_example one of {typing.get_args(PerExample)}")
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or any(option.default is option.empty for option in parameters[1:]):
        raise InputError(f"{name} must take the model first, and have a default for every other parameter")
    hints = typing.get_type_hints(function, include_extras=True)
    view = hints.get(parameters[0].name, Model)
    if not all(inspect.isclass(part) and issubclass(part, Model) for part in typing.get_args(view) or [view]):
        raise InputError(f"{name}: annotate '{parameters[0].name}' as Model, Network or Trees, not {view}")
    marks = {key: mark for key, hint in hints.items() for mark in getattr(hint, "__metadata__", ())}
    budgets = {key: mark for key, mark in marks.items() if isinstance(mark, Budget)}
    defaults = {option.name: option.default for option in parameters[1:]}
    return Measure(
        name,
        function,
        view,
        direction=direction,
        per_example=per_example,
        defaults=defaults,
        budgets=budgets,
        precisions=tuple(key for key, mark in marks.items() if mark is _PRECISION),
    )


@cache
def _load_catalogue() -> None:
    for family in pkgutil.iter_modules(import_module(_CATALOGUE).__path__):
        import_module(f"{_CATALOGUE}.{family.name}")


@cache
def _load_installed() -> None:
    _load_catalogue()
    for entry in metadata.entry_points(group="gapbench.measures"):
        try:
            entry.load()
        except Exception as error:
            raise InputError(f"the installed plugin '{entry.value}' failed to import: {describe(error)}") from error


def registered() -> dict[str, Measure]:
    """Every measure: built in, installed under the entry-point group `gapbench.measures`, or defined since."""
    _load_installed()
    return dict(sorted(_registered.items(), key=lambda item: (not item[1].built_in, item[1].family)))


def select(wanted: Iterable[str | Callable[..., Any]] | str | None) -> list[Measure]:
    """Measures by name, by a pattern such as `pacbayes_*`, by family, or as functions. None means all."""
    known = registered()
    chosen: dict[str, Measure] = {}
    if wanted is None:
        wanted = known
    elif isinstance(wanted, str) or callable(wanted):
        wanted = [wanted]
    for item in wanted:
        if isinstance(item, str):
            found = meant_by(item, known)
            if not found:
                raise unknown("measure", item, [*known, *(m.family for m in known.values())])
        else:
            found = [getattr(item, "measure", None) or _describe(item)]
        for one in found:
            if chosen.setdefault(one.name, one).function is not one.function:
                raise InputError(f"two different measures are named '{one.name}'")
    return list(chosen.values())


def meant_by(pattern: str, known: dict[str, Measure]) -> list[Measure]:
    if name := spelled_as(pattern, known):
        return [known[name]]
    return [found for found in known.values() if selects(pattern, found.name, found.family)]
