import contextlib
import copy
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from gapbench.bench import Settings, run
from gapbench.bench.cli.commands import app
from gapbench.measures import evaluate, registered
from gapbench.reports import known_measures, read_results
from gapbench.reports.result_files import read_manifest
from gapbench.zoo.spec import parse_zoo
from gapbench.zoo.support.suites import SUITES
from gapbench.zoo.support.user_code import UserFile
from tiny import trained

ROOT = Path(__file__).parent.parent
GENERATE = runpy.run_path(str(ROOT / "docs/generate.py"))
WALKTHROUGHS = runpy.run_path(str(ROOT / "docs/walkthroughs.py"))


def test_generated_parts_are_current_and_links_lead_somewhere():
    """One test for all the pages, since they share the scores, which take seconds."""
    for page in GENERATE["pages"]():
        text = page.read_text("utf-8")
        assert GENERATE["regenerated"](page) == text, f"{page.name} is stale: run `make docs`"
        links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
        assert [link for link in links if not (page.parent / link).exists()] == [], page.name


def test_the_reports_copy_of_the_catalogue_is_current():
    assert GENERATE["catalogue_copy"]() == known_measures.FILE.read_text("utf-8"), "run `make docs`"


@pytest.mark.parametrize("page", ["README.md", "docs/writing-a-measure.md"])
def test_the_measures_in_the_docs_work(page, tmp_path):
    blocks = [
        block
        for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
        if "@measure" in block
    ]
    (tmp_path / "documented.py").write_text("\n".join(blocks), "utf-8")
    UserFile.read(tmp_path / "documented.py").load()
    module, x, y, _ = trained("mlp")
    table = evaluate(module, x, y, ["plugins"], unlabelled=x + 1, peers=[copy.deepcopy(module)])
    assert len(table) >= len(blocks) > 0 and (table.status == "ok").all()


def test_the_published_measures_are_those_of_the_catalogue():
    """No default or direction has changed since the confirmation zoos were measured."""
    for zoo in set(SUITES["confirmation"]) - {"trec_minilm"}:
        for name, column in read_manifest(ROOT / "docs/results" / zoo)["measures"].items():
            found = registered()[name]
            shared = {option: value for option, value in found.defaults.items() if option in column["options"]}
            assert (found.direction, shared) == (column["direction"], column["options"]), name


def test_published_trees_that_are_trained_again_give_the_published_values(tmp_path, in_process):
    published = read_results(ROOT / "docs/results/trees")
    spec = published.manifest["spec"]
    few = spec | {"grid": [spec["grid"][0] | {"max_depth": spec["grid"][0]["max_depth"][:2], "criterion": "gini"}]}
    as_published = [found for found in registered().values() if found.built_in and found.version == 1]
    alone = [found.name for found in as_published if "peers" not in found.needs]
    again = run(parse_zoo(few), Settings(alone, out=tmp_path)).results[0].table.set_index("model")
    expected = published.table.set_index("model").loc[again.index, ["test_error", *alone]]
    assert len(again) > 2 and expected.count(axis=1).min() > 20
    pd.testing.assert_frame_equal(again[expected.columns], expected, rtol=1e-6)


def test_the_summary_of_one_suite_comes_from_the_published_files(bench):
    shown = bench("table", "--out", ROOT / "docs/results", "--suite", "default").stdout
    assert "over 2 zoos of networks and 2 zoos of trees" in " ".join(shown.split())


def outputs_in(text):
    return re.findall(r"```text\n(.*?)```", text, re.DOTALL)


def on_a_small_zoo(words, folder):
    """In this process, since most of a short command's time is its start."""
    if words[0] != "bench":
        return WALKTHROUGHS["run_program"](words, folder)
    with contextlib.chdir(folder):
        done = CliRunner().invoke(
            app, shlex.join(words[1:]).replace("--all", "--zoo smoke --budget 0.05").replace("mlp,resnet", "smoke")
        )
    assert done.exit_code == 0, (done.exception, done.stderr)
    return done.stdout


@pytest.mark.parametrize(
    "run_command", [on_a_small_zoo, pytest.param(WALKTHROUGHS["run_program"], marks=pytest.mark.slow)]
)
def test_the_walkthroughs_run_and_print_what_they_show(run_command, tmp_path, in_process):
    for page in WALKTHROUGHS["PAGES"]:
        fresh, shown = (
            outputs_in(WALKTHROUGHS["replayed"](page, tmp_path, run_command)),
            outputs_in(page.read_text("utf-8")),
        )
        assert len(fresh) == len(shown) > 1
        for new, old in zip(fresh, shown, strict=True):
            # The figures depend on the zoos and the processor, but the words that the page shows should be there.
            new_words, old_words = (set(re.findall(r"[a-z_]{4,}", text)) for text in (new, old))
            assert len(new_words & old_words) > 0.5 * len(old_words), new


def test_the_zoo_in_the_docs_reads():
    block = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/zoos.md").read_text("utf-8"), re.DOTALL)[0]
    assert parse_zoo({"name": "documented"} | tomllib.loads(block)).axes
