"""Run measures on one model's view, and turn whatever they do into a result."""

import copy
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from ..zoo.data.rows import Sample
from ..zoo.support.allocator import keep_freed_memory
from ..zoo.support.errors import InputError, describe
from ..zoo.support.reasons import Cause
from .guard import Seals, isolated, spoils_process
from .registry import Measure
from .result import NotApplicable, Result, Undefined
from .views.classifier import Classifier
from .views.given_inputs import GivenInputs
from .views.memo import Work
from .views.model import Context, Model
from .views.network import Network
from .views.tree_models import Boosting, Trees


def view_of(model: Any, sample: Sample, context: Context, given: GivenInputs | None = None) -> Model:
    if isinstance(model, nn.Module):
        keep_freed_memory()
        return Network(model, sample, context)
    view = next((view for view in (Trees, Boosting) if view.fits(model)), Classifier)
    return view(model, sample, context, given)


class Evaluator:
    """Runs measures on one model, so that whatever one does, the others are unaffected.

    Checking that a measure changed nothing takes time, so it is done only for those that are `distrusted`.
    """

    def __init__(
        self,
        model: Any,
        sample: Sample,
        context: Context,
        given: GivenInputs | None = None,
        *,
        distrusted: Iterable[Measure] = (),
    ) -> None:
        self._model, self._sample, self._context, self._given = model, sample, context, given
        self._distrusted = {found.name for found in distrusted}
        self.view, self._seals = self._open_view()

    def _open_view(self) -> tuple[Model, Seals | None]:
        if not self._distrusted:
            return view_of(self._model, self._sample, self._context, self._given), None
        with isolated(self._context.seed, "view"):
            private = self._model if isinstance(self._model, nn.Module) else copy.deepcopy(self._model)
            view = view_of(private, replace(self._sample, x=self._sample.x.clone()), self._context, self._given)
        return view, Seals(view)

    def run(self, found: Measure, options: dict[str, Any]) -> Result:
        if not isinstance(self.view, found.view):
            return Result.without_value(Cause.NOT_APPLICABLE, f"applies to {found.applies_to} only")
        with isolated(self._context.seed, found.name):
            work = self.view.memo.run(found.name, partial(found.function, self.view, **options))
            result = _result_of(work)
        if self._seals and found.name in self._distrusted and (changed := self._seals.broken()):
            self.view, self._seals = self._open_view()
            reason = f"it changed the shared '{changed}'; work on a copy"
            return Result.without_value(Cause.ERROR, reason, result.seconds)
        # The store could not tell when such a value is out of date.
        if undeclared := sorted(work.needs.difference(found.needs)):
            reason = f"it reads '{undeclared[0]}' without saying so: write @measure(needs={sorted(work.needs)})"
            return Result.without_value(Cause.ERROR, reason, result.seconds)
        return result


def _result_of(work: Work) -> Result:
    if isinstance(work.error, InputError):
        raise work.error
    if isinstance(work.error, NotApplicable):
        return Result.without_value(Cause.NOT_APPLICABLE, str(work.error), work.seconds)
    if isinstance(work.error, Undefined):
        return Result.without_value(Cause.UNDEFINED, str(work.error), work.seconds)
    if work.error:
        cause = Cause.SPOILED_PROCESS if spoils_process(work.error) else Cause.ERROR
        return Result.without_value(cause, describe(work.error), work.seconds)
    # A bare number that came from random draws has an error, but an unknown one.
    parts: Any = work.value if isinstance(work.value, tuple) else (work.value, math.nan if work.drew else 0.0)
    try:
        value, stderr = (float(part.item() if hasattr(part, "item") else part + 0) for part in parts)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        reason = f"it returned {type(work.value).__name__}, not a number or (value, stderr)"
        return Result.without_value(Cause.ERROR, reason, work.seconds)
    if not math.isfinite(value):
        return Result.without_value(Cause.NOT_FINITE, f"the value is {value}", work.seconds)
    return Result(value, stderr, seconds=work.seconds)
