"""The report: one HTML page that needs nothing else."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
from markupsafe import Markup, escape

from ...zoo.support.cells import level_text, ordered_levels
from ..result_files import Results
from ..scores.definitions import SCORES
from ..scores.leaderboard import measures_of
from ..scores.scorecard import Scorecard
from .axis_tables import axis_tables
from .board_tables import leaderboard_tables
from .formats import render
from .labels import TURNED, family_title, number, paper_name
from .measure_table import measure_table
from .model_tables import models_table
from .summary_table import summary_table
from .table_parts import Table
from .zoo_tables import score_table

MAX_POINTS = 1500


@dataclass(frozen=True)
class _ZooSection:
    card: Scorecard
    table: Table
    skipped: dict[str, list[str]]
    """The measures without a score, by the reason."""


def _zoo_section(card: Scorecard) -> _ZooSection:
    scores = [score for score in SCORES if card.column(score)[score].notna().any()] or ["kendall"]
    table = score_table(card, scores, top=max(1, len(card.measures)))
    skipped: dict[str, list[str]] = {}
    for name, reason in card.obstacles.items():
        skipped.setdefault(str(reason), []).append(name)
    return _ZooSection(card, replace(table, title="Scores"), skipped)


def _rounded(values: Any) -> list[float | None]:
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in np.asarray(values, float)]


def _plot_data(card: Scorecard, scores: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The measures come best first."""
    rows = np.sort(np.random.default_rng(0).permutation(len(card.target))[:MAX_POINTS])
    axes = []
    for name, column in card.hparams.iloc[rows].items():
        place = {level: i for i, level in enumerate(ordered_levels(column))}
        axes.append({"name": name, "levels": list(map(level_text, place)), "codes": [place[v] for v in column]})
    measures = []
    for name, row in scores.items():
        if np.isfinite(tau := row["kendall"] * row["direction"]):
            merit, seconds = _rounded([tau, row["seconds"]])
            about = {"name": name, "tau": number(tau, 2), "merit": merit, "seconds": seconds}
            measures.append(
                about | {"repeats": name in card.repeats, "values": _rounded(card.values[name].to_numpy()[rows])}
            )
    target = _rounded(card.target.iloc[rows])
    return {"name": card.name, "targetName": card.target.name, "target": target, "axes": axes, "measures": measures}


def _paragraphs(definition: str) -> list[Markup]:
    """A docstring as HTML, with its code in monospace and its arXiv numbers as links."""
    paragraphs = []
    for paragraph in definition.split("\n\n"):
        text = re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(paragraph)))
        paragraphs.append(
            Markup(re.sub(r"arXiv\s+(\d{4}\.\d{4,5})", r'<a href="https://arxiv.org/abs/\1">\g<0></a>', text))
        )
    return paragraphs


def render_page(cards: list[Scorecard], results: list[Results] | None = None, stamp: str = "") -> str:
    """`results` add their manifests, and a ranking for those without test data. `stamp` identifies the inputs."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "as_file": lambda table, format: render([table], format),
        "link": lambda name, kind: f"#{kind}={quote(name, safe='')}",
        "paragraphs": _paragraphs,
        "family_title": family_title,
    }
    scores = [card.table().to_dict("index") for card in cards]
    infos = measures_of(cards)
    return environment.get_template("report.html").render(
        stamp=stamp,
        summary=summary_table(cards) if cards else None,
        by_axis=axis_tables(cards, top=None),
        boards=leaderboard_tables(cards, top=None),
        rankings=[models_table(one) for one in results or [] if not one.manifest["test_size"]],
        zoos=list(map(_zoo_section, cards)),
        measures={
            name: (info, paper_name(name, info), measure_table(name, cards, scores)) for name, info in infos.items()
        },
        families=sorted({family_title(info.family) for info in infos.values() if info.family}),
        plots=list(map(_plot_data, cards, scores)),
        manifests={one.name: json.dumps(one.manifest, indent=1, ensure_ascii=False) for one in results or []},
        scores=SCORES.values(),
        turned=TURNED,
        max_points=MAX_POINTS,
    )
