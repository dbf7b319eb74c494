"""What a caller of `evaluate` hands over, turned into what a view takes."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from ..zoo.data.checks import refuse_augmentation, refuse_non_finite
from ..zoo.data.overlap import refuse_training_rows, row_hashes
from ..zoo.data.rows import Rows, Sample, as_tensor, sample_of
from ..zoo.networks.packing import Packing
from ..zoo.support.errors import InputError
from .examiner import view_of
from .outputs_on_rows import outputs_on
from .result import NotApplicable, NotFinite
from .views.extras import Extras, Outputs
from .views.given_inputs import GivenInputs
from .views.model import Context


class UserInputs(NamedTuple):
    """A user's inputs as numbers, with what it takes to hand them to the model in the form that they came in."""

    x: Any
    given: GivenInputs | None = None
    packing: Packing | None = None

    @classmethod
    def for_model(cls, model: Any, x: Any) -> "UserInputs":
        if isinstance(x, Mapping):
            # A Hugging Face batch holds the labels too, which the model must not get.
            fields = {name: values for name, values in x.items() if name not in ("label", "labels")}
            try:
                tensors = {name: as_tensor(values) for name, values in fields.items()}
            except ValueError as error:
                raise InputError(
                    f"the inputs must be tensors with a row for each example; pad them. {error}"
                ) from error
            packing = Packing.of(tensors)
            return cls(packing.pack(tensors), packing=packing)
        if isinstance(model, nn.Module):
            return cls(x)
        given = GivenInputs(x.cpu().numpy() if isinstance(x, Tensor) else x, getattr(model, "feature_names_in_", ()))
        return cls(given.numbers, given)


def unlabelled_like(unlabelled: Any, x: Any) -> Any:
    """Without any labels, and with its columns in the order of the training inputs `x`."""
    if isinstance(unlabelled, tuple):
        raise InputError("`unlabelled` takes the inputs alone, not a tuple")
    if isinstance(unlabelled, Dataset | DataLoader):
        refuse_augmentation(unlabelled)
        return sample_of(unlabelled).x
    if not (hasattr(unlabelled, "columns") and hasattr(x, "columns")):
        return unlabelled
    if lacking := [name for name in x.columns if name not in unlabelled.columns]:
        raise InputError(f"`unlabelled` lacks the column '{lacking[0]}'")
    return unlabelled[list(x.columns)]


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
    training: Sample,
    known: Rows,
    context: Context,
) -> Extras:
    """`known` holds all the training rows that are in memory."""
    own = UserInputs.for_model(model, unlabelled)
    if len(x := as_tensor(own.x)) < 2:
        raise InputError("`unlabelled` needs at least 2 rows")
    if isinstance(model, nn.Module):
        refuse_non_finite(x, "unlabelled")
    are_like_training = (not own.given or own.given.are_points) and own.packing == context.packing
    if are_like_training:
        refuse_training_rows(*row_hashes(known, Rows(x, np.zeros(len(x)))), size=training.size)
    models = {id(one): one for one in (model, *siblings, *peers)}

    @cache
    def outputs_of(identity: int) -> Outputs:
        inputs = UserInputs.for_model(models[identity], unlabelled)
        rows = Sample(as_tensor(inputs.x), np.zeros(len(x), int), len(x), training.names)
        view = view_of(models[identity], rows, Context(device=context.device, packing=inputs.packing), inputs.given)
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
        if not found:
            raise NotApplicable("all the other models diverged")
        return found

    def reader(others: list[Any]) -> Callable[[], list[Outputs]] | None:
        distinct = [identity for identity in dict.fromkeys(map(id, others)) if identity != id(model)]
        return partial(finite_outputs, distinct) if distinct else None

    return Extras(own_inputs, partial(outputs_of, id(model)), reader(siblings), reader([*siblings, *peers]))
