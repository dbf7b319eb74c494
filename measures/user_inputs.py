"""What a caller of `evaluate` hands over, turned into what a view takes."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset

from ..zoo.data.checks import refuse_augmentation
from ..zoo.data.rows import SAMPLE_BYTES, DatasetRows, as_tensor, sample_of
from ..zoo.networks.packing import Packing
from ..zoo.seeding import seeded_globals
from ..zoo.support.errors import InputError, describe
from .views.given_inputs import GivenInputs
from .views.token_points import padding_of
from .views.tree_models import unwrapped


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
        given = _given(model, x)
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


def joined_batches(data: Any, model: Any) -> Any:
    """A loader that yields mappings, as Hugging Face's Trainer does, as one mapping. Any other data as it is."""
    if not isinstance(data, DataLoader) or isinstance(data.dataset, IterableDataset):
        return data
    example = DatasetRows(data.dataset).item(0)
    if not isinstance(example, Mapping) or not isinstance(data.collate_fn([example]), Mapping):
        return data
    refuse_augmentation(data)
    batches, size = [], 0
    with seeded_globals("split"):
        for batch in data:
            batches.append({name: as_tensor(values).cpu() for name, values in batch.items()})
            if (size := size + sum(values.nbytes for values in batches[-1].values())) > SAMPLE_BYTES:
                raise InputError("a loader of mappings may hold 1 GiB at most: pass one over a subset of the rows")
    pads_on_the_left = any(not batch["attention_mask"][:, 0].all() for batch in batches if "attention_mask" in batch)

    def joined(name: str) -> Tensor:
        """Each batch is padded only to its own longest sentence."""
        parts = [batch[name] for batch in batches]
        if parts[0].ndim != 2:
            return torch.cat(parts)
        token = (padding_of(model) or 0) if name == "input_ids" else 0
        rows = [row for part in parts for row in part]
        return pad_sequence(rows, True, token, "left" if pads_on_the_left else "right")

    return {name: joined(name) for name in batches[0]}


def past_the_encoding(model: Any, x: Any, unlabelled: Any) -> tuple[Any, Any, Any]:
    """There are no points between words or empty cells, so a pipeline on those gives way to its last step.

    Returns that step with the rows that it sees, or else the three as they are.
    """
    last, steps = unwrapped(model)
    if not steps or len(getattr(x, "shape", ())) != 2 or hasattr(x, "tocsr") or _are_complete_points(model, x):
        return model, x, unlabelled

    def encoded(rows: Any) -> Any:
        try:
            return reduce(lambda rows, step: step.transform(rows), steps, _given(model, rows).rows(slice(None)))
        except (ValueError, KeyError, IndexError) as error:
            raise InputError(f"the pipeline cannot take these inputs: {describe(error)}") from error

    if not _given(last, rows := encoded(x)).are_points:
        return model, x, unlabelled
    return last, rows, None if unlabelled is None else encoded(unlabelled)


def _given(model: Any, x: Any) -> GivenInputs:
    return GivenInputs(x.cpu().numpy() if isinstance(x, Tensor) else x, getattr(model, "feature_names_in_", ()))


def _are_complete_points(model: Any, x: Any) -> bool:
    given = _given(model, x)
    return given.are_points and not np.isnan(np.asarray(given.numbers, float)).any()
