"""`bench measure`."""

import io
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from gapbench.bench import Settings, measure_checkpoints, run
from gapbench.measures import evaluate
from gapbench.reports import read_results, score_zoos
from gapbench.reports.scores.leaderboard import boards
from gapbench.zoo.checkpoints.files import read_hyperparameters
from gapbench.zoo.data.data_spec import DataSpec
from gapbench.zoo.support.errors import InputError
from tiny import blobs, fit

FACTORY = """
from torch import nn

def make(width=8):
    return nn.Sequential(nn.Linear(6, width), nn.ReLU(), nn.Linear(width, 3))
"""
NAMES = ["region_count", "margin", "distance_from_init"]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Three checkpoints of two widths, with their initial weights, data and hyperparameters."""
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(FACTORY)
    (x, x_test), (y, y_test) = (part.split(60) for part in blobs(spread=1.5))
    np.savez("train.npz", x=x, y=y)
    np.savez("test.npz", x=x_test, y=y_test)
    expected = {}
    for name, width, steps in (("run2", 8, 200), ("run10", 16, 300), ("=odd", 8, 400)):
        torch.manual_seed(steps)
        module, init = fit(runpy.run_path("net.py")["make"](width), x, y, steps)
        for folder, state in (("saved", {"model": module.state_dict(), "epoch": 1}), ("inits", init)):
            Path(folder).mkdir(exist_ok=True)
            torch.save(state, f"{folder}/{name}.pt")
        test_error = (module(x_test).argmax(1) != y_test).float().mean().item()
        expected[f"{name}.pt"] = evaluate(module, x, y, NAMES, init).value.to_dict() | {"test_error": test_error}
    Path("runs.csv").write_text("Runs;;\nWidth;File;lr\n8;run2;0,1\n16;saved/run10.pt;0,1\n8;=odd.pt;0,2\n")
    return pd.DataFrame(expected).T


def test_a_dry_run_counts_the_values_and_names_the_costliest_measure(bench, saved):
    command = "measure saved --model net.py:make --data train.npz --hparams runs.csv --dry-run".split()
    shown = bench(*command, "--measures", "margin,hessian_top_eigenvalue").stdout
    assert shown.split("total")[1].split()[:3] == ["3", "0", "6"]
    assert "cost most are hessian_top_eigenvalue" in " ".join(shown.split()) and not Path("runs").exists()


def test_checkpoints_give_the_values_of_evaluate(bench, saved):
    command = (
        "measure",
        "saved",
        "--model",
        "net.py:make",
        "--data",
        "train.npz",
        "--init",
        "inits",
        "--hparams",
        "runs.csv",
    )
    done = bench(*command, "--test-data", "test.npz", "--measures", ",".join(NAMES), "--format", "csv", "--jobs", 1)
    table = pd.read_csv(io.StringIO(done.stdout), index_col="model").rename({"'=odd.pt": "=odd.pt"})
    pd.testing.assert_frame_equal(table.loc[saved.index, saved.columns], saved, check_names=False, rtol=1e-4)
    assert table["hp.lr"].to_dict() == {"run2.pt": 0.1, "run10.pt": 0.1, "=odd.pt": 0.2} and table["rank"].min() == 1


def test_checkpoints_are_cached_by_content(saved, in_process):
    def measured(*files):
        outcome = measure_checkpoints(files, "net.py:make", "train.npz", Settings(NAMES, jobs=1))
        return outcome.computed, outcome.results[0].table.set_index("model")

    computed, table = measured("saved/run2.pt")
    assert computed == 3 and table.distance_from_init.isna().all() and table.gap.isna().all()
    shutil.copy("saved/run2.pt", "saved/copy.pt")
    computed, table = measured("saved/copy.pt", "saved/run2.pt")
    assert computed == 0 and table.index.tolist() == ["copy.pt"]
    shutil.copy("saved/=odd.pt", "saved/run2.pt")
    assert measured("saved/run2.pt")[1].margin["run2.pt"] == pytest.approx(saved.margin["=odd.pt"], rel=1e-4)
    with pytest.raises(InputError, match=r"shapes in .*run10\.pt"):
        measured("saved/run10.pt")
    outcome = measure_checkpoints(["saved"], "net.py:make", "train.npz", Settings(NAMES, jobs=1))
    assert len(outcome.failures) == 1 and outcome.results[0].table.margin.count() == 2


def measure(*files, data="train.npz", measures=("margin",), **options):
    return measure_checkpoints(files, "net.py:make", data, Settings(measures), **options)


def test_test_data_that_comes_later_computes_no_measure_and_stays(saved, in_process):
    measure("saved", hparams="runs.csv")
    outcome = measure("saved", hparams="runs.csv", data=DataSpec(name="train.npz", test="test.npz"))
    assert (outcome.made, outcome.computed) == (0, 0)
    table = measure("saved", hparams="runs.csv", measures=["cdnv"]).results[0].table.set_index("model")
    assert table.test_error.to_dict() == pytest.approx(saved.test_error.to_dict()) and table.margin.notna().all()


def test_a_second_set_and_the_users_own_files_are_kept(saved, in_process):
    for folder, name in (("runs/exp1", "run2.pt"), ("expB", "=odd.pt")):
        Path(folder).mkdir(parents=True)
        shutil.copy(f"saved/{name}", folder)
        measure(folder)
    Path("runs/exp1/results.csv").write_text("mine")
    named = measure("runs/exp1", name="exp1").results[0]
    labels = [read_results(f"runs/{name}").table.model[0] for name in ("checkpoints", "checkpoints-expB", named.name)]
    assert labels == ["run2.pt", "=odd.pt", "run2.pt"] and Path("runs/exp1/results.csv").read_text() == "mine"


def test_checkpoints_stay_off_the_zoos_leaderboard(saved, zoo, in_process):
    run(zoo, Settings(["margin"]))
    measure("saved", hparams="runs.csv", data=DataSpec(name="train.npz", test="test.npz"))
    board = boards(cards := score_zoos())["all zoos"]
    assert len(cards) == 3 and list(board.filter(like="zoo.")) == ["zoo.tiny/networks", "zoo.tiny/sklearn"]


def test_any_name_and_shards_and_the_same_weights_in_another_file(saved, in_process):
    state = torch.load("saved/run2.pt")["model"]
    Path("c").mkdir()
    torch.save(torch.load("saved/=odd.pt"), "c/m10²3.th")
    torch.save({"net": state, "optimizer": {"step": torch.ones(1)}}, "c/zlast.pt")
    shards = {key: f"model-{key[0]}.safetensors" for key in state}
    for shard in set(shards.values()):
        safetensors.torch.save_file({key: state[key] for key in state if shards[key] == shard}, f"c/{shard}")
    Path("c/model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    margins = measure("c").results[0].table.set_index("model").margin.to_dict()
    expected = {"m10²3.th": saved.margin["=odd.pt"], "model.safetensors.index.json": saved.margin["run2.pt"]}
    assert margins == pytest.approx(expected, rel=1e-4)


def test_work_is_done_once(saved, in_process):
    """One module is built to read all the files, and one to measure each. Apart from one check, rows pass once."""
    counting = "def counted():\n    module, log = make(), open('log', 'a', 1)\n    print('built', file=log)\n"
    counting += "    module.register_forward_pre_hook(lambda _, x: print(len(x[0]), file=log))\n    return module\n"
    Path("net.py").write_text(FACTORY + counting)
    data = DataSpec(name="train.npz", test="test.npz")
    outcome = measure_checkpoints(
        ["saved/run2.pt", "saved/=odd.pt"], "net.py:counted", data, Settings(["margin", "cdnv"])
    )
    log = Path("log").read_text().split()
    assert not outcome.failures and (log.count("built"), log.count("60")) == (1 + 2, 1 + 2 * 2)


def test_lists_and_accents_in_a_table_of_hyperparameters(tmp_path):
    text = 'file,layers,size,site\na.pt,"256,128","1,024",Zürich\nb.pt,"64,128",512,Zu\u0308rich\nc.pt,32,0.5,Bern\n'
    (tmp_path / "t.csv").write_text(text, "utf-8")
    rows = read_hyperparameters(tmp_path / "t.csv", {name: tmp_path / name for name in ("a.pt", "b.pt")})
    assert rows["a.pt"] == {"layers": "256,128", "size": 1024, "site": "Zürich"} and rows["b.pt"]["site"] == "Zürich"
