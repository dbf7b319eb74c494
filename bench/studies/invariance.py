"""Li et al. 2025: a measure of the function should not move when only the weights do."""

import copy
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pandas as pd
import torch

from ...measures import evaluate, registered
from ...reports.display.plotting import BLUE, GREY, ORANGE
from ...zoo.blueprint import State
from .evidence import Finding
from .study_context import StudyContext, Subject

_FACTOR, _NOTICEABLE = 8.0, 0.01
_LAYERS = ("1", "3", "5")  # the linear layers of `mlp` at depth 2


def _rescaled(state: State) -> State:
    """The first hidden layer's outputs times the factor, and the second's over it."""
    factors = {
        "1.weight": _FACTOR,
        "1.bias": _FACTOR,
        "3.weight": _FACTOR**-2,
        "3.bias": 1 / _FACTOR,
        "5.weight": _FACTOR,
    }
    return {name: tensor * factors.get(name, 1) for name, tensor in state.items()}


def _permuted(state: State) -> State:
    state = dict(state)
    for layer, following in pairwise(_LAYERS):
        order = torch.randperm(len(state[f"{layer}.bias"]), generator=torch.Generator().manual_seed(int(layer)))
        state |= {f"{layer}.{part}": state[f"{layer}.{part}"][order] for part in ("weight", "bias")}
        state[f"{following}.weight"] = state[f"{following}.weight"][:, order]
    return state


_CHANGES: dict[str, Callable[[State], State]] = {"original": dict, "rescaled": _rescaled, "permuted": _permuted}


def _values_after_changes(subject: Subject, names: list[str], budget: float) -> dict[str, dict[str, list[float]]]:
    values, context = {}, subject.context
    for change, apply in _CHANGES.items():
        module = copy.deepcopy(subject.trained.model)
        module.load_state_dict(apply(module.state_dict()))
        init = apply(subject.trained.init or {})
        table = evaluate(module, subject.train, None, names, init, context.seed, budget=budget, device=context.device)
        values[change] = table[["value", "stderr"]].to_dict("list")
    return values


def study(context: StudyContext) -> list[Finding]:
    zoo = context.run(
        "networks",
        ["train_error"],
        [{"model": "mlp", "width": 64, "train_size": 512, "epochs": 150, "lr": 0.05, "seeds": 2}],
    )
    names = [name for name, found in registered().items() if found.built_in and found.family != "baselines"]
    parts = []
    for row, answer in context.probe(zoo, _values_after_changes, names=names, budget=context.settings.budget).items():
        values = {change: pd.DataFrame(columns, pd.Index(names, name="measure")) for change, columns in answer.items()}
        for change in ("rescaled", "permuted"):
            parts.append(
                _movement(values["original"], values[change]).assign(change=change, seed=zoo.table["seed"][row])
            )
    table = pd.concat(parts).dropna(subset="before").reset_index()
    context.save("invariance", table)
    worst = table.groupby(["change", "measure"]).agg(relative=("relative", "mean"), moved=("moved", "all"))
    _draw_movements(context, worst)

    def finding(claim: str, change: str, measures: list[str], should_move: bool) -> Finding:
        part = worst.loc[change].loc[measures]
        moved = part.index[part["moved"]].tolist()
        result = f"{len(moved)} of {len(part)} moved by over 1% and three standard errors"
        if 0 < len(moved) <= 5:
            result += f" ({', '.join(moved)})"
        result += f"; the largest change is {part['relative'].max():.2g} of the value"
        expected = len(part) if should_move else 0
        return Finding(claim, result, "agrees" if len(moved) == expected else "disagrees")

    counts = [name for name in worst.loc["rescaled"].index if name.startswith("region_count")]
    return [
        finding("Region counts do not move when layers are rescaled.", "rescaled", counts, False),
        finding(
            "Norms and sharpness do.",
            "rescaled",
            ["frobenius_norm", "normalized_margin", "hessian_top_eigenvalue", "pacbayes_flatness"],
            True,
        ),
        finding("No measure moves when units are permuted.", "permuted", worst.loc["permuted"].index.tolist(), False),
    ]


def _movement(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """A logarithm's change is that of the quantity behind it. Losing a value counts as moving."""
    difference = (after["value"] - before["value"]).abs()
    relative = (
        (difference / before["value"].abs())
        .mask(difference == 0, 0)
        .mask(before.index.str.startswith("log_"), np.expm1(difference.clip(upper=100)))
    )
    still = (relative <= _NOTICEABLE) | (difference <= 3 * np.hypot(before["stderr"], after["stderr"]))
    return pd.DataFrame({"before": before["value"], "after": after["value"], "relative": relative, "moved": ~still})


def _draw_movements(context: StudyContext, worst: pd.DataFrame) -> None:
    order = worst.loc["rescaled"].sort_values("relative", ascending=False).index
    with context.figure("invariance", 2, size=(4.8, 5.4)) as grid:
        for axes, names in zip(grid, np.array_split(order.to_numpy(), 2), strict=True):
            for change, colour, marker in (("rescaled", ORANGE, "o"), ("permuted", BLUE, "x")):
                axes.plot(
                    worst.loc[change].loc[names, "relative"].clip(1e-6, 1e4), names, marker, color=colour, label=change
                )
            axes.axvline(_NOTICEABLE, color=GREY, linestyle="--")
            axes.set(
                xscale="log",
                xlim=(4e-7, 3e4),
                ylim=(len(names), -1),
                xticks=[1e-6, 1e-2, 1, 1e4],
                xlabel="relative change (leftmost: none)",
            )
        grid[1].legend(loc="lower right")
