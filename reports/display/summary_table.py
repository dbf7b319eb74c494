"""The one table that fits a screen, and the sentence that says what won."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from ...zoo.support.names import counted
from ..scores.axes import zoos_by_axis
from ..scores.correlations import tau
from ..scores.leaderboard import has_verdicts
from ..scores.scorecard import Scorecard
from ..scores.summary import (
    BASELINE,
    FAMILIES,
    FROM_TRAINING_SET,
    OWN,
    SUMMARY_SCORES,
    WITH_LABELS,
    Line,
    Summary,
    summarise,
)
from .board_tables import about_intervals
from .labels import DASH, NO_CREDIT, TURNED, interval_text, kind_name, labels_text, needs_in_words, number, target_name
from .measure_rows import LIKE_LEADER, name_cell, noise_caption, noise_note, protocol_facts, score_cell, why_no_score
from .table_parts import Cell, RowStyle, Table

_MOST_ZOOS_NAMED = 3
_SHORT_ROLES = {
    "region count": "regions",
    "spectral norm": "spectral",
    "geometric complexity": "geometry",
    "neural collapse": "collapse",
    BASELINE: "baseline",
    FROM_TRAINING_SET: "train only",
    WITH_LABELS: "labels",
}


class Scored(NamedTuple):
    """One measure on the zoos of one kind of model.

    Attributes:
        scores: its row of the summary's CSV file: `kendall`, `pearson` and `r2` with their intervals, `worst`, `rank`
            and more, with the signs that they have as computed.
        taus: its τ on each zoo, signed likewise.
    """

    measure: str
    scores: dict[str, Any]
    taus: list[float]

    def cell(self, score: str, column: str | None = None) -> Cell:
        """A score, or another `column` on its scale, turned so that higher is better."""
        return score_cell(score, self.scores[column or score], int(self.scores["direction"]), digits=2)


class SummaryColumn(NamedTuple):
    """
    Attributes:
        is_coloured: whether the page colours its cells by their merit.
        is_aside: whether it stays empty, and has no dash, where a measure has no score.
    """

    heading: str
    cell: Callable[[Scored], Cell]
    is_coloured: bool = False
    is_aside: bool = False


def _tau(scored: Scored) -> Cell:
    cell, scores = scored.cell("kendall"), scored.scores
    if pd.notna(scores["rank"]) and scores["rank"] == 1:
        return cell._replace(best=True)
    is_like_leader = scores["like_leader"] and pd.notna(scores["kendall_low"])
    return cell._replace(text=f"{LIKE_LEADER}{cell.text}") if is_like_leader else cell


def _interval(scored: Scored) -> Cell:
    low, high = (scored.scores[end] * int(scored.scores["direction"]) for end in ("kendall_low", "kendall_high"))
    return Cell(interval_text(low, high), quiet=True)


def _reach(scored: Scored) -> Cell:
    low, mean, high = (scored.scores[name] for name in ("kendall_low", "kendall", "kendall_high"))
    return Cell(_interval(scored).text and f"±{number(max(high - mean, mean - low), 2)}", quiet=True)


def _worst_axis(scored: Scored) -> Cell:
    if pd.isna(axis := scored.scores["worst_axis"]):
        return Cell("")
    cell = scored.cell("kendall", "worst_axis_kendall")
    return cell._replace(text=f"{axis} {cell.text:>5}")


def _own_score(place: int, scored: Scored) -> Cell:
    return score_cell("kendall", scored.taus[place], int(scored.scores["direction"]), digits=2, reason="constant")


def columns_for(zoos: list[Scorecard]) -> list[SummaryColumn]:
    """Under one kind of model. The header and the cells follow this list, in every format but CSV."""
    columns = [SummaryColumn("τ", _tau, is_coloured=True)]
    if len(zoos) == 1:
        columns.append(SummaryColumn("95% interval", _interval, is_aside=True))
    elif has_verdicts(zoos):
        columns.append(SummaryColumn("95%", _reach, is_aside=True))
    if len(zoos) > 1 and not has_verdicts(zoos) and len(zoos) <= _MOST_ZOOS_NAMED:
        columns += [SummaryColumn(zoo.name, partial(_own_score, i), is_coloured=True) for i, zoo in enumerate(zoos)]
    elif len(zoos) > 1:
        columns.append(SummaryColumn("worst", lambda scored: scored.cell("kendall", "worst"), is_coloured=True))
    columns.append(SummaryColumn("r", lambda scored: scored.cell("pearson"), is_coloured=True))
    columns.append(SummaryColumn("R²", lambda scored: scored.cell("r2")))
    if zoos_by_axis(zoos):
        columns.append(SummaryColumn("worst axis", _worst_axis, is_aside=True))
    return columns


def summary_table(cards: list[Scorecard]) -> Table:
    """The seven families, the leaders, the user's measures and the best baseline, by kind of model."""
    summary, rows, records, budgets = summarise(cards), [], [], {}
    columns = {kind: columns_for(zoos) for kind, zoos in summary.zoos.items()}
    for line in summary.lines:
        found = {kind: _scores(summary, kind, line.measure) for kind in summary.zoos}
        records += [line._asdict() | {"kind": kind} | scores for kind, scores in found.items() if scores]
        budgets[line.measure] = pd.Series([scores.get("budget_needed") for scores in found.values()], dtype=float).max()
        cells = [
            cell for kind in summary.zoos for cell in _cells(columns[kind], summary, kind, line.measure, found[kind])
        ]
        name = name_cell(line.measure, summary.infos[line.measure], noisy=pd.notna(budgets[line.measure]))
        if line.role == WITH_LABELS:  # it has no page to link to
            name = name._replace(measure="")
        rows.append([Cell(_SHORT_ROLES.get(line.role, line.role), in_paper=_role_in_paper(line)), name, *cells])
    header, spans, coloured = ["", "measure"], [], []
    for kind, zoos in summary.zoos.items():
        spans.append((kind_name(kind, zoos), len(header), len(columns[kind])))
        coloured += [len(header) + place for place, column in enumerate(columns[kind]) if column.is_coloured]
        header += [column.heading for column in columns[kind]]
    noisy, target = pd.Series(budgets, dtype=float), target_name(cards[0].target.name)
    counts = " and ".join(
        f"{counted(len(zoos), 'zoo')} of {kind_name(kind, zoos)}" for kind, zoos in summary.zoos.items()
    )
    what = f"Kendall τ, Pearson r and R² with {target}, over {counts}."
    legend = " ".join([*_certainty_note(summary), NO_CREDIT])
    weak = [card.name for zoos in summary.zoos.values() for card in zoos if card.health and card.health.faults]
    caveats = [f"Too weak to tell measures apart well: {', '.join(weak)}."] if weak else []
    caveats += _needs_note(summary) + _worth_note(summary) + _underfit_note(summary)
    return Table(
        f"Which measures predict {target}?",
        header,
        rows,
        pd.DataFrame(records),
        above=[what, *protocol_facts(cards[0])],
        below=[TURNED, legend, *caveats, *noise_note(noisy), finding(summary)],
        text_columns=(0, 1),
        caption=[
            what,
            "Correlations are signed by each measure's declared direction, so that higher is better.",
            "Each is a mean over zoos.",
            "Each family is shown by a measure that was fixed in advance.",
            "The best τ is in bold.",
            legend,
            *protocol_facts(cards[0]),
            *caveats,
            *noise_caption(noisy),
        ],
        key="summary",
        spans=spans,
        styles=[
            RowStyle("Families" if line.role in FAMILIES else "For comparison", line.role == OWN)
            for line in summary.lines
        ],
        heat=tuple(coloured),
    )


def _role_in_paper(line: Line) -> str:
    return "" if line.role == OWN else line.role[0].upper() + line.role[1:]


def _certainty_note(summary: Summary) -> list[str]:
    notes = {kind_name(kind, zoos): about_intervals(zoos) for kind, zoos in summary.zoos.items()}
    said = [f"{kind.capitalize()}: {note[0].lower()}{note[1:]}" for kind, note in notes.items()]
    said = said if len(set(notes.values())) > 1 else list(notes.values())[:1]
    if any(map(has_verdicts, summary.zoos.values())):
        said.append(f"{LIKE_LEADER} cannot be told from the best.")
    return said


def _underfit_note(summary: Summary) -> list[str]:
    notes = []
    for kind, zoos in summary.zoos.items():
        matrices = [zoo.matrix([]) for zoo in zoos]
        agreement = pd.Series([tau(one.target, one.test_error) for one in matrices if len(one) > 1], dtype=float).mean()
        if agreement < 0:
            notes.append(
                f"Among {kind_name(kind, zoos)}, a small gap marks the worst models: "
                f"the gap has τ {number(agreement, 2)} with the test error."
            )
    return notes


def _needs_note(summary: Summary) -> list[str]:
    names = dict.fromkeys(line.measure for line in summary.lines if line.role != WITH_LABELS)
    needs = [f"{name} needs {needs_in_words(summary.infos[name])}" for name in names if summary.infos[name].needs]
    return [f"{'; '.join(needs)}."] if needs else []


def _worth_note(summary: Summary) -> list[str]:
    parts = []
    for kind, zoos in summary.zoos.items():
        if len(ranked := summary.ranked(kind)) and pd.notna(worth := ranked["worth_in_labels"].iloc[0]):
            parts.append(f"{labels_text(worth, zoos)} on {kind_name(kind, zoos)}")
    if not parts:
        return []
    return [f"The first is worth this many labelled validation rows: {' and '.join(parts)}."]


def _scores(summary: Summary, kind: str, measure: str) -> dict[str, float]:
    """With the signs that they have as computed; empty if the measure has no mean on this kind of model."""
    board = summary.boards[kind]["kendall"]
    if measure not in (ranked := board[board["mean"].notna()]).index:
        return {}
    scores = {}
    for score in SUMMARY_SCORES:
        row = summary.boards[kind][score].loc[measure]
        scores |= {score: row["mean"], f"{score}_low": row["mean_low"], f"{score}_high": row["mean_high"]}
    worst = summary.axes[kind].reindex([measure]).iloc[0]
    return (
        scores
        | {"worst_axis": worst["axis"], "worst_axis_kendall": worst["worst"] * ranked.at[measure, "direction"]}
        | ranked.loc[
            measure,
            ["worst", "rank", "like_leader", "direction", "needs", "settings", "budget_needed", "worth_in_labels"],
        ].to_dict()
    )


def _cells(
    columns: list[SummaryColumn], summary: Summary, kind: str, measure: str, scores: dict[str, Any]
) -> list[Cell]:
    zoos = summary.zoos[kind]
    if scores:
        taus = summary.boards[kind]["kendall"].loc[measure].reindex([f"zoo.{zoo.name}" for zoo in zoos])
        return [column.cell(Scored(measure, scores, taus.tolist())) for column in columns]
    reasons = ((zoo.name, why_no_score(zoo, measure, "kendall")) for zoo in zoos)
    dash = Cell(DASH, reason=next((f"{zoo}: {reason}" for zoo, reason in reasons if reason), ""))
    return [Cell("") if column.is_aside else dash for column in columns]


def finding(summary: Summary) -> str:
    """One sentence that says what won, and how sure that is."""
    text = "; ".join(_finding_on(summary, kind) for kind in summary.zoos)
    return f"{text[0].upper()}{text[1:]}."


def _finding_on(summary: Summary, kind: str) -> str:
    where, ranked = f"on {kind_name(kind, summary.zoos[kind])}", summary.ranked(kind)
    if ranked.empty:
        return f"{where}, no measure has a score on every model"
    name, best = ranked.index[0], ranked.iloc[0]
    score = f"τ {number(best['mean'] * best['direction'], 2)}"
    if len(summary.zoos[kind]) > 1:
        score += f", and {number(best['worst'] * best['direction'], 2)} on its worst zoo"
    winner = f"the baseline {name}" if best["family"] == "baselines" else name
    if not has_verdicts(summary.zoos[kind]) and summary.beats_chance(kind):
        return f"{where}, {winner} comes first on these zoos ({score})"
    if len(summary.zoos[kind]) == 1 and pd.isna(best["mean_low"]):
        return f"{where}, {winner} comes first ({score}), but there are too few configurations to say how sure that is"
    if not summary.beats_chance(kind):
        return f"{where}, no measure is clearly better than chance"
    if rivals := int(ranked["like_leader"].sum()) - 1:
        return f"{where}, {winner} comes first ({score}), but cannot be told apart from {counted(rivals, 'other')}"
    return f"{where}, {winner} is clearly the best ({score})"
