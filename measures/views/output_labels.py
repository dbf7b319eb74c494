"""Which label each output of a network stands for."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from ...zoo.data.checks import matched_labels
from ...zoo.networks.hugging_face import output_names_of
from ..result import Undefined


def output_labels(module: nn.Module, outputs: int, labels: np.ndarray, class_names: Sequence[str] | None) -> np.ndarray:
    """By name, if the module names its outputs. Or else labels 0…k−1 are outputs, and others go in sorted order.

    Args:
        labels: the distinct ones of the training rows, sorted.
        class_names: what the labels 0, 1, … stand for, if that is known.
    """
    names, are_numbers = output_names_of(module) or [], labels.dtype.kind == "i"
    if len(names) == outputs:
        if are_numbers and class_names and sorted(class_names) == sorted(names):
            return np.array([list(class_names).index(name) for name in names])
        if not are_numbers and {name.casefold() for name in names} & {str(label).casefold() for label in labels}:
            named = matched_labels(labels.astype(str), np.array(names), "training", "the model")
            label_of = dict(zip(named.tolist(), labels.tolist(), strict=True))
            return np.array([label_of.get(name, name) for name in names])
    if are_numbers and labels[0] >= 0 and labels[-1] < outputs:
        return np.arange(outputs)
    if len(labels) != outputs:
        raise Undefined(f"{len(labels)} labels, {labels[0]} to {labels[-1]}, do not match {outputs} outputs")
    return labels
