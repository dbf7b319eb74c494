"""Measures compared across zoos."""

import numpy as np
import pandas as pd

from ...zoo.support.errors import InputError
from ...zoo.support.names import named
from .correlations import Resampled
from .definitions import SCORES
from .label_worth import worth_in_labels
from .means import FEWEST_DATA_SETS, LEVEL, Mean, tau_by_chance
from .measure_info import MeasureInfo
from .sampling_noise import budget_needed
from .scorecard import Scorecard, data_sets_of, ranks_of
from .verdicts import compared_by, verdicts
from .versions import aligned

ALL_ZOOS = "all zoos"


def measures_of(cards: list[Scorecard]) -> dict[str, MeasureInfo]:
    return {name: info for card in cards for name, info in card.measures.items()}


def has_verdicts(cards: list[Scorecard]) -> bool:
    """Whether means over these zoos get intervals and tests: as one zoo, or as a sample of data sets."""
    return len(cards) == 1 or len(set(data_sets_of(cards))) >= FEWEST_DATA_SETS


def beats_chance(cards: list[Scorecard], taus: pd.Series) -> pd.Series:
    """For the mean τ of each of some measures, turned: whether luck among so many cannot explain it on these zoos."""
    return taus > tau_by_chance([card.configurations for card in cards], data_sets_of(cards), int(taus.count()))


def repeated_on(cards: list[Scorecard]) -> list[str]:
    """The per-example forms that add nothing on any of these zoos."""
    return [name for name in measures_of(cards) if all(name in card.repeats for card in cards if name in card.measures)]


def _scores_by_zoo(cards: list[Scorecard], score: str) -> dict[str, dict[str, Resampled]]:
    """A zoo on which no measure has the score is left out, since it would deny every measure its mean."""
    if len({card.name for card in cards}) < len(cards):
        raise InputError("the scorecards of a leaderboard need different names")
    by_zoo = {card.name: card.on_every_model(score) for card in cards}
    return {zoo: scores for zoo, scores in by_zoo.items() if scores}


def _merits(
    by_zoo: dict[str, dict[str, Resampled]], infos: dict[str, MeasureInfo], score: str
) -> dict[str, list[Resampled]]:
    """For the measures that are scored on every zoo, turned so that larger is better."""
    return {
        name: [scores[name].times(SCORES[score].merit(1, info.direction)) for scores in by_zoo.values()]
        for name, info in infos.items()
        if by_zoo and all(name in scores for scores in by_zoo.values())
    }


def leaderboard(cards: list[Scorecard], score: str = "kendall") -> pd.DataFrame:
    """A row a measure: its score on each zoo, then its `mean` with an interval, `worst`, `coverage` and `rank`.

    Every data set has the same weight in a mean, and the interval is a t interval over data sets. It needs three.
    A zoo counts for a measure only if the measure has a value on all its models. A measure gets a mean and a rank
    only if every zoo counts, so that no two means are over different zoos. `like_leader` marks the measures that a
    paired test cannot tell from the first, and `p` tests the mean against 0. For Kendall's τ, `worth_in_labels`
    is the number of labelled validation rows that would score as well.
    """
    cards = aligned(cards)
    infos, by_zoo = measures_of(cards), _scores_by_zoo(cards, score)
    merits = _merits(by_zoo, infos, score)
    shown = {card.name: card.credited(score).to_dict() for card in cards}
    counted = [card for card in cards if card.name in by_zoo]
    data_sets = data_sets_of(counted)
    noises, rows = {card.name: card.noise.to_dict() for card in cards}, {}
    for name, info in infos.items():
        if scored_on := [card for card in cards if name in by_zoo.get(card.name, ())]:
            row = rows[name] = {f"zoo.{card.name}": shown[card.name][name] for card in scored_on}
            row |= _mean_columns(merits.get(name), data_sets, score, SCORES[score].merit(1, info.direction))
            noise = np.sqrt(np.mean([noises[card.name][name] ** 2 for card in scored_on]))
            row |= {"coverage": len(scored_on), "direction": info.direction, "family": info.family}
            row |= {"needs": info.needs_text, "settings": info.settings, "budget_needed": budget_needed(noise, info)}
    columns = [f"zoo.{zoo}" for zoo in by_zoo] + ["mean", "mean_low", "mean_high", "worst", "coverage"]
    columns += ["rank", "like_leader", "direction", "family", "needs", "settings", "budget_needed", "p"]
    board = pd.DataFrame(list(rows.values()), pd.Index(rows, name="measure"), pd.Index(columns))
    merit = SCORES[score].merit(board["mean"].astype(float), board["direction"].astype(float))
    board["rank"] = ranks_of(merit.round(12), repeated_on(cards))
    if score == "kendall":
        worth = worth_in_labels(counted, merit)
        board["worth_in_labels"] = worth.where(beats_chance(counted, merit)) if counted else worth
    board = board.sort_values(["rank", "coverage"], ascending=[True, False], kind="stable")
    alike = _like_leader(merits, data_sets, board.index[0]) if merits and has_verdicts(counted) else []
    board["like_leader"] = board.index.isin(alike)
    return board


def _mean_columns(merits: list[Resampled] | None, data_sets: list[str], score: str, sign: int) -> dict[str, float]:
    """With the sign that the score has as computed."""
    if merits is None:
        return {}
    mean = Mean.of(merits, data_sets)
    ends = np.array(mean.interval()) * sign
    if len(merits) == 1 or mean.stderr == 0:  # there is no spread between data sets, but each zoo has an error
        lows, highs = np.transpose([one.interval() for one in merits])
        ends = np.array([lows.min(), highs.max()]) * sign
    if SCORES[score].has_interval:
        ends = ends.clip(-1 if SCORES[score].signed else 0, 1)
    low, high = np.sort(ends)
    worst = min(one.value for one in merits)
    return {
        "mean": mean.value * sign + 0.0,
        "mean_low": low,
        "mean_high": high,
        "worst": worst * sign + 0.0,
        "p": mean.p_value(),
    }


def _paired(merits: dict[str, list[Resampled]], data_sets: list[str], measure: str) -> pd.DataFrame:
    others = {name: list(zip(merits[measure], own, strict=True)) for name, own in merits.items() if name != measure}
    return verdicts(others, data_sets)


def _like_leader(merits: dict[str, list[Resampled]], data_sets: list[str], leader: str) -> list[str]:
    """To be clearly the best, the leader must win every test, so their number needs no correction."""
    p_values = _paired(merits, data_sets, leader)["p"]
    return [leader, *p_values.index[~(p_values < LEVEL)]]


def versus_across_zoos(cards: list[Scorecard], measure: str, score: str = "kendall") -> pd.DataFrame:
    """Is the mean score of `measure` better than that of each other measure that is scored on all these zoos?"""
    cards = aligned(cards)
    infos = measures_of(cards)
    measure = named(measure, infos, "measure")
    by_zoo = _scores_by_zoo(cards, compared_by(score))
    merits = _merits(by_zoo, infos, score)
    if measure not in merits:
        raise InputError(f"{measure} has no value for some models of these zoos, so it has no mean")
    return _paired(merits, data_sets_of([card for card in cards if card.name in by_zoo]), measure)


def by_kind(cards: list[Scorecard]) -> dict[str, list[Scorecard]]:
    """The zoos of each kind of model, networks first."""
    cards = [card for card in cards if card.joins_leaderboard] or cards
    kinds = sorted({card.kind for card in cards}, key=lambda kind: (kind != "networks", kind))
    return {kind: [card for card in cards if card.kind == kind] for kind in kinds}


def board_members(cards: list[Scorecard]) -> dict[str, list[Scorecard]]:
    """Most measures suit one kind of model, so each kind has a board, and then there is one of all zoos."""
    kinds = by_kind(cards)
    members = {kind: alike for kind, alike in kinds.items() if len(alike) > 1 and len(kinds) > 1}
    everything = [card for card in cards if card.joins_leaderboard]
    if len(everything) > 1:
        members[ALL_ZOOS] = everything
    return members


def boards(cards: list[Scorecard], score: str = "kendall") -> dict[str, pd.DataFrame]:
    return {title: leaderboard(members, score) for title, members in board_members(cards).items()}
