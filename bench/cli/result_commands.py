"""The commands that read results, or a user's own table."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from ... import bench
from ...zoo.support.errors import InputError
from ...zoo.support.suites import SUITES
from .option_groups import with_option_groups
from .options import (
    Figures,
    Measures,
    Out,
    ScoringOptions,
    TableOptions,
    Zoos,
    ZooScoringOptions,
    directions,
    listed,
)


@with_option_groups
def table_command(
    *,
    zoo: Zoos = None,
    measures: Measures = None,
    summary: Annotated[bool, Option("--summary", help="The one-screen summary: the default, except as CSV.")] = False,
    leaderboard: Annotated[bool, Option("--leaderboard", help="Every measure's mean over zoos.")] = False,
    per_zoo: Annotated[bool, Option("--per-zoo", help="A table for each zoo.")] = False,
    out: Out = Path("runs"),
    shown: TableOptions,
    scoring: ZooScoringOptions,
) -> None:
    """Print the summary, or other tables, from stored results."""
    from ...reports import score_zoos
    from .printing import show_scores, show_summary

    if chosen := listed(measures):
        chosen += listed(shown.joint) or []
        if shown.versus:
            chosen.append(shown.versus)
    cards = score_zoos(out, listed(zoo), chosen, scoring.protocol())
    names_a_zoo = any(name not in SUITES for name in listed(zoo) or ())
    asks_for_more = names_a_zoo or measures or leaderboard or per_zoo or scoring.group_by or shown.asks_for_details
    if summary or not asks_for_more:
        return show_summary(cards, shown.format)
    both = leaderboard == per_zoo
    return show_scores(
        cards, shown, every_measure=bool(measures), per_zoo=both or per_zoo, across_zoos=both or leaderboard
    )


@with_option_groups
def report_command(
    *,
    zoo: Zoos = None,
    measures: Measures = None,
    figures: Figures = "pdf",
    out: Out = Path("runs"),
    scoring: ZooScoringOptions,
) -> None:
    """Write one self-contained HTML page, and figures for papers."""
    suffix = None if figures == "none" else figures
    print(bench.write_report(out, listed(zoo), listed(measures), scoring.protocol(), figures=suffix))


@with_option_groups
def figure_command(
    *,
    subject: Annotated[str, Argument(metavar="summary|by-axis|MEASURE", help="A table, or one measure on each zoo.")],
    to: Annotated[Path | None, Option(metavar="FILE", help="A PDF, SVG or PNG file. Default: under figures/.")] = None,
    width: Annotated[Literal["column", "page"], Option(help="Of a two-column paper: 3.25 or 6.75 inches.")] = "column",
    colour: Annotated[str | None, Option("--colour", "--color", metavar="AXIS", help="Colours the points.")] = None,
    zoo: Zoos = None,
    out: Out = Path("runs"),
    scoring: ZooScoringOptions,
) -> None:
    """Save one figure for a paper."""
    print(
        bench.write_figure(
            subject, out, to=to, zoos=listed(zoo), protocol=scoring.protocol(), width=width, colour=colour
        )
    )


@with_option_groups
def score_command(
    *,
    file: Annotated[Path, Argument(help="A CSV file with a row a model.")],
    gap: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")] = "gap",
    measures: Annotated[list[str] | None, Option(metavar="A,B", help="Default: all other numeric columns.")] = None,
    hparams: Annotated[list[str] | None, Option(metavar="A,B", help="The columns that define a configuration.")] = None,
    direction: Annotated[list[str] | None, Option(metavar="COLUMN=-1", help="Larger claims a smaller gap.")] = None,
    test_size: Annotated[int | None, Option(help="Test rows, for the sign-error and the noise ceiling.")] = None,
    page: Annotated[Path | None, Option("--report", metavar="FILE.html", help="Also write the report here.")] = None,
    figures: Figures = "none",
    shown: TableOptions,
    scoring: ScoringOptions,
) -> None:
    """Score a table of measures that were computed elsewhere."""
    from ...reports.scores.scoring import score_file
    from ..reporting import write_page
    from .printing import show_scores

    if (page and page.suffix.lower() not in (".html", ".htm")) or (figures != "none" and not page):
        raise InputError("--report takes a file that ends in .html, and --figures are saved beside it")
    protocol = replace(scoring.protocol(), target=gap)
    cards = score_file(
        file,
        protocol,
        measures=listed(measures),
        hparams=listed(hparams),
        direction=directions(direction),
        test_size=test_size,
    )
    show_scores(cards, shown, every_measure=True)
    if page:
        write_page(cards, page, figures=None if figures == "none" else figures)


def drop_command(
    columns: Annotated[list[str], Argument(help="Names as the tables show them, families, or patterns with *.")],
    zoo: Zoos = None,
    out: Out = Path("runs"),
) -> None:
    """Take columns out of the tables. Their values stay stored."""
    for name, dropped in bench.drop_columns(columns, out, listed(zoo)).items():
        print(f"{name}: dropped {', '.join(dropped)}")
