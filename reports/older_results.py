"""Read the manifests of earlier formats as if today's release had written them."""

from typing import Any

from ..zoo.support.fingerprints import digest
from ..zoo.support.names import settings_text
from .columns import built_in_code, changed_run_settings, column_key
from .known_measures import known_measures

# How the last release of format 2 began the hash of each family's code. Python 3.12 and 3.13 gave the second half.
_CODE_OF_VERSION_1 = """
    fac54bdb 8a44b9c3 476abb2e 7bf4e6ae 5b5862d5 6c30265a 2de3aee9 32bf3aa2
    d273de7a 8bb9fe4b 67f48472 d4f1dbe5 c8e12bd1 04e38683 7f06159b f41a0cb4
    296cf306 1e2b4b7d 30fe56b4 86267a48 b5a40ca8 3b03f17b 8d060576 010189bd
    5eeb4569 00a614a9 421d5c9c ec957caf 45527f04 16deb695 0a37791d a9350b4b
""".split()


def manifest_of_format(version: int, manifest: dict[str, Any]) -> dict[str, Any]:
    columns = manifest["measures"]
    if version == 2:
        return manifest | {"measures": {name: column_of_format_2(column) for name, column in columns.items()}}
    columns = {name: column_of_format_1(name, column) for name, column in columns.items()}
    return manifest | {"kind": "zoo" if "spec" in manifest else "checkpoints", "row_columns": [], "measures": columns}


def column_of_format_2(column: dict[str, Any]) -> dict[str, Any]:
    """Format 2 knew a built-in measure by a hash of its code, and gave one key to a plugin whatever files it read."""
    known = {} if column["family"] == "plugins" else known_measures().get(column["measure"], {})
    column = column | {"estimates": known.get("estimates"), "counts": known.get("counts", list(column["options"]))}
    if column["code"][:8] in _CODE_OF_VERSION_1:
        column["code"] = built_in_code(1)
        return column | {"key": column_key(column)}
    return column | {"key": digest(column["key"], column["reads"])} if column.get("reads") else column


def column_of_format_1(name: str, column: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had one column for each measure, and did not say which options were at their defaults."""
    known = known_measures().get(name, {})
    # Sample counts follow the budget, so only at a budget of 1 do they show what the user changed.
    defaults = known.get("options", {}) if column["budget"] == 1 else {}
    changed = {key: value for key, value in column["options"].items() if value != defaults.get(key, value)}
    settings = settings_text(changed | changed_run_settings(column))
    return known | column | {"name": name, "measure": name, "settings": settings}
