"""Result files are views of the store: no run loses, mixes or repeats work."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gapbench.bench import Settings, drop_columns, load_model, run, write_report
from gapbench.bench.store import export
from gapbench.bench.store.store import Store
from gapbench.measures import Sweep
from gapbench.reports import read_results, score_zoos
from gapbench.zoo import models
from gapbench.zoo.support.errors import InputError

pytestmark = pytest.mark.usefixtures("in_process")

PLUGIN = """\
from gapbench.measures import Count, Trees, measure

@measure
def tagged(model: Trees, draws: Count = 100):
    return {version} * 10**6 + draws * 10**3 + model.nodes[0].max_depth
"""
FACTORY = """\
import functools, json, pathlib
from torch import nn

@functools.cache
def config():
    return json.loads(pathlib.Path(__file__).with_name("config.json").read_text())

def make():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, config()["width"]), nn.ReLU(), nn.Linear(config()["width"], 10))
"""


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trees(path="z.toml", depths=(1, 2, 3), data='data = "digits"'):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(f'{data}\n[[grid]]\nmodel = "tree"\ntrain_size = 64\nmax_depth = {list(depths)}')
    return path


def table(folder="runs/z"):
    return read_results(folder).table


def test_other_test_rows_train_nothing_and_compute_no_measure(zoo):
    first = run(zoo, Settings(["margin"])).results[0].table
    zoo.write_text(zoo.read_text().replace('data = "digits"', '[data]\nname = "digits"\ntest_size = 50'))
    outcome = run(zoo, Settings(["margin"]))
    second = outcome.results[0].table
    assert (outcome.made, outcome.computed) == (0, 0) and second.margin.equals(first.margin)
    assert np.allclose(second.test_error * 50, (second.test_error * 50).round()) and not second.gap.equals(first.gap)


def test_the_latest_run_has_the_bare_name_and_the_others_say_how_they_differ():
    run(trees(), Settings(["region_count", "margin"]))
    defaults = table().region_count
    run("z.toml", Settings(["region_count"], budget=0.01, seed=3))
    assert table()["region_count[defaults]"].equals(defaults) and "margin" in table()
    run("z.toml", Settings(["region_count"], options={"region_count": {"lines": 7}}))
    outcome = run("z.toml", Settings(["region_count"]))
    assert outcome.computed == 0 and table().region_count.equals(defaults)
    assert set(table().filter(like="[")) == {"region_count[budget=0.01,seed=3]", "region_count[lines=7]"}

    assert drop_columns(["*[budget=*"]) == {"z": ["region_count[budget=0.01,seed=3]"]}
    run("z.toml", Settings(["margin"]))
    assert set(table().filter(like="[")) == {"region_count[lines=7]"}
    with pytest.raises(InputError, match="Did you mean 'margin'"):
        drop_columns(["margn"])


def test_a_sweep_gives_a_column_for_each_value_on_the_same_draws():
    run(trees(), Settings(["region_count"], options={"region_count": {"lines": 8}}))
    outcome = run("z.toml", Settings(["region_count"], options={"region_count": {"lines": Sweep(8, 32)}}))
    assert outcome.measures == ["region_count[lines=8]", "region_count[lines=32]"] and outcome.computed == 3
    assert table()["region_count[lines=8]"].equals(table().region_count)


def test_two_sets_of_one_name_are_both_kept_and_each_finds_its_folder_again():
    for _ in range(2):
        for folder, depths in (("a", [1, 2]), ("b", [2, 3, 4])):
            run(trees(f"{folder}/zoo.toml", depths), Settings(["margin"]))
    assert (len(table("runs/zoo")), len(table("runs/zoo-b"))) == (2, 3)
    Path("b").rename("moved")
    run("moved/zoo.toml", Settings(["leaf_count"]))
    assert {"margin", "leaf_count"} <= set(table("runs/zoo-b")) and len(score_zoos()) == 2


def test_files_that_we_did_not_write_are_never_replaced():
    own = {"runs/z/results.csv": "a,b\n1,2\n", "runs/report.html": "mine", "runs/x/manifest.json": '{"format": "x"}'}
    for name, text in own.items():
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(text)
    (results,) = run(trees(), Settings(["margin", "leaf_count"])).results
    assert write_report().name == "report-2.html" and [card.name for card in score_zoos()] == [results.name]
    assert {name: Path(name).read_text() for name in own} == own

    path = Path("runs", results.name, "results.csv")
    pd.read_csv(path).sort_values("gap").to_csv(path)
    edited = path.read_bytes()
    run("z.toml", Settings(["margin"]))
    assert path.with_name("results.edited.csv").read_bytes() == edited and "leaf_count" in table(path.parent)


def test_a_deleted_store_is_refilled_from_the_result_files():
    run(trees(), Settings(["margin", "leaf_count"]))
    whole = table()
    shutil.rmtree("runs/store")
    assert run("z.toml", Settings(["mean_depth"])).made == 3
    pd.testing.assert_frame_equal(table()[whole.columns], whole)


def test_a_model_that_comes_out_differently_keeps_its_old_values(zoo, monkeypatch, capsys):
    first = run(zoo, Settings(["margin"])).results[0].table
    shutil.rmtree("runs/store/models")
    real = models.network_bytes
    monkeypatch.setattr(models, "network_bytes", lambda final, init: real({k: 2 * v for k, v in final.items()}, init))
    second = run(zoo, Settings(["frobenius_norm"])).results[0].table
    assert "4 models had no file, and got other weights" in capsys.readouterr().err
    assert second.margin.isna().tolist() == [True] * 4 + [False] * 3
    assert table("runs/tiny/earlier").margin.equals(first.margin[:4])


def test_a_file_that_a_factory_or_a_plugin_reads_counts_as_its_code():
    Path("net.py").write_text(FACTORY)
    Path("z.toml").write_text(
        'data = "digits"\n[[grid]]\nmodel = "net.py:make"\ntrain_size = 32\nepochs = 1\nseeds = 2'
    )
    reading = "import json\nfrom gapbench.measures import measure\n@measure\ndef scale(model):\n"
    Path("mine.py").write_text(reading + "    return json.load(open('scale.json'))")
    for width, scale, expected in ((4, 1, (2, 4)), (4, 1, (0, 0)), (4, 2, (0, 2)), (8, 2, (2, 4)), (4, 1, (0, 0))):
        Path("config.json").write_text(json.dumps({"width": width}))
        Path("scale.json").write_text(str(scale))
        outcome = run("z.toml", Settings(["parameter_count"], ["mine.py"]))
        assert (outcome.made, outcome.computed) == expected
        assert set(zip(table().parameter_count, table().scale, strict=True)) == {(75 * width + 10, scale)}
        assert not table().filter(like="[").size

    with pytest.raises(InputError, match="Pass the folder of its zoo file"):
        load_model(table().model[0])
    assert load_model(table().model[0], folder=".").model[1].out_features == 4


def test_a_misspelt_feature_layer_is_refused_before_any_work(zoo):
    with pytest.raises(InputError, match="unknown feature layer 'head'"):
        run(zoo, Settings(["cdnv"], features="head"))
    assert not [*Path("runs/store/records").iterdir()]


def test_a_stored_model_opens_with_its_training_rows(zoo):
    zoo.write_text(zoo.read_text() + 'label_noise = 0.25\n[[grid]]\nmodel = "sklearn.svm.SVC"\ntrain_size = 48')
    rows = run(zoo, Settings(["train_error"])).results[0].table
    zoo.unlink()
    for _ in range(2):
        for row in rows.itertuples():
            stored = load_model(row.model)
            if stored.card["is_network"]:
                predicted = stored.model(stored.x).argmax(1).numpy()
            else:
                predicted = stored.model.predict(stored.x.flatten(1).numpy())
            assert (predicted != stored.y.numpy()).mean() == row.train_error and len(stored.x) == 48
        shutil.rmtree("runs/store/rows", ignore_errors=True)  # the card also says where they came from


def stored_values():
    """(depth, measure, options, budget, seed, value) of all that the store holds, read without the code under test."""
    found = {}
    for path in Path("runs/store/records").glob("*"):
        card = Path("runs/store/models", path.stem + ".json")
        for line in path.read_text().split("\n")[1:]:
            if (fact := json.loads(line[9:]))["kind"] == "value" and "measure" in fact:
                depth = json.loads(card.read_text())["arguments"]["max_depth"]
                settings = fact["measure"], json.dumps(fact["options"]), fact["budget"], fact["seed"]
                found[depth, *settings] = fact["value"]  # a later line is from newer code
    return found


def shown_values():
    found = {}
    for folder in filter(Path.exists, map(Path, ("runs/z/results.csv", "runs/z/earlier/results.csv"))):
        results = read_results(folder.parent)
        for name, column in results.manifest["measures"].items():
            settings = column["measure"], json.dumps(column["options"]), column["budget"], column["seed"]
            for depth, value in results.table.set_index("hp.max_depth")[name].dropna().items():
                found.setdefault((int(depth), *settings), set()).add(value)
    return found


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_runs_keeps_every_value_in_a_table(seed, monkeypatch):
    generator, version = random.Random(seed), 1

    def killing(function):
        calls = iter(range(generator.randrange(8)))

        def until_killed(*arguments):
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return function(*arguments)

        return until_killed

    def run_at_random():
        trees(depths=sorted(generator.sample(range(1, 6), generator.randint(2, 4))))
        Path("mine.py").write_text(PLUGIN.format(version=version))
        settings = Settings(
            generator.sample(["margin", "leaf_count", "mean_depth"], generator.randint(1, 2)),
            plugins=["mine.py"] if generator.random() < 0.6 else [],
            budget=generator.choice([1, 1, 0.5]),
            seed=generator.choice([0, 0, 1]),
        )
        if settings.plugins and (draws := generator.choice([None, 8, Sweep(8, 100)])):
            settings.options["tagged"] = {"draws": draws}
        return run("z.toml", settings)

    run_at_random()
    for _ in range(16):
        files = sorted(Path("runs/z").glob("*.*"))
        match generator.choice(["nothing", "new code", "delete", "edit", "kill at work", "kill at writing"]):
            case "new code":
                version += 1
            case "delete":
                generator.choice(files).unlink()
            case "edit":
                path = generator.choice(files)
                path.write_bytes(b"\n".join(sorted(path.read_bytes().splitlines())))
            case "kill at work" | "kill at writing" as kill:
                owner, name = (Store, "put") if kill == "kill at work" else (export, "write_if_changed")
                with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
                    patch.setattr(owner, name, killing(getattr(owner, name)))
                    run_at_random()
        outcome = run_at_random()
        shown = shown_values()
        assert {key: value for key, value in stored_values().items() if value not in shown.get(key, ())} == {}
        # The plugin's value spells out the code and the option that made it.
        for name in (name for name in outcome.measures if name.startswith("tagged")):
            draws = outcome.results[0].manifest["measures"][name]["options"]["draws"]
            assert set(table()[name] // 1000) == {version * 1000 + draws}


def test_a_column_is_dropped_by_the_name_that_tables_show():
    zoo = Path("shown.toml")
    zoo.write_text('data = "digits"\n[[grid]]\nmodel = "tree"\nmax_depth = [2, 3]')
    run(zoo, Settings(["leaf_count", "region_count"], budget=0.01, jobs=1))
    assert drop_columns(["region_count [budget=0.01]"]) == {"shown": ["region_count"]}
