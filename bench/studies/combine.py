"""Can a few measures of the training set beat the best single one, on a data set that neither was chosen on?"""

import numpy as np
import pandas as pd

from ...measures import registered
from ...reports.display.plotting import BLUE, GREY
from ...reports.scores.correlations import standardised, tau
from ...reports.scores.zoo_scoring import scorecards
from ...zoo.spec import read_zoo
from ...zoo.support.names import unknown
from ...zoo.support.suites import SUITES
from .evidence import Finding, mean_interval
from .study_context import StudyContext

_SUITES = ("default", "full", "development")
_LEFT_OUT = ("sharpness", "region_count_exact", "unlabelled", "combined", "noise")
_MOST_TERMS = 3
# A smaller lead in τ would not repay computing three measures.
_USEFUL_LEAD = 0.05


def study(context: StudyContext) -> list[Finding]:
    if context.suite not in _SUITES:
        raise unknown("suite", context.suite, _SUITES)
    cheap = [name for name, m in registered().items() if m.built_in and not {name, m.family} & {*_LEFT_OUT}]
    results = [context.run(name, cheap).results for name in SUITES[context.suite]]
    cards = scorecards(results, cheap, with_per_example=True)
    zoos = {card.name: _logarithms(card.values).assign(gap=card.target) for card in cards}
    data_sets = {name: read_zoo(name).data.name for name in zoos}
    # Zoos on one data set are much alike, so they are left out together, unless there is no other data set.
    folds = data_sets if len(set(data_sets.values())) > 1 else {name: name for name in zoos}
    pools = {"all zoos": list(zoos), "network zoos": [card.name for card in cards if card.kind == "networks"]}
    rows = []
    for pool, names in pools.items():
        for fold in dict.fromkeys(folds[name] for name in names) if len(names) > 2 else ():
            held_out = [name for name in names if folds[name] == fold]
            rows.append({"pool": pool, "held_out": fold} | _compared(held_out, {name: zoos[name] for name in names}))
    table = pd.DataFrame(rows)
    context.save("combine", table)

    findings, parts = [], list(table.groupby("pool"))
    with context.figure("combine", len(parts), size=(4.2, 3)) as grid:
        for axes, (pool, part) in zip(grid, parts, strict=True):
            axes.hlines(part["held_out"], part["single_tau"], part["combination_tau"], color=GREY, linewidth=0.8)
            axes.plot(part["single_tau"], part["held_out"], "o", color=GREY, label="best single measure")
            axes.plot(part["combination_tau"], part["held_out"], "D", color=BLUE, label="combination")
            axes.set(xlabel="Kendall τ on what was held out", title=pool, xlim=(-1, 1), xticks=[-1, -0.5, 0, 0.5, 1])
            lead = mean_interval(part["combination_tau"] - part["single_tau"])
            claim = f"Over {pool}, a combination beats the best single measure by over {_USEFUL_LEAD} in held-out τ."
            result = (
                f"mean τ {part['combination_tau'].mean():.3f} against {part['single_tau'].mean():.3f}, a lead of "
                f"{lead} over {len(part)} folds. They share their training zoos, so the interval is rough"
            )
            findings.append(Finding(claim, result, lead.above(_USEFUL_LEAD)))
        grid[0].legend(loc="lower left")
    return findings


def _logarithms(values: pd.DataFrame) -> pd.DataFrame:
    """A weighted sum of logarithms needs no statistics of the zoo, so it could be one model's measure."""
    return values.apply(
        lambda column: column if str(column.name).startswith("log_") else np.log(column.where(column > 0))
    )


def _compared(held_out: list[str], zoos: dict[str, pd.DataFrame]) -> dict[str, object]:
    """Add the measure that most raises the mean τ on the other zoos, a few times. The first is the best single one."""
    candidates = pd.concat(zoos.values()).drop(columns="gap").dropna(axis=1).columns
    others = [zoo for other, zoo in zoos.items() if other not in held_out]
    chosen: list[str] = []
    for _ in range(min(_MOST_TERMS, len(candidates))):
        fits = {one: _fit(others, [*chosen, one]) for one in candidates if one not in chosen}
        chosen.append(max(fits, key=lambda one: np.mean([_tau(zoo, fits[one]) for zoo in others])))
    single, combination = _fit(others, chosen[:1]), _fit(others, chosen)
    return {
        "single": chosen[0],
        "single_tau": np.mean([_tau(zoos[name], single) for name in held_out]),
        "combination": ", ".join(f"{weight:.3g} × {_term(measure)}" for measure, weight in combination.items()),
        "combination_tau": np.mean([_tau(zoos[name], combination) for name in held_out]),
    }


def _term(measure: str) -> str:
    return measure if measure.startswith("log_") else f"log {measure}"


def _fit(zoos: list[pd.DataFrame], measures: list[str]) -> pd.Series:
    """Least squares within zoos: each has its own intercept, and the same weight in the fit."""
    x = [(zoo[measures] - zoo[measures].mean()).to_numpy() / np.sqrt(len(zoo)) for zoo in zoos]
    y = [standardised(zoo["gap"].to_numpy()) / np.sqrt(len(zoo)) for zoo in zoos]
    return pd.Series(np.linalg.lstsq(np.concatenate(x), np.concatenate(y))[0], measures)


def _tau(zoo: pd.DataFrame, weights: pd.Series) -> float:
    """A constant prediction orders nothing, which counts as 0 here."""
    return float(np.nan_to_num(tau((zoo[weights.index] @ weights).to_numpy(), zoo["gap"].to_numpy())))
