"""`bench check`: does a measure behave, on a few tiny models?"""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn

from ..zoo.data.rows import Sample, sample_of
from ..zoo.networks import architectures
from ..zoo.support.reasons import Cause
from .evaluator import Evaluator, view_of
from .guard import isolated
from .outputs_on_rows import outputs_on
from .registry import Measure, select
from .result import Result
from .views.extras import Extras
from .views.model import Context

if TYPE_CHECKING:
    import pandas as pd

_BUDGET = 0.02
_NEIGHBOURS = ("train_error", "region_count", "frobenius_norm", "cdnv")


class _Subject(NamedTuple):
    model: Any
    context: Context


def check(measures: Iterable[str | Callable[..., Any]] | None = None) -> "pd.DataFrame":
    """A row a measure, with `passed`, the `faults` found, what it gave a value `on`, and whether it is `invariant`.

    A measure passes if, on two networks, a tree and a forest, it gives a finite value or refuses with a reason;
    gives a value on at least one; repeats itself, alone or after other measures; and changes nothing.
    `invariant` says whether the value survives a rescaling of two layers that keeps the function. Many sound
    measures are not, so that is no fault.
    """
    import pandas as pd

    chosen = select(measures)
    everything = [*select(_NEIGHBOURS), *chosen]
    sample, subjects, rescaled = _subjects()

    def results(subject: _Subject, these: list[Measure]) -> dict[str, Result]:
        evaluator = Evaluator(subject.model, sample, subject.context, distrusted=these)
        return {found.name: evaluator.run(found, found.options({}, _BUDGET)) for found in these}

    together = {name: results(subject, everything) for name, subject in subjects.items()}
    moved = results(rescaled, chosen)
    rows = {}
    for found in chosen:
        first = {name: together[name][found.name] for name in subjects}
        faults = []
        for name, subject in reversed(subjects.items()):
            faults += [
                f"{name}: {fault}" for fault in _faults(first[name], lambda s=subject, f=found: results(s, [f])[f.name])
            ]
        valued = [name for name, result in first.items() if not result.reason]
        if not valued and not faults:
            faults.append("it gave no value on any model")
        before, after = first["mlp"], moved[found.name]
        invariant = None if before.reason or after.reason else _same(before, after, 1e-3)
        rows[found.name] = {
            "passed": not faults,
            "on": ", ".join(valued),
            "invariant": invariant,
            "faults": "; ".join(faults),
        }
    return pd.DataFrame.from_dict(rows, "index").rename_axis("measure")


def _faults(among_others: Result, alone: Callable[[], Result]) -> list[str]:
    reason = among_others.reason
    if reason and (reason.status == "error" or reason.cause is Cause.NOT_FINITE):
        return [reason.text]
    if reason and not reason.text:
        return ["it refused without giving a reason"]
    if among_others.stderr < 0:
        return ["its standard error is negative"]
    if _same(among_others, first := alone()):
        return []
    return ["it differs alone and after other measures" if _same(first, alone()) else "it is not repeatable"]


def _same(a: Result, b: Result, tolerance: float = 1e-6) -> bool:
    if a.reason and b.reason:
        return a.reason.cause is b.reason.cause
    return math.isclose(a.value, b.value, rel_tol=tolerance, abs_tol=1e-12)


def _subjects() -> tuple[Sample, dict[str, _Subject], _Subject]:
    """The data, the models, and the MLP again with its hidden layer 4 times as large and the next a quarter."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.tree import DecisionTreeClassifier

    with isolated(0, "conformance"):
        y = torch.arange(60) % 3
        centres = torch.randn(3, 1, 32)[y]
        x = centres + 2 * torch.randn(60, 1, 32)
        unlabelled = centres + 2 * torch.randn(60, 1, 32, generator=torch.Generator().manual_seed(0))
        subjects = {
            "mlp": _trained(architectures.mlp((1, 32), 3, width=32, depth=1), x, y),
            "resnet": _trained(architectures.resnet((1, 32), 3, width=8, depth=1), x, y),
        }
        for name, classifier in (("tree", DecisionTreeClassifier()), ("forest", RandomForestClassifier(15))):
            subjects[name] = _Subject(
                classifier.set_params(random_state=0).fit(x.flatten(1).numpy(), y.numpy()), Context()
            )
    model, context = copy.deepcopy(subjects["mlp"])
    for state in (model.state_dict(), context.init or {}):
        for name, factor in (("1.weight", 4), ("1.bias", 4), ("3.weight", 1 / 4)):
            state[name].mul_(factor)
    sample = sample_of(x, y)
    with isolated(0, "conformance"):
        outputs = {
            name: outputs_on(view_of(one.model, sample, one.context), unlabelled) for name, one in subjects.items()
        }

    def with_extras(subject: _Subject, name: str) -> _Subject:
        """The other three models stand in for both siblings and peers."""
        others = [answers for other, answers in outputs.items() if other != name]
        extras = Extras(
            unlabelled.clone, lambda: outputs[name], others.copy, others.copy, subject.context.extras.losses
        )
        return _Subject(subject.model, replace(subject.context, extras=extras))

    equipped = {name: with_extras(subject, name) for name, subject in subjects.items()}
    return sample, equipped, with_extras(_Subject(model, context), "mlp")


def _trained(module: nn.Module, x: torch.Tensor, y: torch.Tensor, steps: int = 100) -> _Subject:
    """Plain gradient descent, since importing torch's optimizers takes longer than all of this."""
    init, losses = copy.deepcopy(module.state_dict()), []
    for _ in range(steps):
        loss = nn.functional.cross_entropy(module(x), y)
        losses.append(loss.item())
        gradients = torch.autograd.grad(loss, list(module.parameters()))
        for parameter, gradient in zip(module.parameters(), gradients, strict=True):
            parameter.data -= 0.3 * gradient
    return _Subject(module.eval(), Context(steps=steps, init=init, extras=Extras(losses=losses)))
