"""What tells one column of values from another, in the store and in result files alike."""

from collections.abc import Mapping
from typing import Any

from ..zoo.support.fingerprints import digest

RUN_SETTINGS = {"budget": 1.0, "seed": 0, "features": None}
"""What a run sets for all its measures, with the defaults."""


def changed_run_settings(column: Mapping[str, Any]) -> dict[str, Any]:
    return {name: column[name] for name, default in RUN_SETTINGS.items() if column[name] != default}


def built_in_code(version: int) -> str:
    return f"version {version}"


def column_key(column: Mapping[str, Any]) -> str:
    """Equal for two columns only if their values are."""
    settings = sorted(column["options"].items()), [column[name] for name in RUN_SETTINGS]
    return digest(column["measure"], column["code"], column.get("revision", 0), settings)
