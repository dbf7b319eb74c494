"""Notice that a plugin's values have changed though its code looks the same, and give it a new revision.

The data files that it was seen to read are compared. Whatever else it depends on, such as a helper that it finds by a
glob, shows when one of its stored values is computed again.
"""

import math

from ...zoo.support.reads import file_digest
from ..store.folders import ModelInfo
from ..store.records import Value
from ..store.store import Store
from .columns import Request

_RELATIVE_TOLERANCE = 1e-4
_STANDARD_ERRORS = 4


def _reads_by_revision(store: Store, column: Request) -> dict[int, dict[str, str]]:
    reads: dict[int, dict[str, str]] = {}
    for other in (other for folder in store.folders.values() for other in folder.columns):
        if (other.measure, other.code) == (column.measure, column.code):
            reads.setdefault(other.revision, {}).update(other.reads)
    return reads


def at_current_revision(store: Store, column: Request) -> Request:
    """The latest revision, or an earlier one whose data files are back as they were, or else a new one."""
    if column.function.built_in or not (known := _reads_by_revision(store, column)):
        return column
    for revision, reads in sorted(known.items(), reverse=True):
        is_unchanged = all(file_digest(column.function.file.parent / name) == reads[name] for name in reads)
        if is_unchanged and (reads or revision == max(known)):
            return column.at_revision(revision, reads)
    return at_new_revision(store, column)


def at_new_revision(store: Store, column: Request) -> Request:
    return column.at_revision(1 + max(_reads_by_revision(store, column), default=column.revision), {})


def models_to_check(store: Store, models: list[ModelInfo], column: Request) -> list[ModelInfo]:
    """Those with a stored value, the most telling first: 0 would hide a change of scale, and a refusal any change."""
    stored = [(value, model) for model in models if (value := store.value(model, column)) and value.status != "error"]
    stored.sort(key=lambda pair: (-abs(pair[0].value) if pair[0].status == "ok" else 1, -pair[0].seconds))
    return [model for _, model in stored]


def is_repeated(stored: Value, again: Value) -> bool:
    """Another device makes other random draws."""
    if again.status != stored.status:
        return False
    noise = (
        _STANDARD_ERRORS * math.hypot(stored.stderr, again.stderr) if stored.device not in (None, again.device) else 0
    )
    allowed = 1e-12 if math.isnan(noise) else max(noise, 1e-12)
    return stored.status != "ok" or math.isclose(
        stored.value, again.value, rel_tol=_RELATIVE_TOLERANCE, abs_tol=allowed
    )
