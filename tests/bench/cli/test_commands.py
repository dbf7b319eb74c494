"""The commands other than `run`, and the examples."""

import io
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from gapbench.bench import Settings, new_plugin, run
from gapbench.zoo.support.errors import InputError

TESTS = Path(__file__).parents[2]
EXAMPLES = TESTS.parent / "examples"


def test_a_new_plugin_passes_its_check_and_a_broken_one_does_not(bench, tmp_path):
    plugin = new_plugin(tmp_path / "mine")
    with pytest.raises(InputError, match="exists already"):
        new_plugin(tmp_path / "mine")
    plugin.write_text(plugin.read_text() + "\n@measure\ndef broken(model):\n    return model.absent\n")
    report = json.loads(bench("check", "mine.py", "--format", "json", status=1).stdout)
    assert [(row["measure"], row["passed"]) for row in report] == [("mine", True), ("broken", False)]


def test_an_installed_plugin_is_listed(bench, tmp_path):
    project = tomllib.loads((EXAMPLES / "plugin_package/pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["gapbench.measures"].items()
    (installed := tmp_path / "example-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: example\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[gapbench.measures]\n{name} = {module}\n")
    shutil.copy(EXAMPLES / "plugin_package" / f"{module}.py", tmp_path)
    listed = pd.read_csv(io.StringIO(bench("list", "--format", "csv").stdout)).set_index("measure")
    assert listed.loc["dead_units", ["family", "models"]].tolist() == ["plugins", "networks"] and len(listed) > 60


def test_the_version(bench):
    version = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())["project"]["version"]
    assert bench("--version").stdout == f"gapbench {version}\n"


def test_a_dry_run_through_the_command(bench, zoo, tmp_path):
    done = bench("run", "--zoo", zoo, "--measures", "margin,region_count", "--dry-run", "--format", "json")
    (plan,) = json.loads(done.stdout)
    assert (plan["zoo"], plan["to_train"], plan["values"]) == ("tiny", 7, 14) and not (tmp_path / "runs").exists()


def test_score_and_wrong_calls(bench, tmp_path):
    (tmp_path / "t.csv").write_text("gap;margin;lr\n0,1;9;1\n0,2;7;1\n0,3;8;2\n0,4;1;2\n")
    done = bench(
        "score",
        "t.csv",
        "--gap",
        "gap",
        "--hparams",
        "lr",
        "--direction",
        "margin=-1",
        "--format",
        "csv",
        "--report",
        "t.html",
    )
    ((_, row),) = pd.read_csv(io.StringIO(done.stdout)).iterrows()
    assert (row.measure, row.n, row.kendall, row.granulated_kendall, row.regret) == (
        "margin",
        4,
        pytest.approx(-2 / 3),
        pytest.approx(-2 / 3),
        0,
    )
    assert "margin ↓" in (tmp_path / "t.html").read_text("utf-8")
    assert "Did you mean 'margin'" in bench("score", "t.csv", "--measures", "margn", status=2).stderr
    assert "no results" in bench("table", status=2).stderr and "--all" in bench("run", status=2).stderr


def test_the_custom_zoo_example(in_process, tmp_path):
    plugin = EXAMPLES / "plugin_package/dead_units.py"
    outcome = run(
        EXAMPLES / "custom_zoo/spirals.toml", Settings(["region_count"], [plugin], out=tmp_path, jobs=1, budget=0.1)
    )
    table = outcome.results[0].table
    assert not outcome.failures and table.region_count.between(1, 50).all()
    assert table.dead_units.dropna().between(0, 1).sum() == (outcome.results[0].models.kind == "networks").sum() > 0


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("pick_a_model.py", "chance_best"),
        ("training_loop.py", "identical: True"),
        ("trainer_callback.py", "Epochs with a margin: [1.0, 2.0]"),
        ("lightning_callback.py", "Logged: ['margin', 'region_count']"),
    ],
)
def test_example_scripts(tmp_path, script, expected):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUTF8": "1"}
    assert expected in subprocess.check_output(
        [sys.executable, EXAMPLES / script], cwd=tmp_path, encoding="utf-8", env=environment
    )
