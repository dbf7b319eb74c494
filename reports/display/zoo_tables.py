"""The tables of one zoo: its scores, and a regression on several measures."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...zoo.support.names import counted, named
from ...zoo.support.reasons import Cause
from ..scores.definitions import SCORES
from ..scores.scorecard import Scorecard
from .labels import NO_CREDIT, interval_text, number, target_name
from .measure_rows import (
    ALWAYS_SHOWN,
    best_of,
    name_cell,
    noise_caption,
    noise_note,
    protocol_facts,
    rank_cell,
    row_style,
    score_cell,
    subject_of,
    why_no_score,
)
from .table_parts import Cell, Table

DEFAULT_SCORES = ("kendall", "pearson", "r2")
DEFAULT_TOP = 10


def with_zoo(frame: pd.DataFrame, card: Scorecard) -> pd.DataFrame:
    return frame.reset_index().assign(zoo=card.name) if card.kind or "/" in card.name else frame.reset_index()


def preamble(card: Scorecard) -> list[str]:
    facts = protocol_facts(card)
    if card.target.name != "gap":
        facts.insert(0, f"Target: {card.target.name}.")
    if np.isfinite(card.ceiling):
        facts.append(f"Test-set noise caps τ near {card.ceiling:.2f}.")
    return [line for line in (str(card.health or ""), " ".join([*facts, *card.remarks])) if line]


def _worth_a_row(card: Scorecard, name: str) -> bool:
    """Not a measure of other models, nor a per-example form where all the models have one training size."""
    is_foreign = name in card.obstacles and card.obstacles[name].cause is Cause.NOT_APPLICABLE
    return name not in card.repeats and (card.measures[name].family == "plugins" or not is_foreign)


def score_table(card: Scorecard, scores: Sequence[str] = DEFAULT_SCORES, top: int | None = DEFAULT_TOP) -> Table:
    """A row a measure, ranked by the first score, which also shows its interval."""
    scores = [named(score, SCORES, "score") for score in scores]
    table, first = card.table(scores), SCORES[scores[0]]
    listed = table[np.array([_worth_a_row(card, name) for name in table.index], bool)] if top else table
    shown = listed[listed["family"].isin(ALWAYS_SHOWN) | (np.arange(len(listed)) < (top or len(listed)))]
    credited = table.assign(**{score: card.credited(score) for score in scores})
    ranked = credited[table["rank"].notna()]
    best = {score: best_of(score, ranked[score], ranked["direction"]) for score in scores}
    if "r2" in scores:
        best["r2"] &= ranked["r2"] > 0
    rows = []
    for name, row in credited.loc[shown.index].to_dict("index").items():
        cells = [
            score_cell(
                score,
                row[score],
                row["direction"],
                digits=3,
                best=best[score].get(name, False),
                reason=why_no_score(card, name, score) if pd.isna(row[score]) else "",
            )
            for score in scores
        ]
        if first.has_interval:
            ends = (first.turned(row[f"{first.name}_{end}"], row["direction"]) for end in ("low", "high"))
            is_credited = row[first.name] == table.at[name, first.name]
            cells.insert(1, Cell(interval_text(*ends) if is_credited else "", quiet=True))
        if "regret" in scores:
            cells.append(Cell("" if pd.isna(row["picked"]) else row["picked"], quiet=True))
        named_cell = name_cell(name, card.measures[name], noisy=pd.notna(row["budget_needed"]))
        rows.append([rank_cell(row["rank"]), named_cell, Cell(str(row["n"])), *cells])
    header = ["#", "measure", "n", *(SCORES[score].heading for score in scores)]
    if first.has_interval:
        header.insert(4, "95% interval")
    text_columns = (1,)
    if "regret" in scores:
        header.append("model picked")
        text_columns = (1, len(header) - 1)
    below = _footnotes(shown["notes"]) + noise_note(shown["budget_needed"])
    if "r2" in scores and (credited.loc[shown.index, "r2"] < shown["r2"]).any():
        below.append(NO_CREDIT)
    if hidden := len(listed) - len(shown):
        below.append(f"{counted(hidden, 'more measure')} not shown; --top 0 shows all.")
    return Table(
        card.title,
        header,
        rows,
        with_zoo(table, card),
        above=preamble(card),
        below=below,
        text_columns=text_columns,
        caption=_caption(card, first.heading, has_interval=first.has_interval) + noise_caption(shown["budget_needed"]),
        key=f"{card.name} {subject_of(card.measures.values())}".strip(),
        styles=[row_style(card.measures[name]) for name in shown.index],
        heat=tuple(header.index(SCORES[score].heading) for score in scores if SCORES[score].signed),
    )


def _caption(card: Scorecard, heading: str, *, has_interval: bool) -> list[str]:
    models = counted(card.n, "configuration" if card.average_seeds else "model")
    description = card.title.partition(": ")[2]
    where = f"{card.name} ({description})" if description else card.name
    sentences = [
        f"How well each measure predicts {target_name(card.target.name)} on the {models} of {where}, "
        f"ranked by {heading}."
    ]
    sentences.append(
        "Correlations are signed by each measure's declared direction, so that higher is better; the best is in bold."
    )
    if has_interval:
        sentences.append("Intervals come from resampling configurations.")
    return sentences + protocol_facts(card) + list(card.remarks)


def _footnotes(notes: pd.Series) -> list[str]:
    alike = notes[notes != ""].groupby(notes, sort=False).groups
    subjects = {
        note: ", ".join(names) if len(names) <= 4 else f"{len(names)} measures" for note, names in alike.items()
    }
    return [f"{subject} ({note})." for note, subject in subjects.items()]


def joint_table(card: Scorecard, measures: Sequence[str]) -> Table:
    table = card.joint(measures)
    rows = [
        [Cell(str(name)), *(Cell(number(row[c], 4)) for c in ("coefficient", "r2_alone", "share"))]
        for name, row in table.iterrows()
    ]
    above = [f"R² {table['r2_joint'].iloc[0]:.4f} together, n = {table['n'].iloc[0]}.", *preamble(card)]
    header = ["measure", "std. coefficient", "R² alone", "share of R²"]
    return Table(f"{card.name}: joint regression", header, rows, with_zoo(table, card), above, text_columns=(0,))
