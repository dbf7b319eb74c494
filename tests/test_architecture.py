import ast
import doctest
import graphlib
import importlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {"zoo": set(), "measures": {"zoo"}, "reports": {"zoo"}, "bench": {"zoo", "measures", "reports"}}
SOURCES = sorted(path.relative_to(ROOT) for folder in MAY_IMPORT for path in (ROOT / folder).rglob("*.py"))


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_flow_one_way(folder):
    imported = set()
    for path in (path for path in SOURCES if path.parts[0] == folder):
        for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level == len(path.parts):
                imported |= {node.module.split(".")[0]} if node.module else {alias.name for alias in node.names}
            if isinstance(node, ast.ImportFrom) and not node.level:
                assert not node.module.startswith("gapbench"), f"{path} must import relatively"
    assert imported - {folder} <= MAY_IMPORT[folder]


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(("gapbench", *path.parent.parts)) for path in SOURCES}


def test_every_package_says_what_belongs_in_it():
    for folder in {path.parent for path in SOURCES}:
        assert ast.get_docstring(ast.parse((ROOT / folder / "__init__.py").read_bytes())), folder


def modules_imported_by(path):
    """Also inside functions and for type checking. A package's `__init__` only passes names on."""
    for node in ast.walk(ast.parse((ROOT / path).read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.level:
            stem = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            files = [stem / f"{alias.name}.py" for alias in node.names] + [Path(f"{stem}.py")]
            yield from (file for file in files if file in SOURCES)


def test_no_imports_run_in_a_circle():
    order = graphlib.TopologicalSorter({path: set(modules_imported_by(path)) for path in SOURCES}).static_order()
    assert sorted(order) == SOURCES


def test_model_sets_and_the_store_know_nothing_of_the_engine():
    for path in (path for path in SOURCES if path.parent.name in ("model_sets", "store")):
        assert [one for one in modules_imported_by(path) if one.parent.name == "engine"] == [], path


def test_tables_and_help_do_not_import_torch():
    code = (
        "import sys, gapbench.bench.cli; assert 'pandas' not in sys.modules;"
        "import gapbench.bench.cli.printing, gapbench.bench.reporting, gapbench.reports.display.figures;"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("path", [path for path in SOURCES if b">>>" in (ROOT / path).read_bytes()], ids=str)
def test_examples_in_docstrings(path):
    failed, tried = doctest.testmod(importlib.import_module(".".join(("gapbench", *path.with_suffix("").parts))))
    assert tried and not failed
