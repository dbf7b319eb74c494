"""Each study at a tiny size, and the rule that turns a result into a verdict."""

import math
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from gapbench.bench import Settings, run_study
from gapbench.bench.studies import STUDIES, combine, study_context
from gapbench.bench.studies.evidence import Interval, correlation, mean_interval, ratio
from gapbench.measures import registered
from gapbench.reports import read_results
from gapbench.zoo.spec import parse_zoo
from gapbench.zoo.support.errors import InputError

STRONG, POSITIVE, NEGATIVE = (0.7, math.inf), (0, math.inf), (-math.inf, 0)
MORE, LESS = (1, math.inf), (-math.inf, 1)
# For each finding, the range in which its first interval has to lie to agree with the claim.
CLAIMED = {
    "regions": [*[STRONG] * 5, LESS, MORE, STRONG],
    "early": [STRONG, STRONG, POSITIVE],
    "stability": [(1 / 1.5, 1.5), LESS, None],
    "local-complexity": [LESS, (0.8, 1.2), POSITIVE, POSITIVE, NEGATIVE],
    "collapse": [LESS, LESS, MORE, MORE, *[LESS] * 4, None, POSITIVE, POSITIVE],
    "transfer": [POSITIVE, NEGATIVE] * 2,
    "width": [*[NEGATIVE] * 9, *[POSITIVE] * 5],
    "combine": [(0.05, math.inf)],
}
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


@pytest.mark.parametrize("name", [name for name in STUDIES if name != "invariance"])
def test_each_verdict_follows_from_the_interval_beside_it(name, tmp_path, monkeypatch, in_process):
    findings = tiny_study(name, tmp_path, monkeypatch)
    claims, checked = CLAIMED[name], 0
    if name == "width":  # a setting in which no network fits has no finding
        claims = claims[-len(findings) :]
    for finding, claimed in zip(findings.itertuples(), claims, strict=True):
        if claimed and (printed := re.search(r"\[(\S+), (\S+)\]", finding.result)):
            (low, high), (least, most) = map(float, printed.groups()), claimed
            if {low, high} & {least, most}:  # rounding hides the side
                continue
            inside, outside = least < low and high < most, high < least or most < low
            assert (finding.verdict == "agrees", finding.verdict == "disagrees") == (inside, outside), finding
            checked += 1
    assert checked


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
