"""Means over zoos, their intervals and verdicts, and the summary."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau, ttest_1samp, ttest_rel

from gapbench.bench import Settings, run
from gapbench.measures import Sweep
from gapbench.reports import Protocol, comparison, leaderboard, read_results, render, score, score_zoos, summary_table
from gapbench.reports.scores.leaderboard import versus_across_zoos
from gapbench.reports.scores.scoring import score_file
from gapbench.reports.scores.summary import FAMILIES
from gapbench.zoo.spec import parse_zoo

RESULTS = Path(__file__).parents[3] / "docs/results"
SHAPES = [(12, 2), (18, 4), (24, 2), (30, 1)]


def simulated_zoo(generator, name, configurations, seeds, **rhos):
    """Normal data whose seeds share most of their variance. A measure's true τ is 2 asin(ρ) / π."""

    def draw():
        shared = generator.normal(size=configurations).repeat(seeds)
        return np.sqrt(0.8) * shared + np.sqrt(0.2) * generator.normal(size=configurations * seeds)

    gap = draw()
    table = pd.DataFrame({measure: rho * gap + np.sqrt(1 - rho**2) * draw() for measure, rho in rhos.items()})
    return score(table.assign(gap=gap, c=np.arange(len(gap)) // seeds), hparams=["c"], name=name)


def simulated_suite(generator, zoos_by_data_set, **rhos):
    """A measure's ρ varies around its own, between data sets and between the zoos of each."""
    cards = []
    for data_set, zoos in enumerate(zoos_by_data_set):
        own = {name: np.arctanh(rho) + generator.normal(0, 0.4) for name, rho in rhos.items()}
        for zoo in range(zoos):
            varied = {name: np.tanh(z + generator.normal(0, 0.2)) for name, z in own.items()}
            card = simulated_zoo(generator, f"{data_set}.{zoo}", *SHAPES[len(cards) % 4], **varied)
            cards.append(replace(card, data_set=str(data_set)))
    return cards


def test_a_mean_and_its_tests_are_t_tests_over_data_sets():
    cards = simulated_suite(np.random.default_rng(0), [3, 1, 2, 1], x=0.7, y=0.1)
    taus = pd.DataFrame([{name: kendalltau(c.values[name], c.target).statistic for name in "xy"} for c in cards])
    means = taus.groupby([card.data_set for card in cards]).mean()
    expected, row = ttest_1samp(means.x, 0), leaderboard(cards).loc["x"]
    assert (row["mean"], row.p) == pytest.approx((means.x.mean(), expected.pvalue))
    assert (row.mean_low, row.mean_high) == pytest.approx(np.clip(expected.confidence_interval(), -1, 1))
    assert versus_across_zoos(cards, "x").p["y"] == pytest.approx(ttest_rel(means.x, means.y).pvalue)


@pytest.mark.slow
@pytest.mark.parametrize("zoos_by_data_set", [[1, 1, 1], [6, 1, 1, 1], [2] * 12], ids=["3", "4, uneven", "12"])
def test_intervals_on_means_cover_the_mean_of_new_data_sets(zoos_by_data_set, record_property):
    generator, covered = np.random.default_rng(0), []
    truth = np.mean(2 * np.arcsin(np.tanh(generator.normal(np.arctanh(0.5), np.hypot(0.4, 0.2), 10**6))) / np.pi)
    for _ in range(1000):
        row = leaderboard(simulated_suite(generator, zoos_by_data_set, x=0.5)).loc["x"]
        covered.append(row.mean_low <= truth <= row.mean_high)
    record_property("covered", float(np.mean(covered)))
    assert 0.93 <= np.mean(covered) <= 0.97


@pytest.mark.parametrize("repeats", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_noise_is_seldom_called_better_without_a_warning(repeats, record_property):
    generator, on_one, on_all, warned = np.random.default_rng(0), [], [], []
    for _ in range(repeats):
        cards = [simulated_zoo(generator, str(shape), *shape, noise=0, wrong=-0.8, other=0) for shape in SHAPES]
        for found, table in ((on_one, cards[1].versus("noise")), (on_all, versus_across_zoos(cards, "noise"))):
            found.append(((table.verdict == "better") & (table.warning == "")).any())
        warned.append(table.warning["wrong"] != "")
    record_property("rates", [float(np.mean(on_one)), float(np.mean(on_all))])
    assert max(np.mean(on_one), np.mean(on_all)) <= 0.05 + 0.25 / np.sqrt(repeats) and np.mean(warned) > 0.4


def test_two_data_sets_give_a_mean_and_a_rank_but_verdicts_only_for_each_zoo():
    cards = simulated_suite(np.random.default_rng(0), [2, 1], first=0.99, far=-0.9)
    board = leaderboard(cards)
    assert board["rank"].tolist() == [1, 2] and board.mean_low.isna().all() and not board.like_leader.any()
    verdicts = comparison(cards, versus="first", per_zoo=False)
    assert [table.title.partition(":")[0] for table in verdicts] == ["0.0", "0.1", "1.0"]
    summary = summary_table(cards)
    assert {"0.0", "0.1", "1.0"} < set(summary.header) and "clearly" not in summary.below[-1]


def test_a_perfect_order_of_a_few_models_is_not_certain():
    cards = [score(pd.DataFrame({"gap": range(6), "x": range(6)}), name=name) for name in "abc"]
    row = leaderboard(cards).loc["x"]
    assert row.mean_low < 0.5 and row.mean_high == 1 and row.p == 0.25


def test_the_wrong_sign_earns_no_r2():
    cards = [simulated_zoo(np.random.default_rng(0), str(rho), 40, 1, x=rho) for rho in (0.9, -0.9)]
    right, wrong = (card.table(["r2"]).r2["x"] for card in cards)
    assert wrong > 0.7 and leaderboard(cards, "r2")["mean"]["x"] == pytest.approx(right / 2)
    assert comparison(cards[1:])[0].rows[0][-1].text == "0.000"


def test_the_luckiest_noise_is_worth_no_labels():
    generator = np.random.default_rng(0)
    card = simulated_zoo(generator, "z", 8, 1, **{f"x{i}": 0 for i in range(40)})
    card = replace(card, validation=pd.DataFrame(generator.random((8, 1000)) < 0.2, dtype=float))
    assert leaderboard([card]).worth_in_labels.isna().all()


def test_the_summary_says_where_a_small_gap_is_a_bad_sign():
    notes = " ".join(summary_table(score_zoos(RESULTS, ["trees", "resnet"], ["region_count"])).below)
    assert "Among trees, a small gap marks the worst models" in notes and "Among networks" not in notes


@pytest.mark.parametrize(
    ("wanted", "rows"),
    [(["margin", "path_norm/m"], {"margin", "path_norm/m"}), (["region_count[points=200]"], {"region_count"})],
)
def test_the_rows_are_those_that_were_asked_for(wanted, rows):
    assert set(score_zoos(RESULTS, ["mlp"], wanted)[0].measures) == rows


def test_only_what_is_close_to_the_leader_is_marked():
    generator = np.random.default_rng(1)
    cards = [simulated_zoo(generator, str(shape), *shape, first=0.9, close=0.89, far=0.2) for shape in SHAPES]
    assert leaderboard(cards).like_leader.to_dict() == {"first": True, "close": True, "far": False}


@pytest.mark.parametrize("name", ["regret", "granulated_kendall", "r2"])
def test_other_scores_have_intervals_too(name):
    row = leaderboard(score_zoos(RESULTS, ["mlp", "fashion_cnn", "dna_mlp"], ["margin"]), name).loc["margin"]
    assert row.mean_low < row["mean"] < row.mean_high


def test_per_example_forms_and_constants_are_ranked_on_the_published_zoos():
    zoos = ["mlp", "resnet", "mixup"]
    board = leaderboard(score_zoos(RESULTS, zoos, ["pacbayes_flatness/m", "training_steps"]))
    flatness, steps = [], []
    for results in (read_results(RESULTS / zoo) for zoo in zoos):
        table = results.table.assign(m=results.models.train_size).query("train_error <= 0.01")
        flatness.append(kendalltau(table.pacbayes_flatness / table.m, table.gap).statistic)
        steps.append(np.nan_to_num(kendalltau(table.training_steps, table.gap).statistic))
    assert steps[-1] == 0 and board["rank"].notna().all()
    assert board["mean"][["pacbayes_flatness/m", "training_steps"]].tolist() == pytest.approx(
        [np.mean(flatness), np.mean(steps)]
    )


def test_people_read_turned_scores_and_programs_signed_ones():
    tables = comparison(score_zoos(RESULTS, ["trees", "forests"], ["train_error"]))
    assert [cell.text[0] for table in tables for cell in table.rows[0] if "." in cell.text] == [
        *"0[00",
        *"0[00",
        *"0000",
    ]
    assert (pd.read_csv(io.StringIO(render(tables[-1:], "csv")))[["mean", "worst"]] < -0.8).all(axis=None)


def test_the_summary_fits_a_screen_and_ends_with_the_finding(bench):
    lines = bench("table", "--out", RESULTS, "--summary", "--zoo", "mlp,resnet,trees,forests").stdout.splitlines()
    assert len(lines) <= 36 and max(map(len, lines)) <= 100
    assert all(any(f" {measure}" in line for line in lines) for measure in FAMILIES.values())
    assert any(" frobenius_norm/m " in line for line in lines) and not any(" margin/m " in line for line in lines)
    assert "on trees, the baseline train_error" in " ".join(lines[-4:])
    assert any(" log_frobenius_sum_over_margin/m " in line for line in lines)
    assert [line.split()[0] for line in lines if "worst axis" in line] == ["networks", "trees"]


def test_the_finding_admits_when_nothing_beats_chance():
    generator = np.random.default_rng(0)
    noise = {f"x{i}": 0 for i in range(15)}
    findings = [
        summary_table([simulated_zoo(generator, str(s), *s, **noise) for s in SHAPES]).below[-1] for _ in range(8)
    ]
    assert findings.count("On these models, no measure is clearly better than chance.") >= 7


def test_regret_is_in_test_error_and_names_the_model():
    (card,) = score_zoos(RESULTS, ["forests"], ["leaf_count"])
    models = read_results(RESULTS / "forests").table
    smallest = models[models.leaf_count == models.leaf_count.min()]
    row = card.table(["regret"]).loc["leaf_count"]
    assert row.regret == pytest.approx(smallest.test_error.mean() - models.test_error.min()) and row.regret > 0.3
    assert row.picked.startswith(f"{smallest.model.iloc[0]} max_depth=3")


@pytest.mark.parametrize("form", ["as it is", "sorted and saved", "alone"])
def test_a_zoos_own_results_give_that_zoos_table(form, tmp_path):
    folder = Path(shutil.copytree(RESULTS / "mlp", tmp_path / "mlp"))
    if form != "as it is":
        pd.read_csv(folder / "results.csv").sort_values("gap").to_csv(folder / "results.csv", sep=";", index=False)
    if form == "alone":
        (folder / "manifest.json").unlink()
    (card,), (expected,) = score_file(folder / "results.csv", Protocol()), score_zoos(RESULTS, ["mlp"])
    columns = ["n", "kendall", "kendall_low", "rank", "direction"]
    pd.testing.assert_frame_equal(
        card.table(["kendall"])[columns].sort_index(), expected.table(["kendall"])[columns].sort_index()
    )


def test_a_groups_health_is_its_own():
    table = read_results(RESULTS / "mlp").table
    for card in score_zoos(RESULTS, ["mlp"], ["margin"], Protocol(group_by="label_noise")):
        own = table[table["hp.label_noise"].astype(float) == float(card.name.rpartition("=")[2])]
        assert (card.health.models, card.health.highest_gap) == (len(own), own.query("train_error <= 0.01").gap.max())


def test_a_noisy_measure_is_marked_with_the_budget_that_it_needs():
    card = simulated_zoo(np.random.default_rng(0), "z", 400, 1, exact=0.5, noisy=0.5, unknown=0.5)
    card = replace(card, stderrs=pd.DataFrame({"exact": 0.0, "noisy": 1.5, "unknown": np.nan}, card.values.index))
    table = card.table(["kendall"])
    assert table.budget_needed.dropna().to_dict() == {"noisy": pytest.approx((1.5 / 0.5) ** 2, rel=0.3)}
    assert "no standard error" in table.notes["unknown"] and "noisy ↑ †" in render(comparison([card]))


def test_other_settings_on_another_zoo_are_another_row(tmp_path, in_process):
    def measure(name, size, **settings):
        grid = {"model": "tree", "train_size": size, "max_depth": list(range(1, 8))}
        spec = parse_zoo({"name": name, "data": "digits", "grid": grid})
        run(spec, Settings(["region_count"], out=tmp_path, **settings))

    measure("a", 64, budget=0.1)
    measure("b", 96)
    board = leaderboard(score_zoos(tmp_path))
    assert set(board.index) == {"region_count", "region_count[budget=0.1]"} and board["mean"].isna().all()
    assert "region_count [budget=0.1] ↑" in render(comparison(score_zoos(tmp_path, ["a"])))

    measure("b", 96, budget=0.1)
    assert leaderboard(score_zoos(tmp_path))["mean"].notna().to_dict() == {
        "region_count": True,
        "region_count[defaults]": False,
    }

    for name, size in (("a", 64), ("b", 96)):
        measure(name, size, options={"region_count": {"lines": Sweep(32, 8)}})
    ablation = comparison(score_zoos(tmp_path, measures=["region_count[lines=*"]), top=None, per_zoo=False)
    assert [row[1].measure for row in ablation[0].rows] == ["region_count[lines=32]", "region_count[lines=8]"]
