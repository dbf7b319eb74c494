"""Which folder a model set's results go to."""

import os
import re
from itertools import chain, count
from pathlib import Path

from ...reports.result_files import FILE_NAMES, intact_results
from .folders import Folder, ModelInfo
from .store import Store
from .upgrade import models_in


def find_folder(store: Store, name: str, origin: list[Path], models: list[ModelInfo]) -> Folder:
    """The folder that these models continue, or else a new one that holds nobody else's files."""
    relative = sorted(Path(os.path.relpath(path.resolve(), store.out.resolve())).as_posix() for path in origin)
    candidates = [folder for folder in store.folders.values() if folder.asked_name == name]
    # The result files outlive a store that is deleted or damaged.
    if name not in store.folders:
        if results := intact_results(store.out / name):
            candidates.append(Folder(name, name, models=models_in(results)))
        elif store.path("sets", name, "json").exists():
            candidates.append(Folder(name, name, relative))
    matches = [folder for folder in candidates if folder.origin == relative]
    matches += [folder for folder in candidates if _is_continued(store, folder, relative, models)]
    found = matches[0] if matches else Folder(_free_name(store, name, origin), name)
    found.origin, store.folders[found.name] = relative, found
    return found


def _is_continued(store: Store, folder: Folder, origin: list[str], models: list[ModelInfo]) -> bool:
    """Whether a set that came from other paths is this one all the same."""
    if folder.origin is None:
        return bool({model.label for model in folder.models} & {model.label for model in models})
    before, now = {model.id for model in folder.models}, {model.id for model in models}
    has_moved = bool(folder.origin) and not any((store.out / path).exists() for path in folder.origin)
    has_more_files = bool(folder.origin) and set(folder.origin) <= set(origin)
    return before == now or (bool(before & now) and (has_moved or has_more_files))


def _free_name(store: Store, name: str, origin: list[Path]) -> str:
    def is_free(candidate: str) -> bool:
        path = store.out / candidate
        has_files = path.is_file() or any((path / file).exists() for file in FILE_NAMES)
        return not has_files and candidate not in store.folders and not store.path("sets", candidate, "json").exists()

    preferred = [name]
    if origin:
        home = origin[0].resolve() if origin[0].is_dir() else origin[0].resolve().parent
        if (hint := re.sub(r"\W+", "-", home.name)[:40].strip("-")) and hint != name:
            preferred.append(f"{name}-{hint}")
    return next(filter(is_free, chain(preferred, (f"{name}-{number}" for number in count(2)))))
