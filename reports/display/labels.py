"""How numbers, measures and kinds of model are written for people."""

import math
import unicodedata

import pandas as pd

from ..scores.measure_info import MeasureInfo
from ..scores.scorecard import Scorecard

DASH = "–"
TURNED = "Higher is better: each score is turned by its arrow (↑ claims a larger gap, ↓ a smaller one)."
FAMILY_TITLES = {
    "baselines": "Baselines",
    "collapse": "Neural collapse",
    "geometry": "Geometric complexity",
    "influence": "Influence of examples",
    "pacbayes": "PAC-Bayes",
    "plugins": "Ours",
    "regions": "Region count",
    "spectral": "Spectral norm",
    "unlabelled": "With unlabelled inputs",
}
NO_CREDIT = "R² counts as 0 where r has the wrong sign."


def printable(text: str) -> str:
    """Control characters could start a new row, or drive the terminal."""
    return "".join(" " if unicodedata.category(character) == "Cc" else character for character in text)


def number(value: float, digits: int = 3) -> str:
    if pd.isna(value):
        return DASH
    text = f"{value:z.{digits}f}" if abs(value) < 1000 else f"{value:.2g}"
    return text.replace("-", "−")


def significant(value: float) -> str:
    return DASH if pd.isna(value) else f"{value:.4g}".replace("-", "−")


def interval_text(first: float, second: float) -> str:
    """The ends may come in either order, since turning a score swaps them."""
    low, high = sorted((first, second))
    return "" if pd.isna(low) else f"[{number(low, 2)}, {number(high, 2)}]"


def label(name: object, direction: int) -> str:
    return f"{name} {'↑' if direction > 0 else '↓'}"


def _settings_of(name: str, info: MeasureInfo) -> str:
    """Those that are not at their defaults, which the name of the latest run leaves out."""
    in_name = name.removesuffix("/m").partition("[")[2].removesuffix("]")
    return in_name if "code=" in in_name else info.settings or in_name


def full_name(name: str, info: MeasureInfo) -> str:
    settings = _settings_of(name, info)
    if not settings or f"[{settings}]" in name or not info.measure:
        return name
    return f"{info.measure}/m [{settings}]" if info.derived else f"{info.measure} [{settings}]"


def paper_name(name: str, info: MeasureInfo) -> str:
    if not info.title:
        return name
    title = f"{info.title} / m" if info.derived else info.title
    settings = _settings_of(name, info).replace("=", " = ").replace(",", ", ").replace("_", " ")
    return f"{title} ({settings})" if settings else title


def family_title(family: str) -> str:
    return FAMILY_TITLES.get(family, family.replace("_", " ").capitalize())


def kind_name(kind: str, cards: list[Scorecard]) -> str:
    """`sklearn` zoos are called trees if the tree measures apply to them."""
    if kind != "sklearn":
        return kind or "these models"
    are_trees = all("leaf_count" not in card.values or card.values["leaf_count"].notna().any() for card in cards)
    return "trees" if are_trees else "other models"


def labels_text(worth: float, cards: list[Scorecard]) -> str:
    """A measure's worth in labels, which cannot be known beyond the number of validation rows."""
    if math.isinf(worth):
        return f">{min(card.tau_by_labels.index[-1] for card in cards if len(card.tau_by_labels)):,}"
    return DASH if math.isnan(worth) else f"{worth:,.0f}"


def needs_in_words(info: MeasureInfo) -> str:
    words = {
        "unlabelled": "unlabelled inputs",
        "siblings": "other seeds",
        "peers": "the other models",
        "losses": "the loss curve",
    }
    return " and ".join(words.get(need, need) for need in info.needs)


def target_name(target: object) -> str:
    quantity, _, test_set = str(target).partition(".")
    words = {"gap": "the generalization gap", "test_error": "test error", "loss_gap": "the gap in loss"}
    if quantity not in words:
        return str(target)
    return f"{words[quantity]} on the test set '{test_set}'" if test_set else words[quantity]
