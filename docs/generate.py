"""Rewrite the generated parts of the docs from the code and from docs/results: `make docs`."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from gapbench.bench import catalogue
from gapbench.bench.listing import zoos
from gapbench.measures import registered
from gapbench.reports import known_measures, read_results
from gapbench.reports.display.labels import label, number
from gapbench.reports.scores import picking
from gapbench.zoo.support.suites import SUITES

DOCS = Path(__file__).parent
sys.path.append(str(DOCS))

import result_blocks  # noqa: E402
from result_blocks import RESULTS, grid  # noqa: E402

BLOCK = re.compile(r"(<!-- generated: (\w+)([\w -]*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def measures() -> str:
    parts = []
    for family, members in catalogue().query("family != 'plugins'").groupby("family", sort=False):
        parts.append(f"## {family}")
        for name, row in members.iterrows():
            options = f" Options: `{row['options']}`." if row["options"] else ""
            needs = f" Needs: `{row['needs']}`." if row["needs"] else ""
            parts += [
                f"### {label(f'`{name}`', row['direction'])}",
                row["definition"],
                f"*For {row['models']}.*{needs}{options}",
            ]
    return "\n\n".join(parts) + "\n"


def built_in_zoos() -> str:
    rows = [[str(name), str(row["models"]), row["suites"], row["description"]] for name, row in zoos().iterrows()]
    return grid(["zoo", "models", "suites", "what varies"], rows, (0, 2, 3))


def catalogue_copy() -> str:
    """For the reports, which do without torch."""
    copy = {
        name: found.description | {"options": found.defaults, "models": found.applies_to}
        for name, found in registered().items()
        if found.built_in
    }
    return json.dumps(copy, indent=1, ensure_ascii=False) + "\n"


def records_on(suite: str) -> dict[str, picking.TrackRecord]:
    zoos = [read_results(RESULTS / name) for name in SUITES[suite] if name != result_blocks.TEXT]
    return picking.track_records([zoo for zoo in zoos if set(zoo.models["kind"]) == {"networks"}])


def track_records_text() -> str:
    """For `bench measure`, which ranks checkpoints by the measure with the best record."""
    records = records_on("development")
    lines = [f" {json.dumps(name)}: {json.dumps(record._asdict())}" for name, record in records.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def track_records() -> str:
    records, confirmed = map(records_on, result_blocks.BOTH)
    needs = {name: registered()[name].needs for name in records}
    cases = {
        "unlabelled inputs, and several checkpoints": list(records),
        "the training set alone": [name for name in records if not needs[name]],
    }
    rows = []
    for given, (best, *_) in cases.items():
        for suite, record in zip(result_blocks.BOTH, (records[best], confirmed.get(best)), strict=True):
            if record:
                rows.append([given, best, suite, number(record.tau, 2), number(record.regret)])
    return grid(
        ["given", "measure", "zoos", "τ with test error", "first model's test error, less the best"], rows, (0, 1, 2)
    )


def findings(study: str) -> str:
    table = pd.read_csv(RESULTS / "studies" / study / "findings.csv")
    return grid(list(table.columns), table.to_numpy().tolist(), (0, 1, 2))


def benchmark(name: str, text_columns: str = "1") -> str:
    table = pd.read_csv(RESULTS / "benchmarks" / f"{name}.csv", dtype=str, keep_default_na=False)
    return grid(list(table.columns), table.to_numpy().tolist(), tuple(range(int(text_columns))))


BLOCKS: dict[str, Callable[..., str]] = {
    block.__name__: block
    for block in (measures, built_in_zoos, track_records, findings, benchmark, *result_blocks.BLOCKS)
}


def regenerated(page: Path) -> str:
    return BLOCK.sub(
        lambda found: f"{found[1]}\n{BLOCKS[found[2]](*found[3].split())}\n{found[4]}", page.read_text("utf-8")
    )


def pages() -> list[Path]:
    return [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


if __name__ == "__main__":
    known_measures.FILE.write_text(catalogue_copy(), "utf-8")
    picking.RECORDS_FILE.write_text(track_records_text(), "utf-8")
    result_blocks.draw_answer(RESULTS / "answer.png")
    for page in pages():
        page.write_text(regenerated(page), "utf-8")
