"""The tables and the figure that set the development suite beside the confirmation suite."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from gapbench.reports import Protocol, render, score_zoos, summary_table
from gapbench.reports.display.labels import interval_text, label, labels_text, number, paper_name
from gapbench.reports.display.plotting import BLUE, GREY, panels
from gapbench.reports.display.table_parts import Cell, Table
from gapbench.reports.scores.correlations import tau
from gapbench.reports.scores.leaderboard import by_kind, leaderboard
from gapbench.reports.scores.summary import FAMILIES, WITH_LABELS, Line, Summary, family_lines, summarise
from gapbench.zoo.support.suites import SUITES

RESULTS = Path(__file__).parent / "results"
BOTH = ("development", "confirmation")
KINDS = {"networks": "networks", "sklearn": "trees"}
TEXT = "trec_minilm"
"""It ran fewer measures, from fewer samples, so it is in no mean."""
FROZEN = json.loads((RESULTS / "frozen.json").read_bytes())


def grid(header: list[str], rows: list[list[str]], text_columns: tuple[int, ...]) -> str:
    table = Table("", header, [list(map(Cell, row)) for row in rows], pd.DataFrame(), text_columns=text_columns)
    return render([table], "md")


@cache
def cards(suite: str, target: str = "gap") -> list:
    zoos = [TEXT] if suite == TEXT else [zoo for zoo in SUITES[suite] if zoo != TEXT]
    return score_zoos(RESULTS, zoos, protocol=Protocol(target=target))


@cache
def _summary_of(suite: str) -> Summary:
    return summarise(cards(suite))


def _board(suite: str, kind: str) -> pd.DataFrame:
    return _summary_of(suite).boards[kind]["kendall"]


def _answer_lines() -> list[Line]:
    """Every row was named before the confirmation suite ran."""
    leaders = {name: role for roles in FROZEN["leaders"].values() for role, name in roles.items()}
    references = [Line("labelled rows", name) for role, name in _summary_of(BOTH[0]).lines if role == WITH_LABELS]
    in_order = sorted(leaders, key=lambda name: list(FROZEN["leaders"]["networks"]).index(leaders[name]))
    return [*family_lines(_summary_of(BOTH[0]).infos), *(Line(leaders[name], name) for name in in_order), *references]


def _turned(board: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    rows = board.reindex(names)
    return rows[["mean", "mean_low", "mean_high", "worst"]].astype(float).mul(rows["direction"].astype(float), axis=0)


def _mean_text(board: pd.DataFrame, name: str) -> str:
    mean, first, second, _ = _turned(board, [name]).iloc[0]
    reach = max(abs(first - mean), abs(second - mean))
    return number(mean, 2) if np.isnan(reach) else f"{number(mean, 2)} ± {number(reach, 2)}"


def _on_text(name: str) -> str:
    """The interval of a single small zoo is lopsided, so it is written out."""
    mean, first, second, _ = _turned(_board(TEXT, "networks"), [name]).iloc[0]
    return f"{number(mean, 2)} {interval_text(first, second)}"


def _labelled(name: str) -> str:
    return label(name, _summary_of(BOTH[0]).infos[name].direction)


def answer() -> str:
    boards = {f"{word}, {suite}": _board(suite, kind) for kind, word in KINDS.items() for suite in BOTH}
    rows = [
        [role, _labelled(name), *(_mean_text(board, name) for board in boards.values()), _on_text(name)]
        for role, name in _answer_lines()
    ]
    return grid(["", "measure", *boards, "text, confirmation"], rows, (0, 1))


def draw_answer(path: Path) -> None:
    names, infos = [name for _, name in _answer_lines()], _summary_of(BOTH[0]).infos
    with panels(path, len(KINDS), size=(3.9, 0.7 + 0.2 * len(names))) as plots:
        for axes, (kind, word) in zip(plots, KINDS.items(), strict=True):
            for suite, offset, colour in zip(BOTH, (-0.17, 0.17), (GREY, BLUE), strict=True):
                turned, places = _turned(_board(suite, kind), names), np.arange(len(names)) + offset
                axes.hlines(places, turned["mean_low"], turned["mean_high"], color=colour, linewidth=1.4)
                axes.plot(turned["mean"], places, "o", color=colour, label=f"{suite} zoos")
            axes.axvline(0, color=GREY, linewidth=0.6, zorder=0)
            axes.axhline(len(FAMILIES) - 0.5, color=GREY, linewidth=0.4)
            axes.set(xlim=(-0.8, 1), ylim=(len(names) - 0.4, -0.6), title=word, xlabel="mean Kendall τ with the gap")
            axes.set_yticks(range(len(names)), [paper_name(name, infos[name]) * (axes is plots[0]) for name in names])
        plots[0].figure.legend(*plots[0].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)


def leaders() -> str:
    rows = []
    for kind, word in KINDS.items():
        for role, name in FROZEN["leaders"][word].items():
            boards = [_board(suite, kind) for suite in BOTH]
            worth = [
                labels_text(board.at[name, "worth_in_labels"], _summary_of(suite).zoos[kind])
                for board, suite in zip(boards, BOTH, strict=True)
            ]
            worst = number(_turned(boards[1], [name])["worst"].item(), 2)
            means = [_mean_text(board, name) for board in boards]
            rows.append([word, role, _labelled(name), *means, worst, *worth])
    header = ["zoos", "chosen as", "measure", *(f"τ, {suite}" for suite in BOTH), "worst confirmation zoo"]
    return grid([*header, *(f"labels, {suite}" for suite in BOTH)], rows, (0, 1, 2))


def side_by_side(kind: str, top: str) -> str:
    """The first on the development zoos, with their ranks among the measures that both suites scored."""
    boards = [_summary_of(BOTH[0]).ranked(kind), _board(BOTH[1], kind).dropna(subset="rank")]
    shared = boards[0].index.intersection(boards[1].index)
    merits = [_turned(board, shared)["mean"] for board in boards]
    ranks = [merit.round(12).rank(method="dense", ascending=False) for merit in merits]
    shown = [name for name in merits[0].sort_values(ascending=False).index if min(r[name] for r in ranks) <= int(top)]
    rows = [
        [_labelled(name), boards[0].at[name, "needs"]]
        + [
            text
            for board, rank in zip(boards, ranks, strict=True)
            for text in (_mean_text(board, name), f"{rank[name]:.0f}")
        ]
        for name in shown
    ]
    header = ["measure", "needs", *(text for suite in BOTH for text in (f"τ, {suite}", "rank"))]
    return grid(header, rows, (0, 1))


def under_shift() -> str:
    columns = {}
    for suite in BOTH:
        shifted = by_kind(cards(suite, "shifted"))["networks"]
        plain = [card for card in cards(suite) if card.name in {one.name for one in shifted}]
        columns[f"{suite} ({len(shifted)} zoos)"] = leaderboard(plain)
        columns[f"{suite}, shifted"] = leaderboard(shifted)
    families = [line.measure for line in family_lines(_summary_of(BOTH[0]).infos)]
    names = [*families, *FROZEN["leaders"]["networks"].values()]
    rows = [[_labelled(name), *(_mean_text(board, name) for board in columns.values())] for name in names]
    return grid(["measure", *columns], rows, (0,))


def summary(suite: str) -> str:
    return render([summary_table(cards(suite))], "md")


def by_zoo(suite: str) -> str:
    rows = []
    for card in cards(suite) + (cards(TEXT) if TEXT in SUITES[suite] else []):
        table, (leader, *_) = card.table(["kendall"]), FROZEN["leaders"]["networks"].values()
        best = table.iloc[0]
        winner = f"{label(best.name, best['direction'])} {number(best['kendall'] * best['direction'], 2)}"
        scores = [
            f"{number(row['kendall'], 2)} {interval_text(row['kendall_low'], row['kendall_high'])}"
            for _, row in table.loc[[leader, "region_count"]].iterrows()
        ]
        rows.append([card.name, str(card.health), winner, *scores])
    return grid(["zoo", "health", "best measure and its τ", leader, "region_count"], rows, (0, 1, 2))


def replication() -> str:
    """How far the two suites of network zoos agree, for the measures that both score."""
    boards = [_summary_of(BOTH[0]).ranked("networks"), _board(BOTH[1], "networks").dropna(subset="rank")]
    shared = boards[0].index.intersection(boards[1].index)
    first, second = (_turned(board, shared) for board in boards)
    widths = [(one["mean_high"] - one["mean_low"]).abs() for one in (first, second)]
    apart = (first["mean"] - second["mean"]).abs()
    rows = [
        ["measures", str(len(shared))],
        [
            "τ between the two orders of the measures",
            number(tau(first["mean"].to_numpy(), second["mean"].to_numpy()), 2),
        ],
        ["share whose two means agree within their intervals", f"{(apart <= np.hypot(*widths) / 2).mean():.0%}"],
        *(
            [f"median width of an interval, {suite}", number(own.median(), 2)]
            for suite, own in zip(BOTH, widths, strict=True)
        ),
    ]
    return grid(["on networks", ""], rows, (0,))


BLOCKS = (replication, answer, leaders, side_by_side, under_shift, summary, by_zoo)
