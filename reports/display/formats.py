"""One table, written as text, Markdown, LaTeX, CSV or JSON. Users' text stays text in each."""

import io
import json
import re
from typing import Literal

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from ...zoo.support.delimited import to_csv
from .labels import printable
from .latex import latex_document
from .table_parts import Cell, Table

Format = Literal["text", "md", "latex", "csv", "json"]
_MOST_FOLDED = 20


def render(tables: list[Table], format: Format = "text", *, width: int = 100, colour: bool = False) -> str:
    if format in ("csv", "json"):
        data = pd.concat([table.data for table in tables], ignore_index=True)
        return to_csv(data) if format == "csv" else _json(data)
    if format == "latex":
        return latex_document(tables)
    return "\n".join(_markdown(table) if format == "md" else _text(table, width, colour) for table in tables)


def _json(data: pd.DataFrame) -> str:
    records = data.astype(object).where(data.notna(), None).to_dict("records")
    return json.dumps(records, indent=1, ensure_ascii=False) + "\n"


def _text_cell(cell: Cell, column_has_star: bool) -> Text:
    text = printable(cell.text)
    if cell.best:
        return Text(f"{text}*", "bold green")
    if column_has_star:
        text += "\u00a0"  # keeps the digits in line; rich would strip a plain space
    return Text(text, "dim" if cell.quiet else "")


def _fold_names(column: Column, saved: int) -> None:
    """Make the column narrower by `saved` characters. A name is broken after an underscore if it has one."""
    column.no_wrap, column.overflow = False, "fold"
    names = [cell for cell in column.cells if isinstance(cell, Text)]
    room = max(map(len, names)) - saved
    for name in names:
        if len(name) > room > 0 and (cut := name.plain.rfind("_", 0, room) + 1):
            name.plain = f"{name.plain[:cut]}\n{name.plain[cut:]}"


def _text(table: Table, width: int, colour: bool) -> str:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, name in enumerate(table.header):
        justify = "left" if i in table.text_columns else "right"
        over = next((text for text, first, _ in table.spans if first == i), "")
        heading = f"{over}\n{printable(name)}" if table.spans else printable(name)
        grid.add_column(Text(heading), justify=justify, no_wrap=i < len(table.header) - 1)
    starred = {i for row in table.rows for i, cell in enumerate(row) if cell.best}
    for row in table.rows:
        grid.add_row(*(_text_cell(cell, i in starred) for i, cell in enumerate(row)))
    buffer = io.StringIO()
    console = Console(file=buffer, width=width, force_terminal=colour, highlight=False)
    # A table that is too wide is left to the terminal, since squeezing it would break up its numbers.
    needed = console.measure(grid, options=console.options.update_width(10_000)).maximum
    if needed > width and not table.wraps:
        grid.padding = 0
        needed -= len(table.header) - 1
    if needed > width and table.spans:  # the summary has to fit, so a long name takes two lines
        saved = min(needed - width, _MOST_FOLDED)
        _fold_names(grid.columns[1], saved)
        grid.columns[-1].no_wrap = True
        needed -= saved
    console.print(Text(printable(table.title), "bold"), *(Text(printable(line)) for line in table.above), sep="\n")
    console.width = width if table.wraps else max(width, needed)
    console.print(grid)
    console.width = width
    for line in table.below:
        console.print(Text(printable(line), "dim"))
    return "".join(line.rstrip() + "\n" for line in buffer.getvalue().replace("\u00a0", " ").splitlines())


def _markdown_text(text: str) -> str:
    escaped = re.sub(r"([\\`*|~$\[\]]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))
    escaped = re.sub(r"^(#+|[-+]|\d+[.)])(?= )", lambda found: f"{found[0][:-1]}\\{found[0][-1]}", escaped)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _markdown(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rule = [":--" if i in table.text_columns else "--:" for i in range(len(table.header))]
    rows = [[f"**{_markdown_text(c.text)}**" if c.best else _markdown_text(c.text) for c in row] for row in table.rows]
    header = list(table.header)
    for text, first, _ in table.spans:
        header[first] = f"{text} {header[first]}"
    grid = "\n".join(map(line, [list(map(_markdown_text, header)), rule, *rows]))
    above, below = (" ".join(map(_markdown_text, lines)) for lines in (table.above, table.below))
    title = f"**{_markdown_text(table.title)}**" if table.title else ""
    return "\n\n".join(part for part in (title, above, grid, below) if part) + "\n"
