"""A zoo's result files: everything that tables and the report are built from."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..zoo.support.delimited import from_csv, read_bytes, to_csv
from ..zoo.support.errors import InputError
from ..zoo.support.names import named
from ..zoo.support.suites import SUITES
from .older_results import manifest_of_format

FORMAT = 3
MANIFEST = "manifest.json"
_TABLES = ("results.csv", "models.csv", "details.csv")
FILE_NAMES = (*_TABLES, MANIFEST)
EARLIER = "earlier"
"""The folder, inside a set's own, for the models that the set no longer holds."""
_TEXT = ["model", "kind", "status", "reason", "measure", "weights", "device", "id", "validation_mistakes"]


@dataclass(frozen=True)
class Results:
    """
    Attributes:
        table: results.csv, a row a model: hyperparameters, errors, the gap and a column a measure.
        models: models.csv, a row a model: its kind, status, losses, steps and training time.
        details: details.csv, a row a model and measure: status, reason, standard error and time.
        manifest: what made them: the spec, versions, and each measure's direction, options and seed.
    """

    table: pd.DataFrame
    models: pd.DataFrame
    details: pd.DataFrame
    manifest: dict[str, Any]

    @property
    def name(self) -> str:
        return self.manifest["zoo"]

    @property
    def moves_one_at_a_time(self) -> bool:
        """Whether its zoo's file has a table `vary`."""
        grids = self.manifest.get("spec", {}).get("grid", [])
        return any("vary" in grid for grid in (grids if isinstance(grids, list) else [grids]))

    def files(self) -> dict[str, bytes]:
        """The files to write, the manifest last: its checksums vouch for the others."""
        frames = self.table, self.models, self.details
        files = {name: to_csv(frame).encode() for name, frame in zip(_TABLES, frames, strict=True)}
        manifest = self.manifest | {"format": FORMAT, "files": {name: file_checksum(c) for name, c in files.items()}}
        manifest["checksum"] = _manifest_checksum(manifest)
        return files | {MANIFEST: (json.dumps(manifest, indent=1, ensure_ascii=False) + "\n").encode()}


def file_checksum(content: bytes) -> str:
    # git may change line ends when published results are checked out.
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _manifest_checksum(manifest: dict[str, Any]) -> str:
    return file_checksum(json.dumps({k: v for k, v in manifest.items() if k != "checksum"}, sort_keys=True).encode())


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} was edited or damaged. Running the zoo again rewrites it and keeps your copy; "
        "`bench score` reads an edited table"
    )


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(read_bytes(path))
        version = int(manifest["format"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise _damaged(path) from error
    if version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer gapbench; this one reads format {FORMAT}")
    if manifest.get("checksum") != _manifest_checksum(manifest):
        raise _damaged(path)
    return manifest if version == FORMAT else manifest_of_format(version, manifest)


def mistakes_text(wrong: np.ndarray) -> str:
    """Which rows a model got wrong, in hexadecimal with a bit for each. The `x` keeps it text in a spreadsheet."""
    return "x" + np.packbits(wrong).tobytes().hex()


def mistakes_in(text: str, rows: int) -> np.ndarray:
    return np.unpackbits(np.frombuffer(bytes.fromhex(text[1:]), np.uint8), count=rows).astype(bool)


def _read_table(folder: Path, name: str, manifest: dict[str, Any]) -> pd.DataFrame:
    content = read_bytes(folder / name)
    if file_checksum(content) != manifest["files"][name]:
        raise _damaged(folder / name)
    if name == "results.csv":
        return from_csv(content, ["model", *(f"hp.{axis}" for axis in manifest["axes"])])
    return from_csv(content, _TEXT + manifest["row_columns"])


def read_results(folder: Path | str) -> Results:
    manifest = read_manifest(Path(folder))
    table, models, details = (_read_table(Path(folder), name, manifest) for name in _TABLES)
    return Results(table, models, details, manifest)


def read_beside(folder: Path) -> Results | None:
    """The result files apart from results.csv, which may have been edited, if they are intact."""
    try:
        manifest = read_manifest(folder)
        models, details = (_read_table(folder, name, manifest) for name in _TABLES[1:])
    except InputError:
        return None
    return Results(pd.DataFrame(), models, details, manifest)


def intact_results(folder: Path) -> Results | None:
    try:
        return read_results(folder)
    except InputError:
        return None


def vouched_checksums(folder: Path) -> list[str]:
    """Of an intact manifest and of the files that it lists: proof that gapbench wrote them."""
    try:
        return [*read_manifest(folder)["files"].values(), file_checksum(read_bytes(folder / MANIFEST))]
    except InputError:
        return []


def _is_ours(folder: Path) -> bool:
    """Other tools write files named manifest.json too. A damaged one of ours is known by the tables beside it."""
    return all((folder / name).is_file() for name in _TABLES) or bool(vouched_checksums(folder))


def result_folders(out: Path | str, zoos: list[str] | None = None) -> list[Path]:
    """The folders of the named zoos or suites under `out`, or of all that have results."""
    folders = {
        path.parent.name: path.parent for path in sorted(Path(out).glob(f"*/{MANIFEST}")) if _is_ours(path.parent)
    }
    if not folders:
        raise InputError(f"there are no results in {out}. `bench run` makes them")
    if not zoos:
        return list(folders.values())
    zoos = [zoo for name in zoos for zoo in ([name] if name in folders else SUITES.get(name, [name]))]
    return [folders[name] for name in dict.fromkeys(named(zoo, folders, f"zoo in {out}") for zoo in zoos)]
