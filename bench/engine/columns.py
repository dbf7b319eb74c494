"""The columns that a run asks for, each with the key that its values are stored under."""

import inspect
import io
import json
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import cloudpickle
import joblib

from ...measures.registry import Measure, registered, select
from ...measures.variants import Variant, variants_of
from ...reports.columns import built_in_code, changed_run_settings, column_key
from ...zoo.support.errors import InputError, describe
from ...zoo.support.fingerprints import digest, fingerprint, is_installed
from ...zoo.support.names import settings_text
from ...zoo.support.user_code import UserFile
from ..settings import Settings
from ..store.folders import Column


@dataclass(frozen=True, kw_only=True)
class Request(Column):
    """A column with what it takes to compute it. Unlike `options`, the `arguments` need not be plain JSON."""

    function: Measure
    arguments: dict[str, Any]

    def at_revision(self, revision: int, reads: dict[str, str]) -> "Request":
        return replace(self, revision=revision, reads=reads, key=column_key(vars(self) | {"revision": revision}))


def columns_for(settings: Settings) -> tuple[list[Request], list[UserFile]]:
    """Import the plugins and check every name and option, before any work is done."""
    files = list({file.path: file for file in map(UserFile.read, settings.plugins)}.values())
    own = [found.name for file in files for found in measures_in(file)]
    named = [settings.measures] if isinstance(settings.measures, str) else settings.measures
    measures = select(None if named is None else [*named, *own])
    # A plugin that an earlier call in this process loaded is still registered, so its file must travel too.
    earlier = {found.file for found in measures if found.function.__module__.startswith("gapbench_user_")}
    files += [UserFile.read(path) for path in sorted(earlier - {file.path for file in files})]
    # Built-in measures go first, so that nothing a plugin does to its process can touch them.
    order = {name: i for i, name in enumerate(registered())}
    measures.sort(key=lambda found: (not found.built_in, order.get(found.name, len(order))))
    code_in, columns = cache(partial(_code_in, plugins=files)), []
    for found, variants in zip(measures, variants_of(measures, settings.options, settings.budget), strict=True):
        code = built_in_code(found.version)
        if not found.built_in:
            code = digest(code, code_in(found.file), _closure_of(found))
        columns += [_request(found, variant, code, settings) for variant in variants]
    return columns, files


def _request(found: Measure, variant: Variant, code: str, settings: Settings) -> Request:
    options, defaults = _as_json(variant.options), _as_json(found.options({}, settings.budget))
    changed = {name: value for name, value in options.items() if name in variant.swept or value != defaults[name]}
    if changed.keys() & found.budgets:  # which sets the precision to 0, so that goes without saying
        changed = {name: value for name, value in changed.items() if name not in found.precisions or value}
    shared = {"seed": settings.seed, "budget": float(settings.budget), "features": settings.features}
    identity = {"measure": found.name, "code": code, "options": options, **shared}
    return Request(
        name=variant.name,
        key=column_key(identity),
        settings=settings_text(changed | changed_run_settings(shared)),
        function=found,
        arguments=variant.options,
        **identity,
        **found.description,
    )


def _as_json(options: dict[str, Any]) -> dict[str, Any]:
    """An option that JSON cannot hold becomes a text that is the same in every process."""

    def name_of(option: Any) -> str:
        return f"{option.__module__}.{option.__name__}" if hasattr(option, "__name__") else str(joblib.hash(option))

    return json.loads(json.dumps(options, default=name_of))


def measures_in(file: UserFile) -> list[Measure]:
    """Load a plugin, and return the measures that it or its siblings define."""
    module, homes = file.load(), {file.path.parent / name for name, _ in file.sources}
    current = [found for found in registered().values() if found.file in homes]
    if found := [one for one in current if one.file != file.path or one.function.__globals__ is vars(module)]:
        return found
    raise InputError(f"{file.path} defines no measure. Put @measure above a function; `bench new` writes an example")


def _code_in(path: Path, plugins: list[UserFile]) -> str:
    """The file's code, with the data files that it read when it was imported."""
    if not path.is_file():
        return ""
    importers = [plugin for plugin in plugins if any(plugin.path.parent / name == path for name, _ in plugin.sources)]
    return digest(fingerprint(path), sorted({read for plugin in importers for read in plugin.read_at_import.values()}))


def _closure_of(found: Measure) -> str:
    """A notebook's function or a closure depends on values that no file holds, so it is known by its pickle."""
    function = inspect.unwrap(found.function)
    from_plugin_file = function.__module__.startswith("gapbench_user_")
    if from_plugin_file or (found.file.is_file() and function.__module__ != "__main__" and not function.__closure__):
        return ""
    pickler = _NotingPickler(buffer := io.BytesIO())
    try:
        pickler.dump(found.function)
    except Exception as error:
        raise InputError(f"the measure {found.name} cannot be sent to a worker: {describe(error)}") from error
    return digest(buffer.getvalue(), sorted((file.name, fingerprint(file)) for file in pickler.files))


class _NotingPickler(cloudpickle.Pickler):
    """A pickle only names what can be imported, so this notes the user's files that it names."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.files: set[Path] = set()

    def reducer_override(self, obj: Any) -> Any:
        module = inspect.getmodule(obj) if inspect.ismodule(obj) or callable(obj) else None
        path = Path(getattr(module, "__file__", None) or "")
        is_ours = module is None or module.__name__.partition(".")[0] in ("__main__", "gapbench")
        if not is_ours and path.suffix == ".py" and not is_installed(path):
            self.files.add(path)
        return super().reducer_override(obj)
