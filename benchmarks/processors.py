"""How far results move on another processor: `python benchmarks/processors.py`.

Release 0.1.0 published the `full` suite from an AMD Zen 3, with AVX2. The files in docs/results are from a Zen 5, with
AVX-512. The recipes and seeds are the same, so the models differ only through rounding.
"""

import tempfile
from pathlib import Path

import pandas as pd
from release import extract
from tables import FOLDER, keep_row

from gapbench.reports import read_results, score_zoos
from gapbench.zoo.support.suites import SUITES


def exact_measures(results):
    """The others would differ by their sampling too."""
    largest = results.details.groupby("measure")["stderr"].max()
    return set(largest.index[largest == 0])


def main(theirs):
    for zoo in SUITES["full"]:
        folders = theirs, FOLDER.parent
        first, second = (read_results(folder / zoo) for folder in folders)
        keys = ["seed", *first.table.filter(like="hp.")]
        assert first.table[keys].equals(second.table[keys])
        gaps = (first.table["gap"] - second.table["gap"]).abs()
        taus = pd.concat([score_zoos(folder, [zoo])[0].column("kendall")["kendall"] for folder in folders], axis=1)
        moves = taus.loc[sorted(exact_measures(first) & exact_measures(second))].diff(axis=1).iloc[:, 1].abs()
        row = {"zoo": zoo, "models": len(gaps), "largest change in a gap": f"{gaps.max():.3f}"}
        keep_row(
            "processors",
            row | {"median change in τ": f"{moves.median():.2f}", "largest change in τ": f"{moves.max():.2f}"},
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        extract(["docs/results"], scratch)
        main(Path(scratch, "gapbench/docs/results"))
