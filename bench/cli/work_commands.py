"""The commands that train and measure."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from ... import bench
from ...zoo.support.errors import InputError
from ...zoo.support.names import counted
from .option_groups import with_option_groups
from .options import (
    Budget,
    DryRun,
    Format,
    MeasureOptions,
    Seed,
    TableOptions,
    WorkOptions,
    listed,
)

if TYPE_CHECKING:
    from ..outcome import Outcome


@with_option_groups
def run_command(
    *,
    everything: Annotated[bool, Option("--all", help="Every measure on every zoo of the default suite.")] = False,
    zoo: Annotated[
        list[str] | None,
        Option("--zoo", "--suite", metavar="NAME|FILE", help="A zoo, a suite or a TOML file."),
    ] = None,
    measuring: MeasureOptions,
    dry_run: DryRun = False,
    format: Format = "text",
    work: WorkOptions,
) -> None:
    """Train zoos, measure them, print the comparison and write the report."""
    if not everything and not zoo:
        raise InputError("say what to run: --all for the default suite, or --zoo NAME")
    from ...reports import Results
    from ...reports.display.labels import TURNED
    from ...reports.display.zoo_tables import preamble, score_table
    from ...reports.scores.axes import zoos_by_axis
    from ...reports.scores.zoo_scoring import scorecards
    from . import printing

    zoos, settings = listed(zoo) or "default", measuring.settings(work)
    if dry_run:
        return printing.show([printing.estimate_table(bench.estimate(zoos, settings))], format)
    chose_measures = bool(measuring.measures)

    def on_results(results: Results, names: list[str]) -> None:
        for card in scorecards([results], names, with_per_example=True) if format == "text" else ():
            if (zoo or chose_measures) and not results.moves_one_at_a_time:
                printing.show([score_table(card, top=None) if chose_measures else score_table(card)])
                print()
            else:
                print(f"{card.title}\n  {preamble(card)[0]}\n", flush=True)

    outcome = bench.run(zoos, settings, on_results)
    cards = scorecards(outcome.results, outcome.measures, with_per_example=True)
    if all(results.moves_one_at_a_time for results in outcome.results) and zoos_by_axis(cards):
        printing.show_scores(cards, TableOptions(format, by_axis=True), every_measure=chose_measures)
    elif format in ("csv", "json"):
        printing.show_scores(cards, TableOptions(format), every_measure=True)
    elif not chose_measures:
        printing.show_summary(cards, format)
    elif format != "text" or len(cards) > 1:
        printing.show_scores(cards, TableOptions(format), every_measure=True, per_zoo=format != "text")
    else:
        print(TURNED)
    return _finish(outcome, work.out)


@with_option_groups
def measure_command(
    *,
    checkpoints: Annotated[list[Path], Argument(help="Checkpoint files, folders of them, or names on the Hub.")],
    model: Annotated[
        str | None,
        Option(metavar="FILE.py:FUNCTION", help="Returns the untrained module. Hugging Face folders need none."),
    ] = None,
    data: Annotated[
        str,
        Option(help="Training data: an npz with x and y, a CSV, an image folder, a data set or FILE.py:FUNCTION."),
    ],
    test_data: Annotated[str | None, Option("--test-data", "--test", help="Test data, for gaps and scores.")] = None,
    unlabelled: Annotated[
        str | None, Option("--unlabelled", "--unlabeled", help="Inputs from outside the training set, to rank by.")
    ] = None,
    init: Annotated[
        Path | None, Option(help="Weights before training: a file, or a folder with one a checkpoint.")
    ] = None,
    hparams: Annotated[Path | None, Option(metavar="FILE.csv", help="A row a checkpoint, with its settings.")] = None,
    key: Annotated[str | None, Option(help="The checkpoint entry to load, if several fit.")] = None,
    image_size: Annotated[int | None, Option(min=1, help="Resize and crop an image folder to this side.")] = None,
    normalize: Annotated[
        Literal["auto", "none", "imagenet", "bytes", "standard"],
        Option(help="Pixels: none is / 255, and bytes is 0 to 255. A table's numbers: standard or none."),
    ] = "auto",
    channels: Annotated[Literal["first", "last"] | None, Option(help="Where the images' channels are stored.")] = None,
    label: Annotated[str | None, Option(help="The table's column of labels.")] = None,
    ignore: Annotated[list[str] | None, Option(metavar="A,B", help="Columns of the table to leave out.")] = None,
    classes: Annotated[list[str] | None, Option(metavar="A,B", help="The classes, in the outputs' order.")] = None,
    allow_underfit: Annotated[
        bool, Option("--allow-underfit", help="Go on even if every checkpoint does badly on its training data.")
    ] = False,
    text: Annotated[str | None, Option(help="The table's column of sentences.")] = None,
    tokenizer: Annotated[str | None, Option(help="A folder or name, if none was saved with the models.")] = None,
    max_length: Annotated[int | None, Option(min=2, help="Cut sentences to this many tokens.")] = None,
    name: Annotated[str, Option(help="The results' folder under --out.")] = "checkpoints",
    measuring: MeasureOptions,
    dry_run: DryRun = False,
    format: Format = "text",
    work: WorkOptions,
) -> None:
    """Measure and rank your own checkpoints."""
    from ...reports import comparison, models_table
    from ...reports.scores.zoo_scoring import scorecards
    from ...zoo.data.data_spec import DataSpec
    from ...zoo.spec import validated
    from .printing import estimate_table, show

    settings = measuring.settings(work)
    images = {"image_size": image_size, "normalize": normalize, "channels": channels}
    tables = {
        "label": label,
        "ignore": listed(ignore) or [],
        "text": text,
        "tokenizer": tokenizer,
        "max_length": max_length,
    }
    spec = validated(DataSpec, {"name": data, "test": test_data, "unlabelled": unlabelled} | images | tables)
    details = {"init": init, "hparams": hparams, "key": key, "name": name}
    details |= {"classes": listed(classes), "allow_underfit": allow_underfit}
    if dry_run:
        return show([estimate_table(bench.estimate_checkpoints(checkpoints, model, spec, settings, **details))], format)
    outcome = bench.measure_checkpoints(checkpoints, model, spec, settings, **details)
    shown = [models_table(outcome.results[0], outcome.measures)]
    if outcome.results[0].manifest["test_size"] and format not in ("csv", "json") and len(shown[0].rows) > 2:
        shown += comparison(scorecards(outcome.results, outcome.measures, with_per_example=True))
    show(shown, format)
    return _finish(outcome, work.out)


@with_option_groups
def study_command(
    *,
    name: Annotated[str | None, Argument(help="Leave it out to list the studies.")] = None,
    data: Annotated[str | None, Option(help="Another data set than MNIST-1D.")] = None,
    train_size: Annotated[int | None, Option(min=8, help="More training rows than the study's own.")] = None,
    seeds: Annotated[int | None, Option(min=1, help="Seeds of each configuration.")] = None,
    suite: Annotated[Literal["default", "full", "development"], Option(help="The zoos of `combine`.")] = "default",
    zoo: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The networks of `regions`, `collapse` and `transfer`.")
    ] = None,
    seed: Seed = 0,
    budget: Budget = 1.0,
    work: WorkOptions,
) -> None:
    """Run one paper's experiment, and print its claim beside the result."""
    from .. import studies
    from ..messages import say

    if name is None:
        return print("\n".join(f"{known:18}{study.title}" for known, study in studies.STUDIES.items()))
    settings = work.settings(seed=seed, budget=budget)
    findings = bench.run_study(name, settings, data=data, train_size=train_size, seeds=seeds, suite=suite, zoo=zoo)
    print(findings)
    say(f"Tables and figures: {findings.folder}")
    for failure in findings.failures:
        say(failure)
    raise typer.Exit(bool(findings.failures))


def _finish(outcome: "Outcome", out: Path) -> None:
    from ..messages import say

    say(f"{counted(outcome.made, 'new model')}, {counted(outcome.computed, 'value')} computed.")
    try:
        say(f"Report: {bench.write_report(out)}")
    except InputError as another_zoo:
        # The zoos of this run were just written, so the fault is in an older one, which should not sink them.
        page = bench.write_report(out, [one.name for one in outcome.results])
        say(f"Report, of this run alone: {page} ({another_zoo})")
    for failure in outcome.failures:
        say(failure)
    raise typer.Exit(bool(outcome.failures))
