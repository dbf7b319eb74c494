"""The unlabelled inputs and the other models that a caller of `evaluate` hands over."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from ..zoo.data.checks import refuse_non_finite
from ..zoo.data.overlap import refuse_seen_rows, row_hashes
from ..zoo.data.rows import Rows, Sample, as_tensor
from ..zoo.networks.hugging_face import output_names_of
from ..zoo.support.errors import InputError
from ..zoo.support.names import listing
from .evaluator import view_of
from .outputs_on_rows import outputs_on
from .result import NotApplicable, NotFinite
from .user_inputs import UserInputs
from .views.extras import Extras, Outputs
from .views.model import Context


def _refuse_other_classes(own: list[Any], theirs: list[Any]) -> None:
    """One model may lack a rare class. But one that was fitted on 0…k−1 in place of the labels means other things."""
    first, second = set(own), set(theirs)
    is_encoded = any(labels == set(range(len(labels))) for labels in (first, second))
    if first - second and second - first and (is_encoded or not first & second):
        own_text, their_text = (listing([repr(label) for label in labels], 6) for labels in (own, theirs))
        raise InputError(
            f"the model's classes are {own_text}, but another model's are {their_text}. Fit all on the same labels"
        )


def model_list(models: Iterable[Any], name: str) -> list[Any]:
    """A forest and a Sequential can be iterated too, but their parts are no models of the task."""
    if hasattr(models, "predict") or (isinstance(models, nn.Module) and not isinstance(models, nn.ModuleList)):
        raise InputError(f"`{name}` takes a list of models")
    return list(models)


def extras_from(
    model: Any,
    unlabelled: Any,
    siblings: list[Any],
    peers: list[Any],
    *,
    measured: Any,
    measured_inputs: Any,
    training: Sample,
    known: Rows,
    context: Context,
) -> Extras:
    """
    Args:
        measured: the model or its last step, which takes the unlabelled inputs as `measured_inputs`.
        known: all the training rows that are in memory.
    """
    own = UserInputs.for_model(measured, measured_inputs)
    if len(x := as_tensor(own.x)) < 2:
        raise InputError("`unlabelled` needs at least 2 rows")
    if isinstance(model, nn.Module):
        refuse_non_finite(x, "unlabelled")
    are_like_training = (not own.given or own.given.are_points) and own.packing == context.packing
    if are_like_training:
        seen, unseen = row_hashes(known, Rows(x, np.zeros(len(x))))
        refuse_seen_rows(seen, unseen, size=training.size)
    models = {id(one): one for one in (model, *siblings, *peers)}

    @cache
    def outputs_of(identity: int) -> Outputs:
        inputs = UserInputs.for_model(models[identity], unlabelled)
        rows = Sample(as_tensor(inputs.x), np.zeros(len(x), int), len(x), training.names)
        its_context = Context(device=context.device, packing=inputs.packing, class_names=output_names_of(model))
        view = view_of(models[identity], rows, its_context, inputs.given)
        return outputs_on(view, view.x)

    def own_inputs() -> Tensor:
        if not are_like_training:
            raise NotApplicable("the unlabelled inputs are not tensors of the training inputs' shape")
        return x.clone()

    def finite_outputs(identities: list[int]) -> list[Outputs]:
        found = []
        for identity in identities:
            with suppress(NotFinite):
                found.append(outputs_of(identity))
                _refuse_other_classes(outputs_of(id(model)).labels, found[-1].labels)
        if not found:
            raise NotApplicable("all the other models diverged")
        return found

    def reader(others: list[Any]) -> Callable[[], list[Outputs]] | None:
        distinct = [identity for identity in dict.fromkeys(map(id, others)) if identity != id(model)]
        return partial(finite_outputs, distinct) if distinct else None

    return Extras(own_inputs, partial(outputs_of, id(model)), reader(siblings), reader([*siblings, *peers]))
