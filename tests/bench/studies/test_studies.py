"""Each study at a tiny size, and the rule that turns a result into a verdict."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy
from matplotlib.figure import Figure

from gapbench.bench import Settings, run_study
from gapbench.bench.studies import STUDIES, combine, study_context
from gapbench.bench.studies.evidence import Interval, correlation, mean_interval, ratio
from gapbench.bench.studies.study_context import StudyContext
from gapbench.measures import registered
from gapbench.reports import read_results
from gapbench.zoo.spec import parse_zoo
from gapbench.zoo.support.errors import InputError

COUNTS = [f"region_count{ending}" for ending in ("", "_2d", "_3d", "_4d", "_5d", "_random_direction", "_hull")]
NORMS = ["frobenius_norm", "distance_from_init", "path_norm", "group_norm", "log_spectral_product"]
CANDIDATES = ("region_count", "parameter_count", "output_entropy", "training_loss", "frobenius_norm", "noise")


def thinned(grid):
    """Fewer and smaller models, trained briefly."""
    small = {"n_estimators": 5, "max_depth": [2, 3, 5, 8], "train_size": [32, 64], "width": [16, 32]}
    grid = grid | {key: value for key, value in small.items() if isinstance(grid.get(key), type(value))}
    if grid["model"] == "resnet":
        grid |= {"width": 4}
    if grid["model"] not in ("tree", "forest") and "keep_epochs" not in grid:
        grid |= {"epochs": 80 if grid.get("loss") == "truncated_softmax" else 12}
    return grid


def tiny_study(name, tmp_path, monkeypatch):
    monkeypatch.setattr(
        study_context,
        "parse_zoo",
        lambda source, folder: parse_zoo(source | {"grid": [*map(thinned, source["grid"])]}, folder),
    )
    monkeypatch.setattr(combine, "registered", lambda: {name: registered()[name] for name in CANDIDATES})
    findings = run_study(name, Settings(out=tmp_path, budget=0.02, jobs=1), data="digits", train_size=32, seeds=2)
    assert not findings.failures and list(findings.folder.glob("*.png"))
    return pd.read_csv(findings.folder / "findings.csv")


def logarithm(table, axis):
    return np.log(table[axis].astype(float) + 1e-4) if axis in table else 0 * table.gap


def regions(table, sign):
    hardness = 20 + logarithm(table, "batch_size") - logarithm(table, "lr") - logarithm(table, "weight_decay")
    hardness += logarithm(table, "max_depth")
    return {"gap": hardness / 100} | dict.fromkeys(COUNTS, 50 + sign * hardness)


def early(table, sign):
    hardness = 10 + logarithm(table, "batch_size") - logarithm(table, "lr") + table.seed / 100
    return {"gap": hardness / 100, "region_count": 50 + sign * hardness}


def width(table, sign):
    size = logarithm(table, "width")
    return {"train_error": 0, "test_error": 0.5 - sign * size / 50} | dict.fromkeys(NORMS, 20 - size)


def collapse(table, sign):
    softness = logarithm(table, "lr") + logarithm(table, "weight_decay") + logarithm(table, "gc_penalty")
    complexity = np.exp(sign * (logarithm(table, "batch_size") - softness) / 10)
    return {"geometric_complexity_embedding": complexity, "cdnv": complexity, "geometric_collapse": complexity**sign}


def local_complexity(table, sign):
    drift = 1 if sign > 0 else 1 + table.epoch
    complexity = drift * (2 - sign * 100 * table.weight_decay * 0.9) * table.init_scale
    following = dict.fromkeys(["local_rank", "total_variation"], complexity**sign)
    return {"local_complexity": complexity, "largest_lipschitz": 1, "attacked_accuracy": complexity**-sign} | following


def stability(table, sign):
    return {"train_error": 0, "region_count": table.lr**-sign, "curvature": table.lr**-sign} if "lr" in table else {}


def transfer(table, sign):
    return dict.fromkeys(["geometric_complexity_embedding", "geometric_collapse"], (1 + table.index) ** float(sign))


# Each gives the columns of a world in which the paper is right (sign 1) or wrong (−1), and the findings it settles.
WORLDS = {
    "regions": (regions, slice(None)),
    "early": (early, slice(None)),
    "width": (width, slice(None)),
    "collapse": (collapse, [*range(8), 9]),
    "local-complexity": (local_complexity, slice(None)),
    "stability": (stability, [0, 1]),
    "transfer": (transfer, slice(None)),
}


@pytest.mark.parametrize("name", WORLDS)
def test_a_study_agrees_where_its_paper_is_made_right_and_disagrees_where_it_is_made_wrong(
    name, tmp_path, monkeypatch, in_process
):
    (world, settled), real_run = WORLDS[name], StudyContext.run
    if name == "transfer":  # CDNV rises with the row, and accuracy falls
        monkeypatch.setattr(StudyContext, "probe", lambda _, zoo, *__, **___: {i: [i, -i] for i in zoo.table.index})
    for sign, verdict in ((1, "agrees"), (-1, "disagrees")):

        def planted(*arguments, sign=sign):
            experiment = real_run(*arguments)
            return replace(experiment, table=experiment.table.assign(**world(experiment.table, sign)))

        monkeypatch.setattr(StudyContext, "run", planted)
        findings = tiny_study(name, tmp_path, monkeypatch).iloc[settled]
        # A few configurations leave even a perfect correlation unclear.
        assert set(findings.verdict) - {"unclear"} == {verdict}, findings.to_string()
        monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # the first world has drawn them


def test_a_combination_is_scored_on_the_zoo_that_it_never_saw(tmp_path, monkeypatch, in_process):
    tiny_study("combine", tmp_path, monkeypatch)
    (fold,) = pd.read_csv(tmp_path / "studies/combine/combine.csv").query("held_out == 'trees'").itertuples()
    table = read_results(tmp_path / "studies/combine/trees").table
    expected = scipy.stats.kendalltau(table[fold.single.removesuffix("/m")], table.gap).statistic
    assert abs(fold.single_tau) == pytest.approx(abs(expected))


def test_a_second_run_of_a_study_loads_no_model(tmp_path, monkeypatch, in_process):
    first = tiny_study("transfer", tmp_path, monkeypatch)
    shutil.rmtree(tmp_path / "store/models")
    assert tiny_study("transfer", tmp_path, monkeypatch).equals(first) and not (tmp_path / "store/models").exists()


def test_a_study_of_another_zoo_takes_its_data_and_its_networks(tmp_path, in_process):
    grid = 'model = "mlp"\nwidth = 8\ntrain_size = 40\nepochs = 3\nlr = [0.1, 0.01]\nbatch_size = [8, 16]\nseeds = 1\n'
    (zoo := tmp_path / "mine.toml").write_text(f'data = "digits"\n[[grid]]\n{grid}')
    settings = Settings(out=tmp_path / "runs", budget=0.02, jobs=1)
    with pytest.raises(InputError, match="varies weight_decay"):
        run_study("regions", settings, zoo=str(zoo))
    with pytest.raises(InputError, match="takes no zoo"):
        run_study("width", settings, zoo=str(zoo))
    zoo.write_text(zoo.read_text() + "weight_decay = [0.0, 0.01]\n")
    findings = run_study("regions", settings, zoo=str(zoo))
    assert findings.findings[0].claim.startswith("On mine,") and len(findings.findings) == 6
    decay = read_results(findings.folder / "decay").manifest["spec"]
    assert (decay["data"], decay["grid"][0]["model"], decay["grid"][0]["train_size"]) == ("digits", "mlp", 40)


def test_a_study_through_the_command(bench, tmp_path):
    assert [line.split()[0] for line in bench("study").stdout.splitlines()] == list(STUDIES)
    assert "Did you mean 'invariance'" in bench("study", "invariants", status=2).stderr
    done = bench("study", "invariance", "--data", "digits", "--train-size", 64, "--seeds", 1, "--budget", 0.05)
    rescaled, _, permuted = re.findall(r"Verdict +(.*)", done.stdout)
    assert rescaled == permuted == "agrees"
    moved = pd.read_csv(tmp_path / "runs/studies/invariance/invariance.csv").set_index(["change", "measure"]).moved
    assert moved["rescaled", "frobenius_norm"] and not moved["rescaled", "path_norm"]


def test_the_rules_of_evidence():
    verdicts = [Interval(0.8, *ends).above(0.7) for ends in ((0.75, 0.9), (0.6, 0.9), (0.1, 0.6))]
    assert verdicts == ["agrees", "unclear", "disagrees"]
    assert Interval(1, 0.9, 1.1).within(0.8, 1.2) == "agrees" and mean_interval([1.0]).above(0) == "unclear"
    assert mean_interval([1, 2, 3]) == pytest.approx((2, 2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-4)
    table = pd.DataFrame({"seed": [0, 0, 1, 1], "lr": [1, 2, 1, 2], "count": [1, 2, 3, 24]})
    assert ratio(table, "count", "lr").value == pytest.approx(4)


@pytest.mark.parametrize(("rho", "verdict"), [(0.95, "agrees"), (0.7, "unclear"), (0.0, "disagrees")])
def test_a_known_correlation_gets_its_verdict(rho, verdict):
    generator, verdicts = np.random.default_rng(0), []
    for _ in range(30):
        gap, other = generator.normal(size=(2, 40))
        table = pd.DataFrame({"gap": gap, "count": rho * gap + np.sqrt(1 - rho**2) * other, "lr": range(40)})
        verdicts.append(correlation(table, "count", "gap", ["lr"]).above(0.7))
    assert verdicts.count(verdict) >= 27


@pytest.mark.parametrize(("factor", "verdict"), [(0.5, "agrees"), (1.0, "unclear"), (2.0, "disagrees")])
def test_a_known_ratio_gets_its_verdict(factor, verdict):
    generator, verdicts = np.random.default_rng(0), []
    for _ in range(40):
        counts = np.tile([1, factor], 4) * generator.lognormal(0, 0.1, 8)
        table = pd.DataFrame({"seed": np.arange(8) // 2, "lr": [0.01, 0.1] * 4, "count": counts})
        verdicts.append(ratio(table, "count", "lr").below(1))
    assert verdicts.count(verdict) >= 36
