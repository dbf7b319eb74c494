"""`bench report`: write the page and the figures."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Literal

from .. import reports
from ..reports import Protocol, read_results
from ..reports.result_files import read_manifest, result_folders
from ..reports.scores.zoo_scoring import scorecards
from ..zoo.support.errors import InputError
from ..zoo.support.files import write_atomically
from ..zoo.support.fingerprints import digest

_TITLE = b"<title>gapbench report</title>"


def write_report(
    out: Path | str = "runs",
    zoos: list[str] | None = None,
    measures: Sequence[str] | None = None,
    protocol: Protocol | None = None,
    figures: str | None = None,
) -> Path:
    """Write `report.html` under `out`, from the result files alone.

    Args:
        figures: `pdf`, `svg` or `png`, to also save each zoo's figures under `out/figures`.
    """
    folders, page = result_folders(out, zoos), _page_in(Path(out))
    code = sorted(path.read_bytes() for path in Path(reports.__file__).parent.glob("**/*.*") if path.suffix != ".pyc")
    stamp = digest([read_manifest(folder)["checksum"] for folder in folders], measures, protocol or Protocol(), code)
    old = page.read_bytes() if page.is_file() else b""
    if figures or stamp.encode() not in old[:100] or not old.rstrip().endswith(b"</html>"):
        results = list(map(read_results, folders))
        cards = scorecards(
            [one for one in results if one.manifest["test_size"]], measures, protocol, all_join=bool(zoos)
        )
        write_page(cards, page, results, stamp, figures)
    return page


def _page_in(out: Path) -> Path:
    """`report.html`, unless that is a file of the user's own."""
    for number in count(1):
        page = out / ("report.html" if number == 1 else f"report-{number}.html")
        content = page.read_bytes() if page.is_file() else b""
        if not content or _TITLE in content[:4096]:
            return page
    raise AssertionError


def write_page(
    cards: list[reports.Scorecard],
    page: Path,
    results: list[reports.Results] | None = None,
    stamp: str = "",
    figures: str | None = None,
) -> None:
    from ..reports.display.page import render_page

    if figures not in (None, "pdf", "svg", "png"):
        raise InputError(f"figures are saved as pdf, svg or png, not {figures}")
    write_atomically(page, render_page(cards, results, stamp).encode())
    if figures:
        from ..reports.display.figures import save_figures

        save_figures(cards, page.parent / "figures", figures)


def write_figure(
    subject: str,
    out: Path | str = "runs",
    *,
    to: Path | str | None = None,
    zoos: list[str] | None = None,
    protocol: Protocol | None = None,
    width: Literal["column", "page"] = "column",
    colour: str | None = None,
) -> Path:
    """Save the `summary` as intervals, the scores `by-axis` as a heat map, or a measure against the gap on each zoo.

    Args:
        to: a PDF, SVG or PNG file. By default, a PDF under `out/figures`.
        width: that of a column or of the page in a two-column paper.
        colour: the hyperparameter that colours the points. By default, each zoo's first.
    """
    from ..reports.display.paper_figures import axis_figure, figure_path, measure_figure, summary_figure

    cards = reports.score_zoos(out, zoos, protocol=protocol)
    path = Path(to) if to else figure_path(Path(out) / "figures", subject, "pdf")
    if path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise InputError(f"figures are saved as pdf, svg or png, not as {path.name}")
    if subject == "summary":
        summary_figure(cards, path, width)
    elif subject == "by-axis":
        axis_figure(cards, path, width)
    else:
        measure_figure(cards, subject, path, width, colour)
    return path
