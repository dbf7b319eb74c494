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
from gapbench.reports import known_measures
from gapbench.reports.display.labels import label, number
from gapbench.reports.picking.without_labels import stored_records
from gapbench.zoo.support.suites import SUITES

DOCS = Path(__file__).parent
sys.path.append(str(DOCS))

import atlas_blocks  # noqa: E402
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
    listed = zoos().drop(index=list(SUITES["atlas"]))
    rows = [[str(name), str(row["models"]), row["suites"], row["description"]] for name, row in listed.iterrows()]
    return grid(["zoo", "models", "suites", "what varies"], rows, (0, 2, 3))


def catalogue_copy() -> str:
    """For the reports, which do without torch."""
    copy = {
        name: found.description | {"options": found.defaults, "models": found.applies_to}
        for name, found in registered().items()
        if found.built_in
    }
    return json.dumps(copy, indent=1, ensure_ascii=False) + "\n"


def track_records() -> str:
    header = ["models", "pools", "τ with test error", "worst pool", "first, less the best", "blind pick", "ranked"]
    rows = [[*map(number, one, (0, 0, 2, 2, 3, 3)), "yes" if one.is_good else "no"] for one in stored_records()]
    return grid(header, rows, ())


def _picker_results() -> pd.DataFrame:
    return pd.read_csv(RESULTS / "benchmarks/picker.csv", index_col=["half", "pool", "method", "labels"])


def picker_order() -> str:
    columns = {
        "τ": ("tau", "gapbench", 50),
        "τ, 50 random": ("tau", "random labels", 50),
        "τ, 400 random": ("tau", "random labels", 400),
        "miss": ("miss", "gapbench", 50),
        "miss, 50 random": ("miss", "random labels", 50),
        "covered": ("covered", "gapbench", 50),
    }
    table = _picker_results().unstack(["method", "labels"])[list(columns.values())]
    rows = [[*names, *map(number, row, (2, 2, 2, 3, 3, 2))] for names, row in table.iterrows()]
    return grid(["half", "pool", *columns], rows, (0, 1))


def picker_regret() -> str:
    table = _picker_results()["regret"].groupby(["half", "method", "labels"]).mean().unstack().drop(columns=400)
    rows = [[*names, *map(number, row)] for names, row in table.iterrows()]
    return grid(["half", "method", *(f"{count} labels" for count in table)], rows, (0, 1))


def findings(study: str) -> str:
    table = pd.read_csv(RESULTS / "studies" / study / "findings.csv")
    return grid(list(table.columns), table.to_numpy().tolist(), (0, 1, 2))


def benchmark(name: str, text_columns: str = "1") -> str:
    table = pd.read_csv(RESULTS / "benchmarks" / f"{name}.csv", dtype=str, keep_default_na=False)
    return grid(list(table.columns), table.to_numpy().tolist(), tuple(range(int(text_columns))))


BLOCKS: dict[str, Callable[..., str]] = {
    block.__name__: block
    for block in (
        measures,
        built_in_zoos,
        track_records,
        picker_order,
        picker_regret,
        findings,
        benchmark,
        *result_blocks.BLOCKS,
        *atlas_blocks.BLOCKS,
    )
}


def regenerated(page: Path) -> str:
    return BLOCK.sub(
        lambda found: f"{found[1]}\n{BLOCKS[found[2]](*found[3].split())}\n{found[4]}", page.read_text("utf-8")
    )


def pages() -> list[Path]:
    return [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


if __name__ == "__main__":
    known_measures.FILE.write_text(catalogue_copy(), "utf-8")
    result_blocks.draw_answer(RESULTS / "answer.png")
    atlas_blocks.draw_atlas(RESULTS / "atlas.png")
    for page in pages():
        page.write_text(regenerated(page), "utf-8")
