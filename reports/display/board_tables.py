"""The tables that compare measures across zoos, or one measure with all the others."""

import numpy as np
import pandas as pd

from ...zoo.support.names import counted, listing, named
from ..scores.correlations import FEWEST_CONFIGURATIONS
from ..scores.definitions import SCORES
from ..scores.leaderboard import (
    ALL_ZOOS,
    board_members,
    has_verdicts,
    leaderboard,
    measures_of,
    repeated_on,
    versus_across_zoos,
)
from ..scores.means import FEWEST_DATA_SETS
from ..scores.measure_info import MeasureInfo
from ..scores.scorecard import Scorecard, data_sets_of
from ..scores.versions import aligned
from .labels import TURNED, interval_text, kind_name, labels_text, number, target_name
from .measure_rows import (
    ALWAYS_SHOWN,
    LIKE_LEADER,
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
from .zoo_tables import DEFAULT_TOP, preamble, with_zoo


def about_intervals(cards: list[Scorecard]) -> str:
    if len(cards) == 1:
        return "Intervals come from resampling the configurations, so they speak of this zoo only."
    data_sets = len(set(data_sets_of(cards)))
    if has_verdicts(cards):
        return f"Each of the {data_sets} data sets counts once, and intervals and tests speak of new data sets."
    return f"An interval on a mean needs {FEWEST_DATA_SETS} data sets, not {data_sets}."


def _board_name(title: str, cards: list[Scorecard]) -> str:
    return title if title == ALL_ZOOS else kind_name(title, cards)


def leaderboard_tables(cards: list[Scorecard], score: str = "kendall", top: int | None = DEFAULT_TOP) -> list[Table]:
    score = named(score, SCORES, "score")
    tables = [
        _leaderboard_table(title, members, score, top) for title, members in board_members(aligned(cards)).items()
    ]
    if tables:
        remarks = [
            f"{card.name}: {' '.join(card.remarks)}" for card in cards if card.remarks and card.joins_leaderboard
        ]
        tables[0].above.extend(remarks)
        tables[-1].below.extend(_legend(score))
    return tables


def _legend(score: str) -> list[str]:
    lines = [TURNED] if SCORES[score].signed else [SCORES[score].meaning]
    return [
        *lines,
        "A measure needs a value on every model to get a mean. Where it is constant, it counts as chance.",
    ]


def _leaderboard_table(title: str, cards: list[Scorecard], score: str, top: int | None) -> Table:
    board, infos, declared = leaderboard(cards, score), measures_of(cards), SCORES[score]
    zoos = {f"zoo.{card.name}": card for card in cards if f"zoo.{card.name}" in board}
    best = {column: best_of(score, board[column], board["direction"]) for column in (*zoos, "mean", "worst")}
    listed = shown = board.drop(index=repeated_on(cards), errors="ignore")
    if top:
        is_leading = (np.arange(len(listed)) < top) | listed["family"].isin(ALWAYS_SHOWN)
        shown = listed[(listed["rank"].notna() & is_leading) | (listed["family"] == "plugins")]
    if subject := subject_of(infos[name] for name in board.index):  # an ablation reads best in the order it was given
        shown = shown.loc[[name for name in infos if name in shown.index]]
    has_needs = any(infos[name].needs for name in shown.index)
    has_worth = "worth_in_labels" in shown and bool(shown["worth_in_labels"].notna().any())
    rows = []
    for name, row in shown.to_dict("index").items():
        direction = row["direction"]
        cells = [rank_cell(row["rank"]), name_cell(name, infos[name], noisy=pd.notna(row["budget_needed"]))]
        if has_needs:
            cells.append(Cell(row["needs"], quiet=True))
        reason = f"scored on {row['coverage']} of these {len(zoos)} zoos"
        mean = score_cell(score, row["mean"], direction, digits=2, best=best["mean"][name], reason=reason)
        if row["like_leader"] and not mean.best and pd.notna(row["mean_low"]):
            mean = mean._replace(text=f"{LIKE_LEADER}{mean.text}")
        ends = (declared.turned(row[end], direction) for end in ("mean_low", "mean_high"))
        worst = score_cell(score, row["worst"], direction, digits=2, best=best["worst"][name], reason=reason)
        cells += [mean, Cell(interval_text(*ends), quiet=True), worst] if has_verdicts(cards) else [mean, worst]
        if has_worth:
            cells.append(Cell(labels_text(row["worth_in_labels"], cards)))
        cells += [
            _zoo_cell(card, name, infos[name], score, row[column], best=best[column][name])
            for column, card in zoos.items()
        ]
        rows.append(cells)
    names = ["#", "measure", "needs"] if has_needs else ["#", "measure"]
    header, worth = [*names, "mean", *(["95% interval"] if has_verdicts(cards) else []), "worst"], []
    if has_worth:
        header.append("labels")
        worth.append("Under labels is the number of labelled validation rows that would rank the models as well.")
    header += [card.name for card in zoos.values()]
    certainty = [about_intervals(cards)]
    if has_verdicts(cards):
        certainty.append(f"{LIKE_LEADER} marks a mean that a paired test cannot tell apart from the best.")
    below = noise_note(shown["budget_needed"]) + worth + certainty
    if unscored := [card.name for card in cards if f"zoo.{card.name}" not in zoos]:
        below.append(f"Left out, since no measure has this score there: {', '.join(unscored)}.")
    if hidden := int((listed["like_leader"] & ~listed.index.isin(shown.index)).sum()):
        below.append(f"Not shown: {counted(hidden, 'more measure')} that cannot be told apart from the leader.")
    name, target = _board_name(title, cards), target_name(cards[0].target.name)
    caption = [
        f"{declared.heading} between each measure and {target}, on {counted(len(zoos), 'zoo')}"
        f"{'' if title == ALL_ZOOS else f' of {name}'}, with its mean and its worst value.",
        "Scores are signed by each measure's declared direction, so that higher is better."
        if declared.signed
        else declared.meaning,
        "The best of each column is in bold.",
        *worth,
        *certainty,
    ]
    against = "" if cards[0].target.name == "gap" else f" with {target}"
    return Table(
        f"Leaderboard, {name}: {declared.heading}{against}",
        header,
        rows,
        board.reset_index().assign(board=title),
        above=protocol_facts(cards[0]),
        below=below,
        text_columns=tuple(range(1, len(names))),
        caption=caption + protocol_facts(cards[0]) + noise_caption(shown["budget_needed"]),
        key=f"leaderboard {name} {subject}".strip(),
        styles=[row_style(infos[name]) for name in shown.index],
        heat=tuple(i for i in range(len(names), len(header)) if header[i] not in ("95% interval", "labels"))
        if declared.signed
        else (),
    )


def _zoo_cell(card: Scorecard, name: str, info: MeasureInfo, score: str, value: float, *, best: bool) -> Cell:
    if pd.notna(value):
        return score_cell(score, value, info.direction, digits=2, best=best)
    if name in card.constant and np.isfinite(chance := SCORES[score].if_constant):
        return Cell(number(chance, 2), quiet=True, merit=float(SCORES[score].merit(chance, 1)), reason="constant")
    return score_cell(score, value, info.direction, digits=2, reason=why_no_score(card, name, score))


def versus_tables(cards: list[Scorecard], measure: str, score: str, *, per_zoo: bool, across_zoos: bool) -> list[Table]:
    measure, tables = named(measure, measures_of(cards), "measure"), []
    having = [card for card in cards if measure in card.values and card.values[measure].nunique() > 1]
    complete = [card for card in cards if measure in card.values and np.isfinite(card.values[measure]).all()]
    boards = board_members(complete) if across_zoos else {}
    tested = {title: members for title, members in boards.items() if has_verdicts(members)}
    if per_zoo or not boards or len(tested) < len(boards):
        for card in having or cards:
            table = card.versus(measure, score)
            tables.append(_versus_table(card.name, measure, score, table, with_zoo(table, card), above=preamble(card)))
    for title, members in tested.items():
        table = versus_across_zoos(members, measure, score)
        above = [f"Mean over {listing([card.name for card in members], 20)}. {about_intervals(members)}"]
        data = table.reset_index().assign(board=title)
        tables.append(_versus_table(_board_name(title, members), measure, score, table, data, above=above))
    return tables


def _versus_table(
    where: str, measure: str, score: str, table: pd.DataFrame, data: pd.DataFrame, above: list[str]
) -> Table:
    rows = []
    for name, row in table.iterrows():
        verdict = f"{row['verdict']}, but {row['warning']}" if row["warning"] else row["verdict"]
        rows.append([Cell(str(name)), *(Cell(number(row[c])) for c in ("lead", "stderr", "p_holm")), Cell(verdict)])
    header = ["against", f"lead in {SCORES[score].heading}", "s.e.", "p (Holm)", "verdict"]
    test = "t test over data sets" if "board" in data else "bootstrap over configurations"
    below = [f"The test is a paired {test}. The chance that any verdict here is wrong is 5%."]
    if table["p"].isna().any():
        below.append(f"A comparison needs {FEWEST_CONFIGURATIONS} configurations.")
    title = f"{where}: is {measure} better?"
    return Table(title, header, rows, data, above, below, text_columns=(0, 4), caption=[title, *above, *below])
