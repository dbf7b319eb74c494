"""`bench list`, `new` and `check`: the catalogue, a first plugin to add to it, and a test of that plugin."""

import builtins
import keyword
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..measures.conformance import check
from ..measures.registry import RESERVED, registered
from ..zoo.spec import read_zoo
from ..zoo.support.errors import InputError
from ..zoo.support.suites import SUITES
from ..zoo.support.user_code import UserFile
from .engine.columns import measures_in

__all__ = ["catalogue", "check", "new_plugin", "zoos"]

_TEMPLATE = Path(__file__).parent / "templates" / "plugin.py.txt"


def catalogue(plugins: Sequence[Path | str] = ()) -> pd.DataFrame:
    """A row a measure: `family`, `direction`, `models`, `needs`, `options`, `summary` and its `definition`."""
    for plugin in plugins:
        measures_in(UserFile.read(plugin))
    rows = {
        name: {
            "family": found.family,
            "direction": found.direction,
            "models": found.applies_to,
            "needs": ", ".join(found.needs),
            "options": ", ".join(f"{option}={default!r}" for option, default in found.defaults.items()),
            "summary": found.summary,
            "definition": found.doc,
        }
        for name, found in registered().items()
    }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("measure")


def new_plugin(name: Path | str) -> Path:
    """Write `NAME.py`, holding a working measure of that name."""
    path = Path(str(name).removesuffix(".py") + ".py")
    function = path.stem.replace("-", "_")
    if not function.isidentifier() or keyword.iskeyword(function):
        raise InputError(f"'{path.stem}' cannot name a Python function: use letters, digits and _")
    template = _TEMPLATE.read_text("utf-8")
    if function in (*registered(), *RESERVED, *dir(builtins), "torch", "measure", "mean_of"):
        raise InputError(f"the name '{function}' is taken: choose another")
    if path.exists():
        raise InputError(f"{path} exists already, and is left as it is")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(template.replace("NAME.py", path.name).replace("NAME", function), "utf-8")
    return path


def zoos() -> pd.DataFrame:
    """A row a built-in zoo: its `version`, `models`, `suites` and `description`."""
    rows = {
        spec.name: {
            "version": spec.version,
            "models": sum(len(configuration.seeds) for configuration in spec.configurations),
            "suites": ", ".join(suite for suite, members in SUITES.items() if spec.name in members),
            "description": spec.description,
        }
        for spec in map(read_zoo, dict.fromkeys(name for members in SUITES.values() for name in members))
    }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("zoo")
