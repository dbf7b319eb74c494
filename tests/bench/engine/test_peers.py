"""Measures that need unlabelled inputs and other models, through the runner and the store."""

import gc
import shutil
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from gapbench.bench import Settings, load_model, measure_checkpoints, run
from gapbench.bench.engine import tasks
from gapbench.measures import Model, evaluate, measure
from gapbench.reports import models_table, render, score_zoos, summary_table
from gapbench.reports.scores.label_worth import worth_in_labels
from gapbench.zoo.data.data_spec import DataSpec
from gapbench.zoo.spec import read_zoo
from gapbench.zoo.support.errors import InputError
from gapbench.zoo.zoo import Zoo
from tiny import blobs, fit

SPEC = """
data = {{ name = "rows.npz", test_size = 101, unlabelled_size = 103, validation_size = 107 }}
[[grid]]
model = "mlp"
train_size = 40
width = {widths}
epochs = 30
lr = 0.1
seeds = 2
[[grid]]
model = "tree"
train_size = 40
max_depth = [1, 2, 8]
"""
NAMES = ["seed_disagreement", "committee_disagreement", "confidence_drop", "training_speed", "margin"]


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    x, y = blobs(400, spread=2.0)
    np.savez("rows.npz", x=x, y=y)


def grown(widths, measures=NAMES):
    Path("own.toml").write_text(SPEC.format(widths=widths))
    return run(["own.toml"], Settings(measures, jobs=1))


def values():
    return pd.read_csv("runs/own/results.csv", dtype={"model": str}).set_index("model")


def parts():
    (split,) = Zoo(read_zoo("own.toml")).splits.values()
    return {part: rows.take(np.arange(len(rows))) for part, rows in split.parts.items()}


def test_a_run_gives_the_values_of_evaluate_and_predicts_once(monkeypatch):
    calls, outputs_on = [], tasks.outputs_on
    monkeypatch.setattr(tasks, "outputs_on", lambda *given: calls.append(1) or outputs_on(*given))
    grown([8, 16])
    grown([8, 16], ["unlabelled"])
    assert len(calls) == 7
    own, sibling, *others = (load_model(name, "runs") for name in values().index)
    company = {"siblings": [sibling.model], "peers": [other.model for other in others]}
    expected = evaluate(own.model, own.x, own.y, NAMES[:3], unlabelled=parts()["unlabelled"][0], **company).value
    assert values().iloc[0][NAMES[:3]].to_dict() == pytest.approx(expected.to_dict())
    assert values().training_speed.notna().tolist() == values().seed_disagreement.notna().tolist() == [1] * 4 + [0] * 3


def test_only_what_a_new_model_touches_is_computed_again():
    grown([8])
    assert grown([8]).computed == 0
    assert grown([8, 16]).computed == 2 * len(NAMES) + 5
    assert grown([8]).computed == 0
    before = values()
    shutil.rmtree("runs/store")
    grown([8], ["margin"])
    pd.testing.assert_frame_equal(values(), before, check_like=True)


def test_a_run_of_other_measures_leaves_the_columns_of_peers():
    grown([8, 16])
    before = values().committee_disagreement
    grown([8], ["margin"])
    assert values().committee_disagreement.to_dict().items() < before.to_dict().items()
    grown([8])
    assert not values().committee_disagreement.to_dict().items() < before.to_dict().items()
    assert pd.read_csv("runs/own/earlier/results.csv").committee_disagreement.notna().all()


def test_damaged_outputs_are_computed_again():
    grown([8], ["confidence_drop"])
    for path in Path("runs/store/outputs").iterdir():
        path.write_bytes(path.read_bytes()[:-8] + bytes(range(8)))
    assert grown([8]).failures == [] and values().committee_disagreement.notna().all()


def arrays_reachable_from(start):
    """Through attributes, containers and closures, and whatever the functions without arguments return."""
    seen, waiting = {}, [start]
    while waiting:
        if id(one := waiting.pop()) in seen or isinstance(one, type | types.ModuleType | str):
            continue
        seen[id(one)] = one
        if isinstance(one, types.FunctionType):
            waiting += [cell.cell_contents for cell in one.__closure__ or ()]
        elif isinstance(one, torch.Tensor):
            yield one.detach().numpy()
            waiting.append(one._base)
        elif isinstance(one, np.ndarray):
            yield one
            waiting.append(one.base)
        else:
            waiting += gc.get_referents(one)


def test_no_route_leads_to_a_test_row_or_a_held_out_label():
    grown([8], ["margin"])
    held_out = np.concatenate([parts()[part][0].flatten() for part in ("test", "validation")]).tolist()
    unlabelled = parts()["unlabelled"][0].flatten().tolist()
    hidden_labels = np.load("rows.npz")["y"][
        next(iter(Zoo(read_zoo("own.toml")).splits.values())).parts["unlabelled"].index
    ]

    @measure(needs=["unlabelled", "siblings", "peers", "losses"])
    def snoop(model: Model) -> float:
        offered = []
        for name in dir(model):
            try:
                offered.append(getattr(model, name))
            except Exception:
                continue
        arrays = list(arrays_reachable_from([model, offered]))
        numbers = np.concatenate([array.flatten() for array in arrays if array.dtype.kind == "f"])
        labels = [array for array in arrays if array.dtype.kind in "iub" and array.size in (101, 107, 400)]
        labels += [array for array in arrays if np.array_equal(array, hidden_labels)]
        return np.isin(unlabelled, numbers).mean() + 10 * (np.isin(held_out, numbers).mean() > 0.01) + 100 * len(labels)

    grown([8], [snoop])
    assert set(values().snoop) == {1}


def test_validation_rows_give_reference_rows_and_a_worth_in_labels():
    grown([4, 8, 16])
    cards = score_zoos("runs")
    stored, (x, y) = load_model(values().index[-1], "runs"), parts()["validation"]
    error = np.mean(stored.model.predict(x.numpy())[:100] != y[:100]) - values().train_error.iloc[-1]
    assert cards[1].validation.iloc[-1, :100].mean() == pytest.approx(error)
    text = render([summary_table(cards)])
    assert "validation_gap_100" in text and "validation_gap_1000" not in text
    curve = cards[0].tau_by_labels
    worth = worth_in_labels(cards[:1], pd.Series([-1, curve.max() - 1e-9, 2]))
    assert worth.tolist() == [0, pytest.approx(curve.idxmax(), rel=0.05), np.inf]


def test_checkpoints_are_compared_on_unlabelled_rows_only_when_those_are_given():
    (x, others), (y, _) = (part.split([60, 1940]) for part in blobs(2000, spread=0.7))
    np.savez("train.npz", x=x, y=y)
    np.savez("others.npz", x=others)
    Path("net.py").write_text("import torch\ndef make():\n    return torch.nn.Linear(6, 3)\n")
    Path("saved").mkdir()
    for seed, steps in enumerate((0, 100, 101, 102)):
        torch.manual_seed(seed > 0)
        torch.save(fit(torch.nn.Linear(6, 3), x, y, steps)[0].state_dict(), f"saved/{steps}.pt")

    def table(unlabelled):
        data = DataSpec(name="train.npz", unlabelled=unlabelled)
        outcome = measure_checkpoints(["saved"], "net.py:make", data, Settings(budget=0.02, jobs=1))
        return models_table(outcome.results[0])

    alone, informed = table(None), table("others.npz")
    assert "--unlabelled" in render([alone]) and alone.data.model.iloc[-1] == "0.pt"
    assert informed.data.disagreement.iloc[-1] > 0.3 and "--unlabelled" not in render([informed])
    assert table(None).data.confidence_drop.isna().all()
    with pytest.raises(InputError, match="training rows"):
        table("train.npz")
