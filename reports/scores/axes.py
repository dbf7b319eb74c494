"""How each measure follows each hyperparameter, over many zoos."""

import pandas as pd

from .leaderboard import data_sets_of, measures_of
from .means import zoo_weights
from .scorecard import Scorecard
from .versions import aligned


def zoos_by_axis(cards: list[Scorecard]) -> dict[str, list[Scorecard]]:
    """The zoos that move each axis alone. The axes that most zoos have come first."""
    zoos: dict[str, list[Scorecard]] = {}
    for card in cards:
        for axis in card.by_axis:
            zoos.setdefault(str(axis), []).append(card)
    return dict(sorted(zoos.items(), key=lambda item: -len(item[1])))


def by_axis(cards: list[Scorecard]) -> pd.DataFrame:
    """A row a measure, best first: its τ along each axis as `axis.NAME`, their `mean`, and its `worst_axis`.

    Along an axis, the other hyperparameters stay fixed and the seeds are averaged. A cell is the mean over the zoos
    that have the axis, in which every data set counts once. It needs a value on all their models. The `mean` weighs the
    axes equally, and needs them all. Like `worst`, which is the τ of the worst axis, it has its sign as computed.
    """
    cards = aligned(cards)
    directions = pd.Series({name: info.direction for name, info in measures_of(cards).items()}, dtype=int)
    cells = pd.DataFrame(index=directions.index.rename("measure"))
    for axis, zoos in zoos_by_axis(cards).items():
        taus = pd.concat([card.by_axis[axis] for card in zoos], axis=1).reindex(cells.index)
        cells[axis] = taus.to_numpy() @ zoo_weights(data_sets_of(zoos))
    cells = cells.dropna(how="all")
    directions = directions[cells.index]
    turned = cells.mul(directions, axis=0).dropna()
    table = cells.add_prefix("axis.").assign(
        mean=turned.mean(axis=1) * directions + 0.0,
        worst=turned.min(axis=1) * directions + 0.0,
        worst_axis=turned.idxmin(axis=1) if len(turned) else None,
        direction=directions,
    )
    merit = (table["mean"] * table["direction"]).round(12)
    return table.loc[merit.sort_values(ascending=False, kind="stable").index]
