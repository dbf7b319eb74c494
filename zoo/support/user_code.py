"""Users' Python files: importing them, here or in another process."""

import ast
import atexit
import importlib.util
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .errors import InputError, describe
from .fingerprints import digest, fingerprint, import_closure, imports_in, is_first_party
from .names import unknown
from .reads import file_digest, files_named_in, watching_reads

# A data file beside the code travels with it to other machines, up to this size.
_LARGEST_SENT = 2**20


class _Import(NamedTuple):
    file: "UserFile"
    module: ModuleType
    read_at_import: dict[Path, str]
    """The digest of each data file that it read."""
    read_so_far: dict[Path, str]


_loaded: dict[Path, _Import] = {}
_sibling_sources: dict[str, tuple[Path, bytes]] = {}


@dataclass(frozen=True)
class UserFile:
    """A Python file with the siblings it imports, as read at one moment. It pickles to any machine."""

    path: Path
    sources: tuple[tuple[Path, bytes], ...]
    data: tuple[tuple[Path, bytes], ...] = field(default=(), compare=False)
    """The small files beside it that it is known to read."""

    @classmethod
    def read(cls, path: Path | str) -> "UserFile":
        path = Path(path).expanduser().resolve()
        if not path.is_file():
            raise InputError(f"no such file: {path}")
        _forget_if_its_data_changed(path)
        try:
            files = sorted(file for file in import_closure(path) if file.is_relative_to(path.parent))
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{path} or a file it imports is not valid Python: {describe(error)}") from error
        own = [file for file in files if file == path or not is_first_party(file)]
        return cls(path, tuple((f.relative_to(path.parent), f.read_bytes()) for f in own))

    def load(self) -> ModuleType:
        """Import it under a name of its own, so that a `measures.py` hides nothing."""
        if self.path not in _loaded or _loaded[self.path].file != self:
            _loaded.pop(self.path, None)
            with watching_reads() as reads:
                module = self._import(self._folder())
            for _, source in self.sources:
                reads.update(files_named_in(source, self.path.parent))
            _loaded[self.path] = _Import(self, module, reads, dict(reads))
        return _loaded[self.path].module

    @property
    def read_at_import(self) -> dict[Path, str]:
        self.load()
        return _loaded[self.path].read_at_import

    @property
    def read_so_far(self) -> dict[Path, str]:
        """Whoever calls its functions adds the files that they read."""
        self.load()
        return _loaded[self.path].read_so_far

    def with_data(self) -> "UserFile":
        """Ready for a machine that lacks the files it reads."""
        home = self.path.parent
        beside = [path for path in self.read_so_far if path.is_relative_to(home) and path.is_file()]
        small = [path for path in beside if path.stat().st_size <= _LARGEST_SENT]
        return replace(self, data=tuple((path.relative_to(home), path.read_bytes()) for path in small))

    def function(self, name: str) -> Callable[..., Any]:
        found = {key: value for key, value in vars(self.load()).items() if callable(value)}
        if name not in found:
            raise unknown(f"function in {self.path.name}", name, found)
        return found[name]

    def _folder(self) -> Path:
        """Where the files are: at home, or, on another machine or after an edit, in a copy."""
        home, files = self.path.parent, self.sources + self.data
        if all((home / name).is_file() and (home / name).read_bytes() == text for name, text in files):
            return home
        copy = Path(tempfile.mkdtemp(prefix="gapbench-"))
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        for name, text in files:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(text)
        return copy

    def _import(self, folder: Path) -> ModuleType:
        self._forget_stale_siblings(folder)
        name = f"gapbench_user_{digest(self.path)}"
        spec = importlib.util.spec_from_file_location(name, folder / self.path.name)
        if spec is None:
            raise InputError(f"{self.path} is not a .py file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
        importlib.invalidate_caches()
        # Bytecode is checked by size and whole seconds, so it can hide a quick edit.
        writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            # Standard output is for tables.
            with redirect_stdout(sys.stderr):
                exec(
                    compile(dict(self.sources)[Path(self.path.name)], spec.origin or name, "exec"),
                    vars(module),
                )
        except (Exception, SystemExit) as error:
            raise InputError(f"{self.path} failed to import: {describe(error)}") from error
        finally:
            sys.dont_write_bytecode = writes_bytecode
        return module

    def _forget_stale_siblings(self, folder: Path) -> None:
        """Two folders may each have a `helper.py`, and a notebook may have imported an older one."""
        current = {
            ".".join(name.with_suffix("").parts).removesuffix(".__init__"): (folder / name, text)
            for name, text in self.sources
            if name != Path(self.path.name)
        }
        if any(_sibling_sources.get(name, source) != source for name, source in current.items()):
            for name in current:
                sys.modules.pop(name, None)
        _sibling_sources.update(current)


def _forget_if_its_data_changed(path: Path) -> None:
    """In a notebook, the module and its siblings may still hold what they read from the earlier file."""
    if path in _loaded and any(file_digest(file) != known for file, known in _loaded[path].read_so_far.items()):
        del _loaded[path]
        for name, (file, _) in _sibling_sources.items():
            if file.is_relative_to(path.parent):
                sys.modules.pop(name, None)


@dataclass(frozen=True)
class UserFunction:
    """A function named as `FILE.py:name`."""

    file: UserFile
    name: str
    identity: str

    @classmethod
    def parse(cls, reference: str, folder: Path = Path()) -> "UserFunction":
        path, _, name = reference.rpartition(":")
        if not path.endswith(".py") or not name.isidentifier():
            raise InputError(f"'{reference}' is not of the form FILE.py:function")
        file = UserFile.read(folder / Path(path).expanduser())
        file.function(name)
        return cls(file, name, digest(fingerprint(file.path), name))

    @property
    def function(self) -> Callable[..., Any]:
        return self.file.function(self.name)


def check_compatible(files: list[UserFile]) -> None:
    """Two files may each import a `helper` of their own at the top. Inside a function, both would get the last."""
    homes: dict[str, set[Path]] = {}
    late: set[str] = set()
    for file in files:
        for name, source in file.sources:
            homes.setdefault(name.parts[0].removesuffix(".py"), set()).add(file.path.parent)
            functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
            late |= {imported.partition(".")[0] for function in functions for _, imported in imports_in(function)}
    if clashes := sorted(name for name in late if len(homes.get(name, ())) > 1):
        folders = " and ".join(map(str, sorted(homes[clashes[0]])))
        raise InputError(f"{folders} each have a '{clashes[0]}' that is imported inside a function. Rename one")
