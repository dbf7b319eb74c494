"""What a long job says before it starts, and as it goes."""

from collections import Counter

import pytest

from gapbench.bench import Settings
from gapbench.bench.cli.options import MeasureOptions, WorkOptions
from gapbench.bench.engine import progress
from gapbench.bench.engine.columns import columns_for
from gapbench.bench.engine.time_estimates import TRAINING, Speed, TimeEstimate, advice, seconds_to_measure
from gapbench.measures import Network, Trees, registered


def test_a_log_names_the_running_measure_and_judges_the_time_left_by_the_work_done(monkeypatch):
    said, clock = [], iter([0, 10, 40, 80, 100])
    monkeypatch.setattr(progress, "say", said.append)
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": clock.__next__}))
    with progress.progress_bar("own", 2, work=100) as advance:
        advance(1, "margin")
        advance(9, "cdnv")
        advance(40, None)
    assert said[:2] == ["own: 0/2 models, 6 min left, now cdnv", "own: 1/2 models, 80 s left"]


def estimate_of(seconds):
    return TimeEstimate(seconds=Counter(seconds))


def test_advice_gives_the_time_the_costliest_measures_and_a_way_out():
    seconds = {TRAINING: 300, "cheap": 1, "slow": 240, "slower": 250, "some": 50}
    time, costliest, way_out = advice([estimate_of(seconds), estimate_of({"slow": 60})], 1)
    assert time == "This will take about 15 min, of which training takes 5 min."
    assert costliest == "The measures that cost most are slow (5 min), slower (4 min), some (50 s)."
    assert "--quick" in way_out
    assert len(advice([estimate_of({TRAINING: 900, "cheap": 1})], 1)) == 1
    assert advice([estimate_of(seconds)], 0.02)[-1].startswith("To shorten it, --measures picks")


def seconds_of(names, rows=5000, view=Network, **settings):
    columns, _ = columns_for(Settings(measures=names, **settings))
    return seconds_to_measure(columns, Speed(view=view, row=1.0), rows)


def test_costs_follow_the_sample_counts_and_shared_work_is_paid_once():
    (whole,) = seconds_of(["hessian_trace"])
    assert seconds_of(["hessian_trace"], budget=0.5) == pytest.approx([whole / 2], 1e-3)
    assert seconds_of(["hessian_trace"], rows=256) == pytest.approx([whole / 4], 1e-3)
    assert seconds_of(["hessian_trace"], view=Trees)[0] < 1
    first, second = seconds_of(["pacbayes_flatness", "pacbayes_orig"])
    assert second < 1 < first


def test_every_measure_that_draws_samples_has_a_cost():
    sampled = [name for name, found in registered().items() if found.built_in and found.budgets]
    assert [name for name in sampled if seconds_of([name])[0] < 1] == []


def test_quick_sets_measures_and_a_budget_that_other_options_can_change():
    quick = MeasureOptions(quick=True).settings(WorkOptions())
    changed = MeasureOptions(["path_norm"], quick=True, budget=0.5).settings(WorkOptions())
    assert quick.budget == 0.02 and {"region_count", "cdnv"} < set(quick.measures)
    assert changed.budget == 0.5 and changed.measures == [*quick.measures, "path_norm"]
