"""`bench pick`, and what `bench measure` says of checkpoints without labels."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from gapbench.bench import DataSpec, Settings, measure_checkpoints
from gapbench.bench.cli.commands import app
from gapbench.reports import InputError, Picker, models_table, render
from gapbench.reports.picking import without_labels
from tiny import blobs, fit

NAMES = np.array(["ant", "bee", "cat"])
TRUTH = np.random.default_rng(0).integers(3, size=200)
CLASSES = {f"m{i}": (TRUTH + (np.random.default_rng(i).random(200) < i / 10)) % 3 for i in (1, 2, 4)}


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)
    files = [f"{row}.png" for row in range(200)]
    pd.DataFrame({"photo": files} | {name: NAMES[own] for name, own in CLASSES.items()}).to_csv("p.csv", index=False)


def pick(*words, source="p.csv"):
    done = CliRunner().invoke(app, ["pick", source, "--labels", "l.csv", "--format", "csv", *words])
    if done.exception:
        raise done.exception
    return pd.read_csv(io.StringIO(done.stdout), index_col="model")


def fill_in(labels, **saving):
    sheet = pd.read_csv("l.csv", sep=None, engine="python", encoding="utf-8-sig")
    sheet.assign(label=labels[sheet.row]).sort_values("row").to_csv("l.csv", index=False, **saving)


@pytest.mark.parametrize("saving", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}])
def test_the_file_carries_the_rounds_that_python_would_ask(saving):
    picker = Picker(CLASSES)
    assert pick().error.isna().all() and pd.read_csv("l.csv").pipe(
        lambda t: (t.photo == t.row.map("{}.png".format)).all()
    )
    for _ in range(3):
        rows = picker.ask(10)
        picker.tell(rows, TRUTH[rows])
        fill_in(NAMES[TRUTH], **saving)
        table = pick()
    pd.testing.assert_frame_equal(table, picker.table(), atol=5e-3)
    assert len(Path("l.csv").read_text().splitlines()) == 41


def test_empty_labels_wait_and_a_persons_own_columns_stay():
    pick()
    sheet = pd.read_csv("l.csv").assign(remark="blurred")
    sheet.assign(label=["", *NAMES[TRUTH][sheet.row][1:]]).to_csv("l.csv", index=False)
    before = Path("l.csv").read_bytes()
    assert pick().error.notna().all() and Path("l.csv").read_bytes() == before
    pick("--ask", "5")
    assert pd.read_csv("l.csv")[["row", "label", "remark"]].count().tolist() == [15, 9, 10]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("row,label\n1,ant\n1,bee", "row 1 is labelled both"),
        ("row,label\n200,ant", "no row 200"),
        ("row,label\n1,0", "no model predicts any"),
        ("row,photo,label\n1,7.png,ant", "row 1 is '7.png' here, but '1.png'"),
        ("row,label\n1,ant\n,bee", "line 3 does not say"),
    ],
)
def test_a_file_that_cannot_be_right_is_refused_and_kept(sheet, message):
    Path("l.csv").write_text(sheet)
    with pytest.raises(InputError, match=message):
        pick()
    assert Path("l.csv").read_text() == sheet


def test_adding_rows_changes_no_cell():
    signs = np.array(["+", "-", "="])
    pd.DataFrame({name: signs[own] for name, own in CLASSES.items()}).to_csv("p.csv", index=False)
    typed = ["My labels;;", ";Row;Label", *(f"hard;{row};{signs[TRUTH[row]]}" for row in range(20))]
    Path("l.csv").write_text("\n".join(typed))
    assert pick().equals(pick())
    lines = Path("l.csv").read_text("utf-8-sig").splitlines()
    assert len(lines) == 32 and all(map(str.startswith, lines, typed))


def test_labels_do_not_pass_to_other_rows_when_the_predictions_are_sorted():
    pd.DataFrame(CLASSES).to_csv("p.csv", index=False)
    pick()
    pd.DataFrame(CLASSES).sort_values("m1").to_csv("p.csv", index=False)
    with pytest.raises(InputError, match="the checksum of row"):
        pick()


def test_a_model_is_known_by_its_cells_and_not_by_their_variety():
    classes = np.arange(30) * 7
    columns = {
        "text": classes,
        "other": np.maximum(classes, 70),
        "true_label": classes,
        "name": [*"abcdefghijklmnopqrstuvwxyzäöüß"],
    }
    pd.DataFrame(columns).to_csv("p.csv", index=False)
    assert set(pick().index) == {"text", "other"}


def test_a_folder_of_arrays_gives_what_a_table_gives():
    Path("arrays").mkdir()
    for name, own in CLASSES.items():
        np.save(f"arrays/{name}.npy", np.eye(3)[own])
    np.save("arrays/labels.npy", TRUTH)
    pd.DataFrame({"row": range(200), "label": TRUTH}).to_csv("l.csv", index=False)
    assert pick(source="arrays").error.to_dict() == pytest.approx({n: np.mean(c != TRUTH) for n, c in CLASSES.items()})
    np.save("arrays/short.npy", TRUTH[1:])
    with pytest.raises(InputError, match="short has 199"):
        pick(source="arrays")


def measured(steps, **data):
    (x, others), (y, truth) = (part.split([60, 940]) for part in blobs(1000, spread=0.7))
    np.savez("train.npz", x=x, y=y)
    np.savez("others.npz", x=others, y=truth)
    Path("net.py").write_text("import torch\ndef make():\n    return torch.nn.Linear(6, 3)\n")
    Path("saved").mkdir(exist_ok=True)
    errors = {}
    for count in steps:
        torch.manual_seed(count > 50)
        module = fit(torch.nn.Linear(6, 3), x, y, count)[0]
        torch.save(module.state_dict(), f"saved/{count}.pt")
        errors[f"{count}.pt"] = float((module(others).argmax(1) != truth).double().mean())
    settings = Settings(["committee_disagreement", "margin"])
    outcome = measure_checkpoints(["saved"], "net.py:make", DataSpec(name="train.npz", **data), settings)
    return models_table(outcome.results[0]), truth.numpy(), errors


@pytest.mark.parametrize("steps", [(0, 300), (0, 2, 300)])
@pytest.mark.parametrize("data", [{}, {"unlabelled": "others.npz"}])
def test_a_model_that_underfits_is_never_first_and_no_error_is_promised(steps, data):
    table, _, _ = measured(steps, **data)
    assert table.data.model.iloc[0] == "300.pt" and table.data["rank"].isna().all()
    assert "No winner is named" in render([table]) and not [name for name in table.data if "predicted" in name]


@pytest.mark.parametrize(("worst_tau", "has_winner"), [(0.4, True), (-0.2, False)])
def test_a_winner_needs_a_good_record_on_sets_of_this_size(monkeypatch, worst_tau, has_winner):
    records = [without_labels.TrackRecord(size, 9, 0.7, worst_tau, 0.01, 0.1) for size in (3, 24)]
    monkeypatch.setattr(without_labels, "stored_records", lambda: records)
    table, _, _ = measured((0, 300, 301, 302), unlabelled="others.npz")
    assert table.data["rank"].notna().tolist() == [has_winner] * 3 + [False]
    assert "In sets of 3 from" in " ".join(table.below)


def test_checkpoints_go_on_to_the_picker():
    _, truth, errors = measured((0, 100, 300), unlabelled="others.npz")
    pick("--ask", "940", source="runs/checkpoints")
    sheet = pd.read_csv("l.csv")
    sheet.assign(label=truth[sheet.input]).to_csv("l.csv", index=False)
    assert pick(source="runs/checkpoints").error.to_dict() == pytest.approx(errors)


def test_with_test_data_the_test_error_ranks():
    table, _, errors = measured((0, 100, 300), test="others.npz")
    assert table.data.test_error.tolist() == pytest.approx(sorted(errors.values())) and table.data["rank"].iloc[0] == 1
