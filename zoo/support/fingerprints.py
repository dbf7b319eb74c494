"""What identifies code: a file and the files it imports, less comments, docstrings and layout."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

_FIRST_PARTY = Path(__file__).resolve().parents[2]


class Parsed(NamedTuple):
    digest: str
    imports: list[tuple[int, str]]
    """The (level, dotted name) of each."""


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, but without descending into expressions, which are most of the nodes."""
    yield node
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield from _statements(child)


def imports_in(tree: ast.AST) -> Iterator[tuple[int, str]]:
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}".strip(".")) for alias in node.names)


def _without_docstring(node: ast.Module | ast.ClassDef | ast.FunctionDef) -> list[ast.stmt]:
    has_docstring = ast.get_docstring(node, clean=False) is not None
    statements = node.body[1:] if has_docstring else node.body
    return statements or [ast.Pass()]


@cache
def parse_source(source: bytes) -> Parsed:
    tree = ast.parse(source)
    for node in _statements(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            node.body = _without_docstring(node)
    return Parsed(digest(ast.unparse(tree)), list(imports_in(tree)))


def is_installed(path: Path) -> bool:
    """Libraries are not followed: their versions are recorded instead."""
    return bool({"site-packages", "dist-packages"} & set(path.parts)) or path.is_relative_to(Path(ast.__file__).parent)


def is_first_party(path: Path) -> bool:
    return any(path.is_relative_to(_FIRST_PARTY / part) for part in ("bench", "measures", "reports", "zoo"))


def _own_folders(path: Path, folder: Path, name: str) -> list[Path]:
    """Where an absolute import is the user's own code: in the file's package, beside it, or else on the path."""
    root = next(parent for parent in path.parents if not (parent / "__init__.py").exists())
    if path.is_relative_to(root / name):
        return [root]
    if not is_installed(folder) and ((folder / name).is_dir() or (folder / f"{name}.py").is_file()):
        return [folder]
    try:
        spec = None if name in sys.stdlib_module_names else find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    places = spec.submodule_search_locations or [spec.origin or ""]
    return [Path(place).resolve().parent for place in places if place and not is_installed(Path(place).resolve())]


@cache
def _first_party_files(path: Path) -> tuple[Path, ...]:
    return tuple(_files_imported_by(path, None))


def _files_imported_by(path: Path, folder: Path | None) -> Iterator[Path]:
    for level, name in parse_source(path.read_bytes()).imports:
        parts = name.split(".")
        if level:
            starts = [(path.parents[level - 1], parts), (path.parents[level - 1], ["__init__"])]
        elif parts[0] == "gapbench":
            starts = [(_FIRST_PARTY, parts[1:])]
        else:
            starts = [(start, parts) for start in _own_folders(path, folder, parts[0])] if folder else []
        for start, rest in starts:
            stems = [start.joinpath(*rest[:depth]) for depth in range(1, len(rest) + 1)]
            candidates = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__init__.py")]
            yield from filter(Path.is_file, candidates)


def import_closure(path: Path) -> set[Path]:
    """A file with the user's and gapbench's modules that it imports, directly or not."""
    found, waiting = set(), [path := path.resolve()]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _first_party_files(file) if is_first_party(file) else _files_imported_by(file, path.parent)
    return found


def own_files(path: Path) -> list[Path]:
    """A user's file, with the modules that it imports apart from libraries and gapbench."""
    return sorted(file for file in import_closure(path) if not is_first_party(file))


def fingerprint(path: Path, *, with_gapbench: bool = False) -> str:
    """Changes when the code in `path` or in its imports does, and not when the files move.

    Take it after importing the file, which may add to the path that its imports are found on.
    """
    path = path.resolve()
    files = import_closure(path) if with_gapbench else own_files(path)
    code = {file: parse_source(file.read_bytes()).digest for file in files}
    if len(helpers := code.keys() - {path}) < 2:
        return digest(sorted(code.values()))
    # Two helpers could swap their contents, so their names count too.
    names = {
        file: file.relative_to(path.parent if file.is_relative_to(path.parent) else file.parent) for file in helpers
    }
    return digest(code.get(path), sorted((name.as_posix(), code[file]) for file, name in names.items()))
