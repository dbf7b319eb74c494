"""The commands that list the measures, and help to write one."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ... import bench
from .options import (
    Format,
    Plugins,
)


def list_command(
    plugin: Plugins = None,
    zoos: Annotated[bool, Option("--zoos", help="List the built-in zoos instead.")] = False,
    format: Format = "text",
) -> None:
    """Show the catalogue of measures."""
    from .. import listing
    from . import printing

    if zoos:
        printing.show([printing.zoo_table(listing.zoos())], format)
    else:
        printing.show(printing.catalogue_tables(bench.catalogue(plugin or ())), format)


def new_command(name: Annotated[str, Argument(help="Of the measure, and of its file.")]) -> None:
    """Write a working plugin file to start from."""
    path = bench.new_plugin(name)
    print(f"Wrote {path}. Next: bench check {path}, then bench run --all --plugin {path}")


def check_command(
    file: Annotated[Path | None, Argument(help="A plugin. Leave it out to check every registered measure.")] = None,
    format: Format = "text",
) -> None:
    """Test that measures behave, in seconds."""
    from contextlib import redirect_stdout

    from ...zoo.support.user_code import UserFile
    from ..engine.columns import measures_in
    from .printing import check_table, show

    with redirect_stdout(sys.stderr):
        result = bench.check(file and [found.name for found in measures_in(UserFile.read(file))])
    show([check_table(result)], format)
    raise typer.Exit(not result["passed"].all())
