import itertools
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

from gapbench.reports import leaderboard, score
from gapbench.reports.scores import correlations
from gapbench.reports.scores.health import Health, reliability
from gapbench.reports.scores.pairs import above_by_groups, ordered_by_groups
from gapbench.zoo.support.errors import InputError
from reference import scores as reference

AXES = ["a", "b", "c"]


def zoo(seed=0, seeds=5, keep=0.9):
    """A ragged grid with ties, in which the gap follows `a` and `b`."""
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(itertools.product(range(3), range(2), range(2), range(seeds)), columns=[*AXES, "seed"])
    table = table[generator.random(len(table)) < keep].drop(columns="seed").reset_index(drop=True)
    table["gap"] = (0.1 * table.a + 0.06 * table.b + 0.02 * generator.normal(size=len(table))).round(2)
    table["good"] = (10 * table.gap + generator.normal(size=len(table))).round(1)
    table["noise"] = generator.normal(size=len(table))
    return table


@pytest.mark.parametrize("seed", range(3))
def test_every_score_matches_its_definition(seed):
    table = zoo(seed)
    row = score(table, hparams=AXES, test_size=10_000).table().loc["good"]
    x, gap, configuration = table.good.to_numpy(), table.gap.to_numpy(), table.groupby(AXES).ngroup().to_numpy()
    dummies = pd.get_dummies(table[AXES].astype(str), drop_first=True).to_numpy(float)
    by_axis, errors = reference.granulated(table, "good", AXES), reference.sign_errors(table, "good", AXES, 10_000)
    expected = {
        "n": len(table),
        "kendall": stats.kendalltau(x, gap).statistic,
        "spearman": stats.spearmanr(x, gap).statistic,
        "pearson": stats.pearsonr(x, gap).statistic,
        "r2": stats.pearsonr(x, gap).statistic ** 2,
        "r2_heldout": reference.heldout_r2(x, gap, configuration),
        "r2_gain": reference.heldout_r2(np.c_[dummies, x], gap, configuration)
        - reference.heldout_r2(dummies, gap, configuration),
        "granulated_kendall": np.mean(list(by_axis.values())),
        **{f"granulated_kendall.{axis}": tau for axis, tau in by_axis.items()},
        "cmi": reference.cmi(table, "good", AXES),
        "sign_error": np.mean(errors),
        "sign_error_max": max(errors),
        "environments": len(errors),
        "regret": gap[x == x.min()].mean() - gap.min(),
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_weights_are_repeated_rows(seed):
    generator = np.random.default_rng(seed)
    rows = (60, 256, 257, 1500)[seed % 4]  # with all pairs listed, or in strips
    x, y = generator.integers(0, generator.choice([3, 9, 500, 10**9], (2, 1)), (2, rows)).astype(float)
    weights = generator.integers(0, 4, (rows, 5), np.uint8)
    for ours, theirs in (("kendall", stats.kendalltau), ("spearman", stats.spearmanr), ("pearson", stats.pearsonr)):
        expected = [theirs(x.repeat(w), y.repeat(w)).statistic for w in weights.T]
        assert getattr(correlations, ours)(x[:, None], y, weights)[0] == pytest.approx(expected)


def test_large_groups_and_hyperparameters_sampled_at_random():
    table = zoo(seeds=120)
    found = score(table, hparams=AXES).column("granulated_kendall").loc["good"]
    assert found.iloc[1:].tolist() == pytest.approx(list(reference.granulated(table, "good", AXES).values()))
    rate = np.geomspace(1e-4, 1, 50)
    searched = pd.DataFrame({"rate": rate, "gap": np.log(rate) ** 2, "copy": np.log(rate) ** 2})
    row = score(searched, hparams=["rate"]).table().loc["copy"]
    assert row.r2_gain == pytest.approx(0, abs=1e-9) and row.r2_heldout == pytest.approx(1)


@pytest.mark.parametrize("factor", [1e-300, 1e20, 1e300])
def test_scores_do_not_depend_on_scale_or_row_order(factor):
    table = zoo()
    moved = table.assign(good=table.good * factor).sample(frac=1, random_state=0)
    first, second = (score(t, hparams=AXES, test_size=10_000).table().select_dtypes("number") for t in (table, moved))
    pd.testing.assert_frame_equal(first, second, atol=1e-9)


def test_a_direction_changes_ranks_and_picks_but_not_signs():
    table = zoo().assign(margin=lambda t: -t.good)
    found = score(table, hparams=AXES, direction={"margin": -1}, test_size=10_000).table()
    assert found.kendall["margin"] == pytest.approx(-found.kendall["good"])
    assert (
        found.loc["margin", ["rank", "regret", "sign_error"]].tolist()
        == found.loc["good", ["rank", "regret", "sign_error"]].tolist()
    )


def test_scores_that_do_not_exist_have_reasons_and_nothing_vanishes():
    table = zoo().assign(
        flat=0.1, empty=np.nan, partial=lambda t: t.gap.where(t.index > 3, np.inf), c=lambda t: t.c.map({0: None, 1: 5})
    )
    table.loc[0, "gap"] = np.nan
    card = score(table, hparams=AXES)
    found = card.table()
    assert found.n[["good", "partial", "empty"]].tolist() == [len(table) - 1, len(table) - 4, 0]
    assert found.kendall[["flat", "empty"]].isna().all() and found.notes["flat"] == "constant"
    assert (
        found.kendall["partial"] == pytest.approx(1)
        and pd.isna(found["rank"]["partial"])
        and found["rank"]["good"] == 1
    )
    assert card.remarks == ("Left out: 1 model without a finite gap.",) and len(set(card.configuration)) == 12
    assert score(table, hparams=AXES, common=True).table()["rank"]["partial"] == 1


def test_seed_averaging_and_logarithms():
    table = zoo().assign(huge=lambda t: np.exp(100 * t.gap))
    means = table.groupby(AXES).mean()
    row = score(table, hparams=AXES, average_seeds=True).table().loc["good"]
    assert (row.n, row.pearson) == (12, pytest.approx(means.good.corr(means.gap)))
    logged = score(table, log=True).table()
    assert logged.r2["huge"] == pytest.approx(1) and "log: not positive" in logged.notes["noise"]


def test_joint_shares_average_over_every_order():
    table, names = zoo(), ["good", "noise", "a"]

    def r2(columns):
        return sm.OLS(table.gap, sm.add_constant(table[list(columns)])).fit().rsquared if columns else 0

    gains = pd.DataFrame(
        {name: r2(order[: i + 1]) - r2(order[:i]) for i, name in enumerate(order)}
        for order in itertools.permutations(names)
    )
    joint = score(table).joint(names)
    assert joint.share.to_dict() == pytest.approx(gains.mean().to_dict()) and joint.r2_joint.iloc[0] == pytest.approx(
        r2(names)
    )


def test_holm_passes_over_comparisons_that_were_not_made():
    adjusted = correlations.holm(np.array([0.04, np.nan, 0.01, 0.03]))
    assert adjusted == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)


def simulated(generator, configurations, seeds, rho):
    """Normal data whose seeds share most of their variance."""
    shared, own = (generator.normal(size=(2, count)) for count in (configurations, configurations * seeds))
    gap, other = np.sqrt(0.8) * shared.repeat(seeds, 1) + np.sqrt(0.2) * own
    return gap, rho * gap + np.sqrt(1 - rho**2) * other, np.arange(configurations).repeat(seeds)


@pytest.mark.parametrize(("configurations", "seeds", "rho"), [(18, 4, 0.0), (18, 4, 0.85), (60, 1, 0.5)])
def test_intervals_cover(configurations, seeds, rho, record_property):
    generator, bootstrap = np.random.default_rng(0), correlations.Bootstrap(configurations)
    truths = {"pearson": rho, "kendall": 2 / np.pi * np.arcsin(rho), "spearman": 6 / np.pi * np.arcsin(rho / 2)}
    samples = [simulated(generator, configurations, seeds, rho) for _ in range(400)]
    for name, truth in truths.items():
        intervals = [bootstrap.run(name, x[:, None], gap, groups)[0].interval() for gap, x, groups in samples]
        record_property(name, covered := float(np.mean([low <= truth <= high for low, high in intervals])))
        assert 0.92 <= covered <= 0.985, name


@pytest.mark.parametrize("name", ["kendall", "spearman"])
@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_among_many_configurations_the_influences_give_the_bootstraps_draws(name, decimals, monkeypatch):
    gap, x, groups = simulated(np.random.default_rng(decimals), 1200, 2, 0.6)
    values, gap = x.round(decimals)[:, None], gap.round(decimals)
    (quick,) = correlations.Bootstrap(1200).run(name, values, gap, groups)
    monkeypatch.setattr(correlations, "_MOST_CONFIGURATIONS_REDRAWN", 10**6)
    (slow,) = correlations.Bootstrap(1200).run(name, values, gap, groups)
    assert quick.value == pytest.approx(slow.value, abs=1e-12) and quick.stderr == pytest.approx(slow.stderr, rel=0.02)
    assert np.std(quick.draws - slow.draws) < 0.1 * slow.stderr


@pytest.mark.parametrize("rows", [1, 2, 17, 300, 1500])
def test_pairs_by_groups_against_all_pairs(rows):
    generator = np.random.default_rng(rows)
    x, y = generator.integers(1 + rows // 3, size=(2, rows)).astype(float)
    groupings = [generator.integers(count, size=rows) for count in (1, 4, 30)]
    for group, both in zip(groupings, ordered_by_groups(x, y, groupings), strict=True):
        members, above = np.eye(group.max() + 1)[group], x[:, None] > x
        assert np.array_equal(above_by_groups(x, group), members.T @ above @ members)
        assert np.array_equal(both, members.T @ (above & (y[:, None] > y)) @ members)


def test_holm_against_statsmodels():
    p = np.random.default_rng(0).random(30) ** 3
    adjusted = correlations.holm(np.insert(p, 4, np.nan))
    assert np.delete(adjusted, 4) == pytest.approx(sm.stats.multipletests(p, method="holm")[1]) and np.isnan(
        adjusted[4]
    )


def test_noise_beats_noise_no_more_often_than_stated(record_property):
    generator, findings = np.random.default_rng(0), []
    for _ in range(150):
        gap, _, groups = simulated(generator, 18, 4, 0)
        noise = {f"noise{i}": simulated(generator, 18, 4, 0)[0] for i in range(4)}
        verdicts = (
            score(pd.DataFrame({"gap": gap, "group": groups} | noise), hparams=["group"]).versus("noise0").verdict
        )
        findings.append((verdicts != "unclear").any())
    record_property("rate", float(np.mean(findings)))
    assert np.mean(findings) <= 0.07
    assert score(zoo(), hparams=AXES).versus("good").verdict["noise"] == "better"


def test_the_ceiling_follows_the_test_size():
    gap = np.random.default_rng(1).normal(0.5, 0.01, 3000)
    card = score(pd.DataFrame({"gap": gap, "x": gap}), test_size=2500)
    assert card.ceiling == pytest.approx(2 / np.pi * np.arcsin(np.sqrt(0.5)), abs=0.02)


def test_reliability_compares_two_halves_of_the_seeds():
    gap = np.array([[1, 1, 1, 1], [2, 2, 3, 3], [3, 3, 2, 2]], float).ravel()
    assert reliability(gap, np.arange(3).repeat(4)) == pytest.approx(1 / 3)


def test_a_leaderboard_averages_only_complete_rows():
    first = score(
        zoo(0).assign(only_here=lambda t: t.gap, down=lambda t: -t.good), direction={"down": -1}, hparams=AXES
    )
    second = replace(score(zoo(1).assign(down=lambda t: -t.good), direction={"down": -1}, hparams=AXES), name="other")
    board, taus = leaderboard([first, second]), [card.table().kendall["good"] for card in (first, second)]
    assert board.loc["good", ["mean", "worst", "coverage"]].tolist() == pytest.approx([np.mean(taus), min(taus), 2])
    assert board.loc["down", ["worst", "rank"]].tolist() == pytest.approx([-min(taus), 1])
    assert board.loc["only_here", ["mean", "rank"]].isna().all() and board.coverage["only_here"] == 1


def test_memory_is_not_quadratic():
    table = zoo(seeds=2000)[[*AXES, "gap", "good"]]
    tracemalloc.start()
    score(table, hparams=AXES).table(["kendall", "r2_gain", "granulated_kendall", "cmi"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(table) ** 2 / 3


def test_too_many_rows_are_refused():
    with pytest.raises(InputError, match="limit is 500,000"):
        score(pd.DataFrame({"gap": np.zeros(500_001), "x": 0}))


def test_a_measure_that_singles_out_one_configuration_earns_little():
    table = zoo(seeds=1, keep=1).assign(spike=lambda t: (t.index == 11) * 1.0)
    table.loc[11, "gap"] = 0.9
    found = score(table, hparams=AXES).table()
    assert found.r2_heldout["spike"] == pytest.approx(
        reference.heldout_r2(table.spike.to_numpy(), table.gap.to_numpy(), table.index)
    )
    assert found.granulated_kendall["spike"] == pytest.approx(
        np.mean(list(reference.granulated(table, "spike", AXES).values()))
    )


def test_a_perfect_order_of_a_few_models_is_not_certain():
    row = score(pd.DataFrame({"gap": range(6), "x": range(6)})).table().loc["x"]
    assert row.kendall_low < 0.5 and row.kendall_high == pytest.approx(1)


def test_hyperparameters_that_look_like_numbers_stay_distinct():
    table = pd.DataFrame({"gap": range(6), "x": range(6), "layers": ["64,1", "64,10", "64,100", "#1", "#2", [3, 4]]})
    assert len(set(score(table, hparams=["layers"]).configuration)) == 6


def test_gaps_within_the_noise_of_a_small_test_set_are_not_healthy():
    def faults(test_stderr):
        return Health(20, None, 0.03, 0.13, test_stderr, np.nan).faults

    assert faults(0.01) == faults(np.nan) == [] and faults(0.05) == ["the gaps barely differ"]


@pytest.mark.parametrize(("names", "n", "remark"), [(True, 8, "are left out: 8"), (False, 16, "no column names")])
def test_rows_that_are_repeated_count_once_if_they_are_named(names, n, remark):
    table = pd.DataFrame(np.random.default_rng(0).random((8, 2)), columns=["gap", "x"])
    table = table.assign(model=list("abcdefgh")) if names else table
    card = score(pd.concat([table, table]))
    assert card.n == n and remark in card.remarks[0]


def test_seeds_without_hyperparameters_are_refused():
    table = pd.DataFrame({"gap": range(8), "x": range(8), "lr": np.arange(8) // 2, "Seed": np.arange(8) % 2})
    with pytest.raises(InputError, match="'Seed' shows that some rows are seeds"):
        score(table)
    assert score(table, hparams=["lr"]).configurations == 4
