"""The measures of a run, each with its options and the key that its values are stored under."""

import inspect
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import cloudpickle
import joblib

from ...measures import evaluation
from ...measures.registry import Measure, registered, select
from ...measures.variants import Variant, variants_of
from ...reports.result_files import changed_run_settings
from ...zoo.support.errors import InputError, describe
from ...zoo.support.fingerprints import digest, fingerprint, is_installed
from ...zoo.support.names import settings_text
from ...zoo.support.user_code import UserFile
from ..settings import Settings
from .store import Fact


@dataclass(frozen=True)
class Column:
    measure: Measure
    options: dict[str, Any]
    entry: Fact
    """Its description in the store and in a manifest."""

    @property
    def name(self) -> str:
        return self.entry["name"]

    @property
    def key(self) -> str:
        return self.entry["key"]


def columns_for(settings: Settings) -> tuple[list[Column], list[UserFile]]:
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
    of_file = cache(partial(_code_in, plugins=files))
    columns = []
    for found, variants in zip(measures, variants_of(measures, settings.options, settings.budget), strict=True):
        code = digest(of_file(Path(evaluation.__file__)), of_file(found.file), _state(found))
        columns += [Column(found, variant.options, _entry(found, variant, code, settings)) for variant in variants]
    return columns, files


def _code_in(path: Path, plugins: list[UserFile]) -> str:
    """The file's code, with the data files that it read when it was imported."""
    if not path.is_file():
        return ""
    importers = [plugin for plugin in plugins if any(plugin.path.parent / name == path for name, _ in plugin.sources)]
    return digest(fingerprint(path), sorted({read for plugin in importers for read in plugin.read_at_import.values()}))


def _entry(found: Measure, variant: Variant, code: str, settings: Settings) -> Fact:
    options = _plain(variant.options)
    shared = {"seed": settings.seed, "budget": float(settings.budget), "features": settings.features}
    return described(found, options, shared, swept=variant.swept) | {
        "name": variant.name,
        "code": code,
        "key": digest(found.name, code, options, shared),
    }


def described(found: Measure, options: Fact, shared: Fact, swept: Sequence[str] = ()) -> Fact:
    """What tables need to know of a column. Its `settings` are those that are not at their defaults."""
    defaults = _plain(found.options({}, shared["budget"]))
    changed = {name: value for name, value in options.items() if name in swept or value != defaults.get(name)}
    if changed.keys() & found.budgets:  # which sets the precision to 0, so that goes without saying
        changed = {name: value for name, value in changed.items() if name not in found.precisions or value}
    return {
        "measure": found.name,
        **{name: getattr(found, name) for name in ("direction", "family", "per_example", "summary")},
        "title": found.title,
        "needs": list(found.needs),
        "definition": found.doc,
        "options": options,
        **shared,
        "settings": settings_text(changed | changed_run_settings(shared)),
    }


def _plain(options: dict[str, Any]) -> Fact:
    return json.loads(json.dumps(options, default=_name_of))


def measures_in(file: UserFile) -> list[Measure]:
    """Load a plugin, and return the measures that it or its siblings define."""
    module = file.load()
    homes = {file.path.parent / name for name, _ in file.sources}
    current = [found for found in registered().values() if found.file in homes]
    if not (found := [one for one in current if one.file != file.path or one.function.__globals__ is vars(module)]):
        raise InputError(
            f"{file.path} defines no measure. Put @measure above a function; `bench new` writes an example"
        )
    return found


def _state(found: Measure) -> str:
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
    return digest(buffer.getvalue(), sorted(map(fingerprint, pickler.files)))


class _NotingPickler(cloudpickle.Pickler):
    """A pickle only names what can be imported, so this notes the user's files that it names."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer)
        self.files: set[Path] = set()

    def reducer_override(self, obj: Any) -> Any:
        module = inspect.getmodule(obj) if inspect.ismodule(obj) or callable(obj) else None
        path = Path(getattr(module, "__file__", None) or "")
        if module and module.__name__ != "__main__" and path.suffix == ".py" and not is_installed(path):
            self.files.add(path)
        return super().reducer_override(obj)


def _name_of(option: Any) -> str:
    """An option that JSON cannot hold, in a form that is the same in every process."""
    return f"{option.__module__}.{option.__name__}" if hasattr(option, "__name__") else str(joblib.hash(option))
