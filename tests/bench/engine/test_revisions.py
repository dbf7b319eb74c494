"""A value is computed again when it would differ, and only then."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gapbench.bench import Settings, run
from gapbench.measures import Sweep, registry
from gapbench.reports import Protocol, read_results, score_zoos, summary_table
from gapbench.zoo.support import user_code
from gapbench.zoo.support.fingerprints import fingerprint

HEAD = "import functools, importlib.util, pathlib, runpy\nfrom gapbench.measures import measure\n"
HEAD += "HERE = pathlib.Path(__file__).parent\n"
HIDDEN_HELPERS = {
    "runpy": "runpy.run_path(str(HERE / 'helper_1.py'))['FACTOR']",
    "importlib": "importlib.machinery.SourceFileLoader('h', str(HERE / 'helper_1.py')).get_source('h')[-1]",
    "glob": "max(HERE.glob('helper_*.py')).stem[-1]",
    "exists": "1 + (HERE / 'helper_2.py').exists()",
}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)


def trees(depths=(1, 2, 3), name="z"):
    data = 'data = { name = "digits", unlabelled_size = 200 }'
    Path(f"{name}.toml").write_text(f'{data}\n[[grid]]\nmodel = "tree"\ntrain_size = 300\nmax_depth = {list(depths)}')
    return f"{name}.toml"


def table(folder="runs/z"):
    return read_results(folder).table


@pytest.mark.parametrize("way", HIDDEN_HELPERS)
def test_a_helper_that_no_import_shows(way):
    Path("mine.py").write_text(f"{HEAD}@measure\ndef mine(model): return int({HIDDEN_HELPERS[way]}) * model.size")
    zoos, settings = [trees(), trees((4, 5), "other")], Settings(["margin"], ["mine.py"])
    Path("helper_1.py").write_text("FACTOR = 1")
    assert [run(zoos, settings).computed for _ in range(2)] == [10, 0]
    for name in ("helper_1.py", "helper_2.py"):
        Path(name).write_text("FACTOR = 2")
    assert [run(zoos, settings).computed for _ in range(2)] == [5, 0]
    assert {*table().mine, *table("runs/other").mine} == {600} and not table().filter(like="[").size
    assert all("mine" in card.measures for card in score_zoos())


def test_a_cached_file_that_two_plugins_share():
    Path("common.py").write_text("import functools\nfactor = functools.cache(lambda: int(open('factor.txt').read()))")
    for name in ("first", "second"):
        Path(f"{name}.py").write_text(f"{HEAD}import common\n@measure\ndef {name}(model): return common.factor()")
    for factor in (1, 2):
        Path("factor.txt").write_text(str(factor))
        user_code.UserFile.read("first.py").load().common.factor.cache_clear()  # as a new worker would have it
        run(trees(), Settings(["margin"], ["first.py", "second.py"]))
        assert set(table()["first"]) == set(table()["second"]) == {factor}


def test_without_weights_a_plugin_is_not_checked_and_nothing_is_trained():
    Path("mine.py").write_text(f"{HEAD}@measure\ndef mine(model): return model.size")
    run(trees(), Settings(["margin"], ["mine.py"]))
    shutil.rmtree("runs/store/models")
    outcome = run("z.toml", Settings(["margin"], ["mine.py"]))
    assert (outcome.made, outcome.computed) == (0, 0)


def test_two_helpers_that_swap_their_contents():
    Path("mine.py").write_text("import above, below")
    prints = set()
    for above, below in ("12", "21"):
        Path("above.py").write_text(f"X = {above}")
        Path("below.py").write_text(f"X = {below}")
        prints.add(fingerprint(Path("mine.py")))
    assert len(prints) == 2


def test_a_built_in_measure_is_computed_again_only_for_a_new_version():
    names = ["margin", "leaf_count"]
    run(trees(), Settings(names))
    column = read_results("runs/z").manifest["measures"]["margin"]
    assert column["code"] == f"version {registry.registered()['margin'].version}"
    registry._registered["margin"] = replace(registry.registered()["margin"], version=99)
    assert run("z.toml", Settings(names)).computed == 3 and not table().filter(like="[").size


def test_no_column_mixes_two_committees():
    names = ["committee_disagreement", "confidence_drop"]
    shallow, deep = (run(trees(depths), Settings(names)).results[0].table for depths in ((1, 2, 3), (6, 8, 12)))
    assert table("runs/z/earlier").committee_disagreement.equals(shallow.committee_disagreement)
    run(trees((1, 2, 3, 6, 8, 12)), Settings(["margin"]))
    assert table().committee_disagreement.dropna().tolist() == deep.committee_disagreement.tolist()
    assert table().confidence_drop.notna().all()


def test_a_zoo_whose_file_was_renamed_counts_once():
    run(trees(range(1, 7)), Settings(["margin"]))
    once = summary_table(score_zoos()).data
    run(Path("z.toml").rename("renamed.toml"), Settings(["margin"]))
    assert len(score_zoos()) == 2 and summary_table(score_zoos()).data.equals(once)


def test_a_plugin_that_copies_a_built_in_is_scored_as_it_is():
    declared = "@measure(needs='peers', estimates='gap')\ndef mine(model): return committee_disagreement(model)"
    Path("mine.py").write_text(f"{HEAD}from gapbench.measures.catalogue.unlabelled import *\n{declared}")
    (results,) = run(trees((8, 9, 10, 11, 12, 20, 3)), Settings(["committee_disagreement"], ["mine.py"])).results
    for target, added in (("gap", 0), ("test_error", results.table.train_error)):
        (card,) = score_zoos(protocol=Protocol(target=target))
        scores = card.table(["kendall", "pearson"]).drop(columns="family")
        assert scores.loc["mine"].equals(scores.loc["committee_disagreement"])
        assert card.values.mine.tolist() == pytest.approx((results.table.mine + added).tolist())


def test_a_zoo_in_which_every_model_fails_says_why():
    failing = (
        "class Failing(Tree):\n    def fit(self, x, y): raise OSError('no licence')\nmake = lambda depth: Failing()"
    )
    Path("own.py").write_text(f"from sklearn.tree import DecisionTreeClassifier as Tree\n{failing}")
    Path("z.toml").write_text('data = "digits"\n[[grid]]\nmodel = "own.py:make"\ndepth = [1, 2, 3]')
    command = [sys.executable, "-m", "gapbench.bench", "run", "--zoo", "z.toml", "--jobs", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "All 3 models failed: OSError: no licence" in done.stdout
    assert "Weak" not in done.stdout and "Traceback" not in done.stderr


def test_a_finished_run_is_known_without_torch_until_a_file_changes():
    def again():
        code = "from gapbench.bench import Settings, run; import sys; o = run('smoke', Settings(['margin'], jobs=1))"
        code += "; print('torch' in sys.modules, o.computed, o.results[0].table.margin.count())"
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()

    run("smoke", Settings(["margin"], jobs=1))
    assert again() == ["False", "0", "14"]
    Path("runs/smoke/results.csv").write_text("edited")
    assert again() == ["True", "0", "14"]


GLOB = f"{HEAD}@measure\ndef mine(model, k: int = 1): return k * len([*HERE.glob('*.part')])"


def test_a_wider_sweep_does_not_hide_a_changed_helper():
    Path("mine.py").write_text(GLOB)
    for part, sweep in (("a.part", [1, 2]), ("b.part", [1, 2, 3])):
        Path(part).touch()
        run(trees(), Settings(["margin"], ["mine.py"], options={"mine": {"k": Sweep(*sweep)}}))
    assert [set(table()[f"mine[k={k}]"]) for k in (1, 2, 3)] == [{2}, {4}, {6}]


def test_a_model_that_returns_to_its_zoo_is_checked():
    Path("mine.py").write_text(GLOB)
    for part, depths in (("a.part", (1, 2)), ("b.part", (3, 4)), ("b.part", (1, 2, 3, 4))):
        Path(part).touch()
        run(trees(depths), Settings(["margin"], ["mine.py"]))
    assert set(table().mine) == {2}
