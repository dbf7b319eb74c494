"""Know that a run has nothing to do without importing torch or opening its data."""

import json
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from ..reports import read_results
from ..zoo.support.files import write_if_changed
from ..zoo.support.fingerprints import digest
from ..zoo.support.suites import SUITES
from .outcome import Outcome
from .settings import Settings

_SOURCE = Path(__file__).parents[1]
_RESULTS = ("*/*.csv", "*/manifest.json", "*/earlier/*", "store/records/*", "store/sets/*", "store/format.json")
# The `paper` suite reads a folder of images, which can change unseen.
_PINNED = {name for suite, zoos in SUITES.items() if suite != "paper" for name in (suite, *zoos)}


def _stamp(zoos: list[object], settings: Settings) -> str | None:
    """Changes with the request, and with any file of gapbench or of the results. None if other code has a say."""
    if not all(isinstance(zoo, str) and zoo in _PINNED for zoo in zoos):
        return None
    if settings.plugins or metadata.entry_points(group="gapbench.measures"):
        return None
    files = [path for part in ("bench", "measures", "reports", "zoo") for path in (_SOURCE / part).rglob("*.*")]
    files += [path for pattern in _RESULTS for path in Path(settings.out).glob(pattern)]
    statuses = {path: path.stat() for path in sorted(files) if path.suffix != ".pyc"}
    return digest(zoos, settings, [(path.name, one.st_size, one.st_mtime_ns) for path, one in statuses.items()])


def _path(settings: Settings) -> Path:
    return Path(settings.out, "store", "finished.json")


def note_as_finished(zoos: list[object], settings: Settings, outcome: Outcome) -> None:
    """Call it while the store is locked, and only if all the measures were built in."""
    if not outcome.failures and (stamp := _stamp(zoos, settings)):
        note = {"stamp": stamp, "folders": [results.name for results in outcome.results], "measures": outcome.measures}
        write_if_changed(_path(settings), json.dumps(note).encode())


def outcome_if_finished(zoos: list[object], settings: Settings) -> Outcome | None:
    """If the last run was this very one, and nothing has been touched since."""
    if "gapbench.measures" in sys.modules:  # this process may have defined measures of its own
        return None
    with suppress(OSError, ValueError, KeyError, TypeError):
        note = json.loads(_path(settings).read_bytes())
        if note["stamp"] == _stamp(zoos, settings):
            return Outcome([read_results(Path(settings.out, name)) for name in note["folders"]], note["measures"])
    return None
