"""How commands put their tables on standard output."""

import shutil
import sys

import pandas as pd

from ...reports import Scorecard, comparison, render, summary_table
from ...reports.display.formats import Format
from ...reports.display.labels import label
from ...reports.display.table_parts import Cell, Table
from ...reports.display.zoo_tables import DEFAULT_SCORES, DEFAULT_TOP
from ...reports.scores.definitions import SCORES
from ..messages import duration, say
from .options import TableOptions, listed


def show(tables: list[Table], format: Format = "text") -> None:
    width = max(60, shutil.get_terminal_size((100, 24)).columns) if sys.stdout.isatty() else 100
    sys.stdout.write(render(tables, format, width=width, colour=sys.stdout.isatty()))
    sys.stdout.flush()


def show_scores(
    cards: list[Scorecard],
    options: TableOptions,
    *,
    every_measure: bool = False,
    per_zoo: bool = True,
    across_zoos: bool = True,
) -> None:
    """People get a few scores of the best measures, and the leaderboards. Programs get one table with everything."""
    for_programs = options.format in ("csv", "json")
    scores = listed(options.scores) or (["all"] if for_programs else DEFAULT_SCORES)
    # One table for programs cannot hold both, though the verdicts of --versus have the same columns in each.
    if for_programs and per_zoo and not options.versus:
        across_zoos = False
    top = options.top
    if top is None and not every_measure:
        top = DEFAULT_TOP
    tables = comparison(
        cards,
        list(SCORES) if scores == ["all"] else scores,
        top or None,
        per_zoo=per_zoo,
        across_zoos=across_zoos,
        versus=options.versus,
        joint=listed(options.joint),
        by_axis=options.by_axis,
    )
    show(tables, options.format)
    for card in cards if for_programs else ():
        for remark in card.remarks:
            say(f"{card.name}: {remark}")


def show_summary(cards: list[Scorecard], format: Format = "text") -> None:
    show([summary_table(cards)], format)
    if format == "text":
        say("More: bench table --by-axis, --leaderboard, --per-zoo, --versus MEASURE, --format latex")


def catalogue_tables(catalogue: pd.DataFrame) -> list[Table]:
    tables = []
    for family, part in catalogue.groupby("family", sort=False):
        rows = [
            [Cell(label(name, row["direction"])), Cell(row["models"]), Cell(row["summary"])]
            for name, row in part.iterrows()
        ]
        tables.append(
            Table(
                str(family),
                ["measure", "models", "what it is"],
                rows,
                part.reset_index(),
                text_columns=(0, 1, 2),
                wraps=True,
            )
        )
    return tables


def check_table(report: pd.DataFrame) -> Table:
    words = {True: "unchanged", False: "changes", None: ""}
    rows = [
        [
            Cell(str(name)),
            Cell("pass" if row["passed"] else "FAIL"),
            Cell(row["on"]),
            Cell(words[row["invariant"]]),
        ]
        for name, row in report.iterrows()
    ]
    faults = [f"{name}: {text}" for name, text in report["faults"].items() if text]
    title = f"{report['passed'].sum()} of {len(report)} measures pass"
    header = ["measure", "result", "gave a value on", "when layers are rescaled"]
    return Table(title, header, rows, report.reset_index(), below=faults, text_columns=(0, 1, 2, 3))


def estimate_table(plan: pd.DataFrame) -> Table:
    total = plan.drop(columns="note").sum()
    rows = [
        [
            Cell(str(zoo)),
            *(Cell(f"{row[count]:,.0f}") for count in ("models", "to_train", "values")),
            Cell(duration(row["seconds"])),
            Cell(f"{row['bytes'] / 1e6:,.0f} MB"),
        ]
        for zoo, row in [*plan.iterrows(), ("total", total)]
    ]
    notes = [
        *dict.fromkeys(filter(None, plan["note"])),
        *plan.attrs["advice"],
        "Times are rough: they come from timing a few predictions on this machine.",
    ]
    header = ["zoo", "models", "to train", "values to compute", "time", "disk"]
    return Table("What this run would do", header, rows, plan.reset_index(), below=notes, text_columns=(0,))


def zoo_table(zoos: pd.DataFrame) -> Table:
    data = zoos.reset_index()
    rows = [[Cell(str(value)) for value in row] for row in data.to_numpy()]
    return Table("Built-in zoos", list(data.columns), rows, data, text_columns=(0, 3, 4), wraps=True)
