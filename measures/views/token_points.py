"""The points of a network that reads tokens."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from ...zoo.networks.packing import Field, Packing
from ..graph.embedded import EmbeddedRows, EmbeddedSequences
from ..graph.folded import Folded, Stop
from ..graph.structure import Step
from ..result import NotApplicable

_MOST_VALUES_HELD = 2**25
_ROWS_CHECKED = 16


def padding_of(module: nn.Module) -> int | None:
    """The id that the module takes for no token, if it names one."""
    configs: list[Any] = [getattr(child, "config", None) for child in module.modules()]
    ids = [getattr(config, "pad_token_id", None) for config in configs]
    ids += [child.padding_idx for child in module.modules() if isinstance(child, nn.Embedding)]
    return next((one for one in ids if isinstance(one, int)), None)


def attention_mask_of(x: Tensor, packing: Packing | None, sequences: EmbeddedSequences | None) -> Tensor | None:
    """Of packed inputs or of points, if they have one."""
    if packing is None or "attention_mask" not in (field.name for field in packing.fields):
        return None
    packed = sequences.split(x)[0] if sequences and sequences.is_point(x) else x
    return packing.unpack(packed)["attention_mask"]


def embedded_points(folded: Folded, x: Tensor, packing: Packing | None, padding: int | None) -> Tensor:
    """Teach `folded` to take embedded sequences, and check that they give the logits that their tokens do."""
    layer = next(layer for layer in folded.structure.layers if layer.is_embedding)
    packing = packing or Packing((Field("tokens", tuple(x.shape[1:]), torch.int64),))
    rows = x[:_ROWS_CHECKED]

    def stop_at_embedding(step: Step, value: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
        if step.layers == (layer,):
            raise Stop(value)
        return run(value)

    with torch.no_grad():
        tokens, inputs = folded(rows, around=stop_at_embedding), packing.unpack(rows.reshape(len(rows), -1))
        ids = next(
            (name for name, field in inputs.items() if field.shape == tokens.shape and (field == tokens).all()), None
        )
        if ids is None or len({field.shape for field in packing.fields}) > 1:
            raise NotApplicable("the inputs are not one sequence of tokens, so there are no points between them")
        # A model that names no padding most often uses 0.
        padding = padding or 0
        filler = next((token for token in tokens.flatten().tolist() if token != padding), padding)
        sequences = folded.sequences = EmbeddedSequences(layer, packing, ids, filler, padding)
        expected = folded(rows)
        if not folded(sequences.embed(rows)).allclose(expected, rtol=0, atol=1e-3 * float(expected.abs().max())):
            raise NotApplicable(
                "the model reads its token ids beyond embedding them, so there are no points between them"
            )
    points = EmbeddedRows(sequences, x)
    return points[:] if torch.Size(points.shape).numel() <= _MOST_VALUES_HELD else cast(Tensor, points)
