"""The `bench` command. Each subcommand imports what it needs, so that help and tables do not wait for torch."""

import atexit
import gc
import sys
from typing import Annotated

import typer
from typer import Option

from ...zoo.support.errors import InputError
from . import catalogue_commands, pick_command, result_commands, work_commands

app = typer.Typer(
    help="Compare generalization measures on a zoo of networks, trees and forests. Start with `bench run --all`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("run")(work_commands.run_command)
app.command("table")(result_commands.table_command)
app.command("report")(result_commands.report_command)
app.command("figure")(result_commands.figure_command)
app.command("score")(result_commands.score_command)
app.command("measure")(work_commands.measure_command)
app.command("pick")(pick_command.pick_command)
app.command("study")(work_commands.study_command)
app.command("drop")(result_commands.drop_command)
app.command("list")(catalogue_commands.list_command)
app.command("new")(catalogue_commands.new_command)
app.command("check")(catalogue_commands.check_command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        print(f"gapbench {metadata.version('gapbench')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Tables hold Greek letters and arrows, which a redirected stream on Windows would refuse.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8")  # pyright: ignore[reportAttributeAccessIssue]
    # The libraries' objects live to the end, so searching them for garbage only slows the start and the exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="bench")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        print(f"error: {error}. What was finished is stored; run again to go on.", file=sys.stderr)
        sys.exit(1)
