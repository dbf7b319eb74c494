"""What a released version stored must open in every later one. Never regenerate the folders in `fixtures`."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gapbench.bench import Settings, estimate, load_model, run, write_report
from gapbench.bench.store.store import Store
from gapbench.measures import evaluate
from gapbench.reports import read_results, score_zoos
from gapbench.zoo import models
from gapbench.zoo.spec import parse_zoo
from gapbench.zoo.support.errors import InputError

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(FIXTURES / "format_1", tmp_path / "runs"))


def test_format_1_gives_the_same_scores(stored):
    scores = {card.name: card.table() for card in score_zoos(stored)}
    expected = {
        ("tiny/networks", "margin"): (-1, -0.939, 0.883),
        ("tiny/networks", "region_count"): (1, 0.970, 0.940),
        ("tiny/networks", "distance_from_init"): (0, -0.601, 0.361),
        ("tiny/sklearn", "train_error"): (-1, -0.995, 0.990),
        ("tiny/sklearn", "region_count"): (2 / 3, 0.950, 0.902),
        ("tiny/sklearn", "margin"): (2 / 3, 0.600, 0.360),
    }
    for (zoo, measure), numbers in expected.items():
        assert scores[zoo].loc[measure, ["kendall", "pearson", "r2"]].tolist() == pytest.approx(numbers, abs=6e-4)
    assert "region_count" in write_report(stored).read_text("utf-8")


def assert_models_give_their_values(out):
    for _, row in read_results(out / "tiny").table.iterrows():
        stored = load_model(row.model, out)
        again = evaluate(stored.model, stored.x, stored.y, ["margin", "distance_from_init"], stored.init).value
        assert np.allclose(again, row[again.index].astype(float), rtol=1e-4, equal_nan=True)


def test_format_1_gives_its_models_back(stored):
    assert_models_give_their_values(stored)


def test_a_run_on_format_1_trains_nothing_and_keeps_every_value(stored, in_process):
    before = read_results(stored / "tiny")
    outcome = run(parse_zoo(before.manifest["spec"]), Settings(["margin", "leaf_count"], out=stored))
    after = read_results(stored / "tiny")
    assert (outcome.made, outcome.computed, outcome.failures) == (0, 16, [])
    pd.testing.assert_frame_equal(after.table[before.table.columns], before.table, rtol=1e-4)
    pd.testing.assert_frame_equal(after.models[before.models.columns], before.models)
    assert set(after.table) - set(before.table) == {"leaf_count"}
    assert (
        sorted(path.name for path in stored.iterdir()) == ["store", "tiny"] and len([*(stored / "tiny").iterdir()]) == 4
    )
    assert json.loads((stored / "store/format.json").read_text())["format"] == 3

    # Once carried over, the models no longer depend on the test rows.
    smaller = before.manifest["spec"] | {"data": {"name": "digits", "test_size": 100}}
    outcome = run(parse_zoo(smaller), Settings(["margin"], out=stored))
    assert (outcome.made, outcome.computed) == (0, 0) and outcome.results[0].table.model.equals(before.table.model)


def test_values_that_format_1_had_dropped_from_its_files_come_back(stored, in_process):
    before = read_results(stored / "tiny")
    shutil.rmtree(stored / "tiny")
    outcome = run(parse_zoo(before.manifest["spec"]), Settings(["leaf_count"], out=stored))
    assert outcome.made == 0 and outcome.results[0].table.region_count.equals(before.table.region_count)


def test_format_2_opens_whole_whatever_the_recipe_version(tmp_path, monkeypatch, in_process):
    out = Path(shutil.copytree(FIXTURES / "format_2", tmp_path / "runs"))
    before = read_results(out / "tiny")
    assert {"margin", "margin[seed=1]", "region_count[lines=8]"} <= set(before.table)
    assert len(read_results(out / "tiny/earlier").table) == 1 and len(score_zoos(out)) == 3
    outcome = run(parse_zoo(before.manifest["spec"]), Settings(["leaf_count"], out=out))
    assert outcome.made == 0
    pd.testing.assert_frame_equal(read_results(out / "tiny").table[before.table.columns], before.table)
    monkeypatch.setattr(models, "RECIPE_VERSION", 99)
    assert_models_give_their_values(out)


def test_format_2_keeps_the_outputs_that_peers_are_compared_by(tmp_path, in_process):
    out = Path(shutil.copytree(FIXTURES / "format_2", tmp_path / "runs"))
    before = read_results(out / "peers")
    for measure in ("leaf_count", "committee_disagreement"):
        outcome = run(parse_zoo(before.manifest["spec"]), Settings([measure], out=out))
        assert outcome.made == 0 and before.table.committee_disagreement.notna().all()
        pd.testing.assert_frame_equal(read_results(out / "peers").table[before.table.columns], before.table)


def test_a_newer_format_is_refused_by_name(stored):
    for path in (stored / "store/format.json", stored / "tiny/manifest.json"):
        path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | {"format": 4}))
    with pytest.raises(InputError, match="format 4, from a newer gapbench"):
        Store(stored)
    with pytest.raises(InputError, match="format 4, from a newer gapbench"):
        score_zoos(stored)


def test_malformed_result_files_give_a_clear_error_or_the_right_values(stored):
    whole, refused = read_results(stored / "tiny"), 0
    for seed in range(300):
        generator = random.Random(seed)
        path = generator.choice(sorted((stored / "tiny").iterdir()))
        original = path.read_bytes()
        at, junk = (
            generator.randrange(len(original)),
            generator.choice([b"", b"7", b"-", b"\n", b",", b'"', b"\xff", b"[]", b" "]),
        )
        path.write_bytes(
            generator.choice(
                [original[:at], junk, original[:at] + junk + original[at + 1 :], original.replace(b"\n", b"\r\n")]
            )
        )
        try:
            found = read_results(stored / "tiny")
        except InputError as error:
            refused += path.name in str(error)
        else:
            assert (
                found.table.equals(whole.table)
                and found.details.equals(whole.details)
                and found.manifest == whole.manifest
            )
        path.write_bytes(original)
    assert refused > 180


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("fixture", ["format_1", "format_2"])
def test_what_only_reads_writes_nothing(fixture, tmp_path):
    out = Path(shutil.copytree(FIXTURES / fixture, tmp_path / "runs"))
    before, results = files_in(out), read_results(out / "tiny")
    assert estimate(parse_zoo(results.manifest["spec"]), Settings(["margin"], out=out)).to_train["tiny"] == 0
    assert load_model(results.table.model[0], out).card["seed"] == 0 and score_zoos(out)
    assert files_in(out) == before


def test_the_last_release_of_format_2_costs_no_work(tmp_path, in_process, monkeypatch):
    """Its zoo has an architecture with two helpers, whose id has changed since, and a plugin that reads a file."""
    monkeypatch.chdir(shutil.copytree(FIXTURES / "format_2_last", tmp_path / "project"))
    before, names = read_results("runs/own").table, ["margin", "frobenius_norm", "committee_disagreement"]
    assert load_model(before.model[0], folder=".").model[1].out_features == 8
    outcome = run("own.toml", Settings(names))
    assert (outcome.made, outcome.computed) == (0, 0) and before.scaled.notna().all()
    pd.testing.assert_frame_equal(read_results("runs/own").table, before, check_like=True)

    wide, narrow = Path("wide.py").read_text(), Path("narrow.py").read_text()
    Path("wide.py").write_text(narrow)
    Path("narrow.py").write_text(wide)
    assert run("own.toml", Settings(names)).made == 2
