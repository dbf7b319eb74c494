"""One table, written as text, Markdown, LaTeX, CSV or JSON. Users' text stays text in each."""

import io
import json
import re
from typing import Literal

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from ...zoo.support.delimited import to_csv
from .labels import DASH, printable
from .latex import latex_document
from .table_parts import Cell, Table

Format = Literal["text", "md", "latex", "csv", "json"]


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


def _blocks(table: Table) -> list[tuple[list[str], list[list[Cell]]]]:
    """A terminal is narrow, so the spans stand one under the other, each with the rows that it has a number for."""
    if not table.spans:
        return [(table.header, table.rows)]
    names, blocks = table.spans[0][1], []
    for heading, first, count in table.spans:
        own = slice(first, first + count)
        rows = [row[:names] + row[own] for row in table.rows if len(table.spans) == 1 or row[first].text != DASH]
        blocks.append(([heading, *table.header[1:names], *table.header[own]], rows))
    return blocks


def _grid(header: list[str], rows: list[list[Cell]], text_columns: tuple[int, ...]) -> RichTable:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for i, name in enumerate(header):
        justify = "left" if i in text_columns else "right"
        grid.add_column(Text(name), justify=justify, no_wrap=i < len(header) - 1)
    starred = {i for row in rows for i, cell in enumerate(row) if cell.best}
    for row in rows:
        grid.add_row(*(_text_cell(cell, i in starred) for i, cell in enumerate(row)))
    return grid


def _text(table: Table, width: int, colour: bool) -> str:
    buffer = io.StringIO()
    console = Console(file=buffer, width=width, force_terminal=colour, highlight=False)
    console.print(Text(printable(table.title), "bold"), *(Text(printable(line)) for line in table.above), sep="\n")
    for header, rows in _blocks(table):
        names = [printable(name).replace("_", "\n") if table.stacks_headings else printable(name) for name in header]
        grid = _grid(names, rows, table.text_columns)
        # A table that is too wide is left to the terminal, since squeezing it would break up its numbers.
        needed = console.measure(grid, options=console.options.update_width(10_000)).maximum
        if needed > width and not table.wraps:
            grid.padding = 0
            console.width = max(width, needed - len(header) + 1)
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
