"""Inputs that a network would run on without complaint, and give wrong numbers for."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from ...zoo.data.checks import refuse_non_finite
from ...zoo.data.images import has_channels_last
from ...zoo.support.errors import InputError
from ..result import NotApplicable, Undefined
from .network import Network

# Standardised pixels stay far below this, and bytes reach 255.
_LARGEST_SCALED_PIXEL = 16


def check_inputs(network: Network, x: Tensor, *, bytes_are_meant: bool = False) -> None:
    """Refuse the training inputs `x` if they are not in the form that the network was trained on."""
    refuse_non_finite(x, "training")
    _refuse_padding_without_mask(network, x)
    with suppress(NotApplicable, Undefined):  # each measure reports these for itself
        try:
            inputs = network.inputs(x[:64])
        except InputError as error:
            if not has_channels_last(tuple(x.shape[1:])):
                raise
            raise InputError(
                f"{error}. If these are images with their channels last, give `--channels last`; in Python, "
                "pass x.permute(0, 3, 1, 2)"
            ) from error
        are_raw_bytes = x.dtype == torch.uint8 and inputs.is_floating_point() and not bytes_are_meant
        if are_raw_bytes and _largest_first_input(network.module, inputs) > _LARGEST_SCALED_PIXEL:
            raise InputError(
                "the inputs are bytes, which the model does not scale, so it is not clear what it was trained on. Give "
                "`--normalize none` for pixels / 255, `imagenet` for its statistics or `bytes` for 0 to 255; in "
                "Python, pass the inputs as floats"
            )


def _refuse_padding_without_mask(network: Network, x: Tensor) -> None:
    """A model that takes a mask attends to the padding when it is given none."""
    names = {field.name for field in network.packing.fields} if network.packing else set()
    if "attention_mask" in names or not network.takes_a_mask:
        return
    ids = network.packing.unpack(x).get("input_ids") if network.packing else x
    if (
        ids is not None
        and not ids.is_floating_point()
        and (padding := network.padding) is not None
        and (ids == padding).any()
    ):
        raise InputError(
            f"the token ids are padded with {padding}, but there is no attention mask. Pass the tokenizer's whole "
            "output, as in evaluate(model, tokenizer(sentences, padding=True, return_tensors='pt'), y)"
        )


def _largest_first_input(module: nn.Module, x: Tensor) -> float:
    """The largest value that reaches the first submodule with a matrix or kernel of weights."""
    seen: list[Tensor] = []
    layers = [child for child in module.modules() if any(p.ndim > 1 for p in child.parameters(recurse=False))]
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[:1]))
        for layer in layers
        if not any(layer.children())
    ]
    try:
        with torch.no_grad():
            module(x.clone())
    finally:
        for hook in hooks:
            hook.remove()
    return float((seen[0] if seen else x).abs().max())
