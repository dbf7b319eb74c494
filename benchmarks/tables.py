"""Print a benchmark's table, and keep it in docs/results for `make docs`."""

from pathlib import Path

import pandas as pd

FOLDER = Path(__file__).parent.parent / "docs/results/benchmarks"


def keep_row(table, row):
    """A row replaces the one that starts with the same cell, so a benchmark may be run in parts."""
    print(" | ".join(f"{column}: {cell}" for column, cell in row.items()), flush=True)
    path, key = FOLDER / f"{table}.csv", next(iter(row))
    kept = pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("records") if path.exists() else []
    rows = {one[key]: one for one in [*kept, row]}
    FOLDER.mkdir(exist_ok=True)
    pd.DataFrame(rows.values()).to_csv(path, index=False)
