"""The answer in brief: the seven families, the leaders, the user's own measures and the best baseline."""

from collections.abc import Container
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from .axes import across_axes, by_axis
from .label_worth import with_references
from .leaderboard import beats_chance, by_kind, leaderboard, measures_of, repeated_on
from .measure_info import MeasureInfo
from .scorecard import Scorecard
from .versions import aligned

FAMILIES = {
    "region count": "region_count",
    "norms": "frobenius_norm",
    "margins": "margin",
    "PAC-Bayes": "pacbayes_flatness",
    "spectral norm": "log_spectral_product",
    "geometric complexity": "geometric_complexity",
    "neural collapse": "cdnv",
}
"""Each family's plainest published measure. They are fixed in advance, so that no result chooses them."""

_PUBLISHED_PER_EXAMPLE = ("frobenius_norm", "pacbayes_flatness", "log_spectral_product")
"""Dziugaite et al. 2020 divide these by the number of training examples."""

SUMMARY_SCORES = ("kendall", "pearson", "r2")
LEADER, OWN, BASELINE = "leader", "yours", "best baseline"
FROM_TRAINING_SET, WITH_LABELS = "training set only", "with labels"


class Line(NamedTuple):
    role: str
    measure: str


@dataclass(frozen=True)
class Summary:
    """
    Attributes:
        zoos: by kind of model.
        boards: by kind of model and by score. The errors on labelled rows are in them, without a rank.
        axes: by kind of model, each measure's mean and worst τ over the axes, turned.
    """

    lines: list[Line]
    infos: dict[str, MeasureInfo]
    zoos: dict[str, list[Scorecard]]
    boards: dict[str, dict[str, pd.DataFrame]]
    axes: dict[str, pd.DataFrame]

    def ranked(self, kind: str) -> pd.DataFrame:
        board = self.boards[kind]["kendall"]
        return board[board["rank"].notna()].drop(index=repeated_on(self.zoos[kind]), errors="ignore")

    def beats_chance(self, kind: str) -> bool:
        """Whether the first measure's mean is above 0 on these zoos, allowing for its being the best of many."""
        ranked = self.ranked(kind)
        return bool(beats_chance(self.zoos[kind], (ranked["mean"] * ranked["direction"]).astype(float)).any())


def family_lines(measures: Container[str]) -> list[Line]:
    """Each family's measure in its published form, as far as the `measures` hold it."""
    forms = {name: f"{name}/m" for name in _PUBLISHED_PER_EXAMPLE if f"{name}/m" in measures}
    lines = [Line(family, forms.get(name, name)) for family, name in FAMILIES.items()]
    return [line for line in lines if line.measure in measures]


def summarise(cards: list[Scorecard]) -> Summary:
    zoos = by_kind(aligned(cards))
    infos = measures_of([card for alike in zoos.values() for card in alike])
    boards = {kind: {score: leaderboard(alike, score) for score in SUMMARY_SCORES} for kind, alike in zoos.items()}
    axes = {kind: across_axes(by_axis(alike)) for kind, alike in zoos.items()}
    summary = Summary(family_lines(infos), infos, zoos, boards, axes)
    rankings = [summary.ranked(kind) for kind in zoos]
    contenders = [ranked[ranked["family"] != "baselines"] for ranked in rankings]
    repeats = repeated_on([card for alike in zoos.values() for card in alike])
    leaders = _firsts(contenders)
    modest = _firsts(
        [ranked[np.array([not infos[name].needs for name in ranked.index], bool)] for ranked in contenders]
    )
    summary.lines.extend(Line(LEADER, name) for name in leaders)
    summary.lines.extend(Line(FROM_TRAINING_SET, name) for name in modest if name not in leaders)
    summary.lines.extend(
        Line(OWN, name) for name, info in infos.items() if info.family == "plugins" and name not in repeats
    )
    baselines = _firsts([ranked[ranked["family"] == "baselines"] for ranked in rankings])
    summary.lines.extend(Line(BASELINE, name) for name in baselines)
    _add_references(summary)
    return summary


def _add_references(summary: Summary) -> None:
    for kind, alike in summary.zoos.items():
        cards = [with_references(card) for card in alike]
        if not all(card.measures for card in cards):
            continue
        summary.axes[kind] = pd.concat([summary.axes[kind], across_axes(by_axis(cards))])
        for score, board in summary.boards[kind].items():
            unranked = leaderboard(cards, score).assign(rank=pd.NA, like_leader=False, worth_in_labels=np.nan)
            summary.boards[kind][score] = pd.concat([board, unranked.astype({"rank": "Int64"})])
        new = {name: info for name, info in measures_of(cards).items() if name not in summary.infos}
        summary.infos.update(new)
        summary.lines.extend(Line(WITH_LABELS, name) for name in new)


def _firsts(rankings: list[pd.DataFrame]) -> list[str]:
    return list(dict.fromkeys(ranked.index[0] for ranked in rankings if len(ranked)))
