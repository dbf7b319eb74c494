"""Read a zoo's TOML file into configurations. A list is an axis; any other value is fixed."""

import itertools
import math
import re
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .data.data_spec import DataSpec
from .data.datasets import data_home
from .data.splits import SplitSettings
from .networks.factories import Factory
from .support.errors import InputError
from .support.names import unknown
from .support.suites import SUITES
from .support.user_code import UserFile
from .training.loop import Training
from .training.procedure import Procedure

MAX_MODELS = 100_000
MAX_FILE_BYTES = 2**20
SPECS = Path(__file__).parent / "specs"
_RESERVED_NAMES = ("store", "studies", "figures")

Natural = Annotated[int, Field(ge=0, lt=2**32)]


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str
    version: int = 1
    description: str = ""
    data: dict[str, Any]
    grid: list[dict[str, Any]] = Field(min_length=1)


class _Runs(BaseModel):
    """The keys of a grid whose lists are not axes."""

    model_config = ConfigDict(strict=True)

    seeds: Annotated[int, Field(ge=1, le=MAX_MODELS)] | Annotated[list[Natural], Field(min_length=1)] = 1
    keep_epochs: list[Natural] = []


@dataclass(frozen=True)
class Configuration:
    """One point of a grid, with its seeds."""

    factory: Factory
    arguments: dict[str, Any]
    split: SplitSettings
    training: Training
    procedure: Procedure
    seeds: tuple[int, ...]
    keep_epochs: tuple[int, ...]
    written: dict[str, Any]
    """Its settings as the file has them."""

    @property
    def files(self) -> tuple[UserFile, ...]:
        return self.factory.files + self.procedure.files

    @property
    def stacks(self) -> bool:
        """Whether seeds train as one wide network. A user's optimizer or step could let them act on each other."""
        return self.factory.stacks and not self.procedure.files


@dataclass(frozen=True)
class ZooSpec:
    name: str
    version: int
    description: str
    data: DataSpec
    folder: Path
    configurations: list[Configuration]
    axes: list[str]
    source: dict[str, Any]
    file: Path | None = None
    """The user's file that it was read from."""


def built_in_zoos() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SPECS.rglob("*.toml"))}


def read_zoo(name_or_file: str | Path) -> ZooSpec:
    """A built-in zoo by name, or the zoo in a TOML file."""
    is_built_in = str(name_or_file) in built_in_zoos()
    path = built_in_zoos()[str(name_or_file)] if is_built_in else Path(name_or_file).expanduser()
    if path.suffix.lower() != ".toml":
        raise unknown("zoo", str(name_or_file), [*built_in_zoos(), *SUITES])
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError("a zoo file may be 1 MiB at most")
        source = {"name": path.stem} | tomllib.loads(path.read_text("utf-8-sig"))
        if not is_built_in and str(source["name"]).lower() in built_in_zoos():
            raise InputError(f"'{source['name']}' is a built-in zoo. Rename the file, or give it another `name`")
        if is_built_in:
            return parse_zoo(source, data_home(), check_arguments=False)
        return replace(parse_zoo(source, path.parent), file=path.resolve())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (InputError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text, which TOML requires") from error


def check_name(name: str) -> str:
    """A zoo's name is also its folder."""
    if (
        not re.fullmatch(r"\w[\w .+()-]{0,80}", name)
        or name.lower() in _RESERVED_NAMES
        or name.endswith((".html", ".json"))
    ):
        raise InputError(f"'{name}' cannot name a zoo: use letters, digits, _ and -, and none of {_RESERVED_NAMES}")
    return name


def parse_zoo(source: dict[str, Any], folder: Path = Path(), *, check_arguments: bool = True) -> ZooSpec:
    """Checking the names of a model's arguments imports its library, which a rerun of a built-in zoo can do without."""
    file = validated(_File, _in_long_form(source))
    plain = [part for grid in file.grid for part in _one_at_a_time(grid)]
    grids = [(_axes_of(grid), validated(_Runs, grid)) for grid in plain]
    models = sum(
        math.prod(map(len, axes.values())) * len(_seeds(runs)) * (1 + len(runs.keep_epochs)) for axes, runs in grids
    )
    if models > MAX_MODELS:
        raise InputError(f"the grids hold {models:,} models; the limit is {MAX_MODELS:,}")
    configurations = []
    for axes, runs in grids:
        factories = {name: Factory.parse(name, folder) for name in axes["model"]}
        allowed = {name: factory.argument_names() if check_arguments else None for name, factory in factories.items()}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            configurations.append(
                _configuration(point, factories[point["model"]], allowed[point["model"]], runs, folder)
            )
    keys = dict.fromkeys(key for configuration in configurations for key in configuration.written)
    listed = {key for grid in plain for key, value in grid.items() if _is_axis(key, value)}
    axes = [key for key in keys if key in listed or len({repr(c.written.get(key)) for c in configurations}) > 1]
    return ZooSpec(
        name=check_name(file.name),
        version=file.version,
        description=file.description,
        data=validated(DataSpec, file.data, "data."),
        folder=folder,
        configurations=configurations,
        axes=axes,
        source=source,
    )


def _in_long_form(source: dict[str, Any]) -> dict[str, Any]:
    """`data = "NAME"` is short for a table with that name, and one `[grid]` for a list of one."""
    source = dict(source)
    if isinstance(source.get("data"), str):
        source["data"] = {"name": source["data"]}
    if isinstance(source.get("grid"), dict):
        source["grid"] = [source["grid"]]
    return source


def _one_at_a_time(grid: dict[str, Any]) -> list[dict[str, Any]]:
    """A grid with a table `vary` stands for itself, and for each key of that table moved alone to its other values."""
    base = {key: value for key, value in grid.items() if key != "vary"}
    if not isinstance(vary := grid.get("vary", {}), dict):
        raise InputError("vary: should be a table, as in `vary.width = [16, 256]`")
    grids = [base]
    for key, values in vary.items():
        if key in _Runs.model_fields:
            raise InputError(f"vary.{key}: this is no hyperparameter, so give it in the grid itself")
        if key not in base or len(given := _axes_of(base)[key]) > 1:
            raise InputError(f"vary.{key}: the grid must give {key} one value, which is the base that it moves from")
        if others := [value for value in _listed(values) if repr(value) != repr(given[0])]:
            grids.append(base | {key: others})
    return grids


def _seeds(runs: _Runs) -> tuple[int, ...]:
    return tuple(range(runs.seeds) if isinstance(runs.seeds, int) else sorted(set(runs.seeds)))


def _is_axis(key: str, value: Any) -> bool:
    is_one_list = key in _Runs.model_fields or (
        key == "classes" and not any(isinstance(v, list) for v in _listed(value))
    )
    return isinstance(value, list) and not is_one_list


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _axes_of(grid: dict[str, Any]) -> dict[str, list[Any]]:
    axes = {
        key: value if _is_axis(key, value) else [value] for key, value in grid.items() if key not in _Runs.model_fields
    }
    if not all(isinstance(name, str) for name in axes.get("model", [None])):
        raise InputError("every [[grid]] needs a `model`, given as text")
    for key, values in axes.items():
        if not values or len({repr(value) for value in values}) < len(values):
            raise InputError(f"{key}: an axis needs at least one value, and no value twice")
    return axes


def python_value(value: Any) -> Any:
    """TOML has no None and no tuples."""
    if isinstance(value, list):
        return tuple(map(python_value, value))
    return None if value == "None" else value


def _configuration(
    point: dict[str, Any], factory: Factory, allowed: list[str] | None, runs: _Runs, folder: Path
) -> Configuration:
    settings = {key: python_value(value) for key, value in point.items() if key != "model"}
    split = {key: settings.pop(key) for key in SplitSettings.model_fields if key in settings}
    # scikit-learn has a `loss` and a `momentum` of its own.
    training_keys = [] if factory.is_sklearn else list(Training.model_fields)
    procedure = Procedure() if factory.is_sklearn else Procedure.take_from(settings, folder, training_keys)
    training = validated(Training, {key: settings.pop(key) for key in training_keys if key in settings})
    for key in settings:
        if allowed is not None and key not in allowed:
            known = [*allowed, *training_keys, *SplitSettings.model_fields, *_Runs.model_fields, "step", "pretrained"]
            raise unknown(f"setting for model '{factory.name}':", key, known)
    if runs.keep_epochs and (factory.is_sklearn or max(runs.keep_epochs) > training.epochs):
        raise InputError(f"keep_epochs: model '{factory.name}' has no epoch {max(runs.keep_epochs)}")
    return Configuration(
        factory=factory,
        arguments=settings,
        split=validated(SplitSettings, split),
        training=training,
        procedure=procedure,
        seeds=_seeds(runs),
        keep_epochs=tuple(sorted(set(runs.keep_epochs))),
        written=point,
    )


def validated[Settings: BaseModel](kind: type[Settings], values: dict[str, Any], prefix: str = "") -> Settings:
    """The settings, or an error that names the key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        key = prefix + str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            raise unknown("key", key, [prefix + name for name in kind.model_fields]) from error
        if fault["type"] == "missing":
            raise InputError(f"the key '{key}' is missing") from error
        raise InputError(f"{key}: {fault['msg'].removeprefix('Input ')}, not {repr(fault['input'])[:60]}") from error
