"""`bench pick`: choose among models with a few labels."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ...zoo.support.names import counted
from .options import Format

_ROWS_A_ROUND = 10


def pick_command(
    predictions: Annotated[
        Path, Argument(help="A CSV file with a column a model, a folder of npy files, or results of `bench measure`.")
    ],
    labels: Annotated[
        Path | None, Option(metavar="FILE.csv", help="The file to fill in. Default: beside the predictions.")
    ] = None,
    ask: Annotated[int | None, Option(min=0, help="Rows to add to it. Default: 10, once none is waiting.")] = None,
    seed: Annotated[int, Option(min=0, help="Of the choice of rows.")] = 0,
    format: Format = "text",
) -> None:
    """Find the best model, and each one's error, from a few labels that it asks for."""
    from ...reports import Picker
    from ...reports.display.picker_table import picker_table
    from ...reports.picking.files import LabelSheet, read_predictions
    from ..messages import say
    from .printing import show

    found = read_predictions(predictions)
    for note in found.notes:
        say(note)
    picker = Picker(found.by_model, seed)
    sheet = LabelSheet(labels or found.labels_file, found, picker)
    show([picker_table(picker)], format)
    if ask is None:
        ask = 0 if sheet.waiting else _ROWS_A_ROUND
    if ask and len(rows := picker.ask(ask)):
        sheet.add(rows)
    if sheet.waiting:
        say(f"To know more, fill in the label of {counted(sheet.waiting, 'row')} in {sheet.path}, and run this again.")
