"""Scores along one hyperparameter, and the zoos that move one at a time."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau, ttest_1samp

from gapbench.reports import InputError, by_axis, comparison, score, score_zoos, summary_table
from gapbench.reports.scores.axes import across_axes
from gapbench.zoo.spec import parse_zoo

RESULTS = Path(__file__).parents[3] / "docs/results"
BASE = {"width": 2, "depth": 2, "lr": 2}
TASK = """
data = "digits"
[grid]
model = "tree"
train_size = 200
max_depth = 4
seeds = 2
vary.train_size = [50, 800]
vary.max_depth = [2, 4, 16]
"""


def task(generator, axes):
    settings = [BASE, *(BASE | {axis: level} for axis in axes for level in (1, 3, 4))]
    table = pd.DataFrame(settings * 3)
    return table.assign(**{name: generator.normal(size=len(table)) for name in ("gap", "up", "down")})


def along(table, axis, measure):
    others = [other for other in BASE if other != axis]
    line = table[(table[others] == 2).all(axis=1)].groupby(axis).mean()
    return kendalltau(line[measure], line.gap).statistic


@pytest.mark.parametrize("seed", range(5))
def test_a_cell_is_a_mean_of_taus_over_the_settings_of_one_axis(seed):
    generator = np.random.default_rng(seed)
    a, b, c = tables = [task(generator, axes) for axes in (BASE, ["width", "lr"], ["width"])]
    cards = [score(table, hparams=BASE, direction={"down": -1}, name=str(i)) for i, table in enumerate(tables)]
    board = by_axis([replace(card, data_set=data_set) for card, data_set in zip(cards, "xxy", strict=True)])
    for name, direction in (("up", 1), ("down", -1)):
        expected = {
            "width": (along(a, "width", name) + along(b, "width", name)) / 4 + along(c, "width", name) / 2,
            "lr": (along(a, "lr", name) + along(b, "lr", name)) / 2,
            "depth": along(a, "depth", name),
        }
        cells, row = board[board.measure == name].set_index("axis"), across_axes(board).loc[name]
        assert cells["mean"].to_dict() == pytest.approx(expected) and cells.zoos.tolist() == [3, 2, 1]
        assert row["mean"] == pytest.approx(direction * np.mean([*expected.values()]))
        worst = min(direction * tau for tau in expected.values())
        assert (row.worst, direction * expected[row.axis]) == pytest.approx((worst, worst))


def test_a_cell_has_a_t_interval_over_data_sets():
    generator = np.random.default_rng(0)
    tables = [task(generator, ["lr"]) for _ in range(8)]
    cell = by_axis([score(table, hparams=BASE, name=str(i)) for i, table in enumerate(tables)]).iloc[0]
    expected = ttest_1samp([along(table, "lr", cell.measure) for table in tables], 0).confidence_interval()
    assert (cell.mean_low, cell.mean_high) == pytest.approx(tuple(expected))


def test_a_measure_that_lacks_an_axis_has_no_mean():
    generator = np.random.default_rng(0)
    whole, partial = task(generator, ["width"]), task(generator, ["lr"]).assign(down=np.nan)
    board = by_axis([score(whole, hparams=BASE, name="a"), score(partial, hparams=BASE, name="b")])
    assert board.axis[board.measure == "down"].tolist() == ["width"] and list(across_axes(board).index) == ["up"]


def test_a_table_without_axes_says_what_is_needed():
    with pytest.raises(InputError, match="differ in one hyperparameter alone"):
        comparison([score(task(np.random.default_rng(0), BASE))], by_axis=True)


def test_the_summary_names_the_worst_axis():
    summary = summary_table(score_zoos(RESULTS, ["mlp"], ["region_count"]))
    assert summary.rows[0][-1].text.split()[0] == summary.data.worst_axis[0] == "depth"


def test_a_task_goes_from_its_file_to_a_table_a_figure_and_the_page(bench, tmp_path, in_process):
    (tmp_path / "task.toml").write_text(TASK)
    out = ("--out", tmp_path / "runs")
    shown = bench("run", "--zoo", tmp_path / "task.toml", "--measures", "leaf_count", *out).stdout
    assert "Which measure follows which hyperparameter" in shown
    models = pd.read_csv(tmp_path / "runs/task/results.csv")
    settings = models.groupby(["hp.train_size", "hp.max_depth"]).size()
    assert settings.to_dict() == dict.fromkeys([(50, 4), (200, 2), (200, 4), (200, 16), (800, 4)], 2)
    board = pd.read_csv(io.StringIO(bench("table", "--by-axis", "--format", "csv", *out).stdout))
    assert " ".join(board) == "board measure axis mean mean_low mean_high zoos direction needs"
    cell = board.set_index(["measure", "axis"])["mean"]["leaf_count", "max_depth"]
    deep = models[models["hp.train_size"] == 200].groupby("hp.max_depth")[["leaf_count", "gap"]].mean()
    assert cell == pytest.approx(kendalltau(deep.leaf_count, deep.gap).statistic)
    assert Path(bench("figure", "by-axis", *out).stdout.strip()).read_bytes().startswith(b"%PDF")
    assert "Which measure follows which hyperparameter" in (tmp_path / "runs/report.html").read_text()


@pytest.mark.parametrize("grid", [{}, {"max_depth": [2, 4]}])
def test_what_varies_needs_one_base_value(grid):
    with pytest.raises(InputError, match=r"vary\.max_depth: the grid must give max_depth one value"):
        parse_zoo({"name": "z", "data": "digits", "grid": {"model": "tree", "vary": {"max_depth": [8]}} | grid})


def test_one_feature_and_all_features_are_two_settings():
    grid = {"model": "tree", "max_features": 1.0, "vary": {"max_features": [1, 1.0]}}
    spec = parse_zoo({"name": "z", "data": "digits", "grid": grid})
    assert [repr(one.arguments["max_features"]) for one in spec.configurations] == ["1.0", "1"]


def test_a_measure_with_a_missing_value_keeps_its_row():
    table = task(np.random.default_rng(0), ["lr"])
    table.loc[0, "down"] = np.nan
    (shown,) = comparison([score(table, hparams=BASE)], by_axis=True)
    assert [cell.text for cell in shown.rows[-1]] == ["down ↑", "–", "–"] and "width, depth" in shown.below[-1]
