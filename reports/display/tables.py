"""Which tables answer a request."""

from collections.abc import Sequence

from ...zoo.support.errors import InputError
from ..scores.scorecard import Scorecard
from .axis_tables import NO_AXES, axis_tables
from .board_tables import leaderboard_tables, versus_tables
from .labels import TURNED
from .table_parts import Table
from .zoo_tables import DEFAULT_SCORES, DEFAULT_TOP, joint_table, score_table


def comparison(
    cards: list[Scorecard],
    scores: Sequence[str] = DEFAULT_SCORES,
    top: int | None = DEFAULT_TOP,
    *,
    per_zoo: bool = True,
    across_zoos: bool = True,
    versus: str | None = None,
    joint: Sequence[str] | None = None,
    by_axis: bool = False,
) -> list[Table]:
    """The tables that the commands print: scores and leaderboards, or else the one analysis asked for."""
    if bool(versus) + bool(joint) + by_axis > 1:
        raise InputError("ask for only one of a paired comparison, a joint regression and the scores by axis")
    if by_axis:
        if scores[0] != "kendall":
            raise InputError(f"the scores by axis are Kendall's τ, and not {scores[0]}")
        if not (tables := axis_tables(cards, top)):
            raise InputError(NO_AXES)
        return tables
    if versus:
        return versus_tables(cards, versus, scores[0], per_zoo=per_zoo, across_zoos=across_zoos)
    if joint:
        return [joint_table(card, joint) for card in cards]
    tables = [score_table(card, scores, top) for card in cards] if per_zoo else []
    if across_zoos and (boards := leaderboard_tables(cards, scores[0], top)):
        return tables + boards
    if not tables:
        raise InputError("a leaderboard needs results from two or more zoos")
    tables[-1].below.append(TURNED)
    return tables
