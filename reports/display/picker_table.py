"""The table of `bench pick`."""

from ...zoo.support.names import counted, listing
from ..picking.picker import Picker
from .labels import number
from .table_parts import Cell, Table

_SURE = 0.95


def picker_table(picker: Picker) -> Table:
    table = picker.table()
    header, rows = (
        ["model", "disagreement"],
        [[Cell(str(name)), Cell(number(value))] for name, value in table["disagreement"].items()],
    )
    size = f"{counted(len(table), 'model')} on {counted(picker.rows, 'row')}"
    if not picker.labelled:
        below = ["Without labels, no error is known and no winner is named. Disagreement is with the majority."]
        return Table(f"{size}, with no labels yet", header, rows, table.reset_index(), below=below, text_columns=(0,))
    header[1:1] = ["error", "95% interval", "chance of being best"]
    for cells, row in zip(rows, table.to_dict("records"), strict=True):
        interval = f"[{number(row['error_low'])}, {number(row['error_high'])}]"
        cells[1:1] = [Cell(number(row["error"])), Cell(interval, quiet=True), Cell(f"{row['chance_best']:.0%}")]
    first, chance = table.index[0], table["chance_best"].iloc[0]
    verdict = "is the best" if chance >= _SURE else "comes first, but another may be better"
    below = [
        f"{first} {verdict}.",
        "The differences between models are known better than their errors, and give the order.",
    ]
    if unpredicted := picker.unpredicted:
        below.append(f"No model predicts {listing(unpredicted, 5)}, so all are wrong there. Check the spelling.")
    title = f"{size}, from {counted(picker.labelled, 'label')}"
    return Table(title, header, rows, table.reset_index(), below=below, text_columns=(0,))
