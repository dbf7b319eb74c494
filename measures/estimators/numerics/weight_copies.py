"""Run a network under several settings of its weights, side by side in one pass.

On a few dozen rows, a small network's pass is mostly the cost of calling its operations, which the copies then share.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ... import Network, shared
from .rough_passes import halved, roughness

# The weights of a pass should stay in the cache, as its activations do.
_WEIGHT_VALUES = 2**20
# A copy with more activations than this has little to gain, and its patches are slower than a plain convolution.
_VALUES_OF_A_COPY = 800_000
_TRIAL_ROWS = 3


def as_vector(tensors: Sequence[Tensor]) -> Tensor:
    """Tensors shaped like `model.tensors`. Input channels go last, or every convolution would reorder its kernel."""
    return torch.cat([tensor.movedim(_input_axis(tensor), -1).flatten() for tensor in tensors])


def _as_stacks(model: Network, vectors: Tensor) -> list[Tensor]:
    """From (copies, values), for each of the model's tensors a view as (copies, …)."""
    stacks, tensors = [], model.tensors
    for part, tensor in zip(vectors.split([tensor.numel() for tensor in tensors], 1), tensors, strict=True):
        if tensor.ndim > 2:
            outputs, inputs, *kernel = tensor.shape
            stacks.append(part.view(-1, outputs, *kernel, inputs).movedim(-1, 2))
        else:
            stacks.append(part.view(-1, *tensor.shape))
    return stacks


def _input_axis(tensor: Tensor) -> int:
    """Of a kernel, or a bias's only one."""
    return min(1, tensor.ndim - 1)


def copies_in_a_pass(model: Network, rows: int) -> int:
    """How many copies of the weights to run at once, if each has `rows` rows of its own."""
    if model.is_large or rows * model.folded.total_values > _VALUES_OF_A_COPY:
        return 1
    room = min(model.gradient_batch_size // rows, _WEIGHT_VALUES // sum(map(Tensor.numel, model.tensors)))
    return room if room > 1 and _keeps_copies_apart(model) else 1


def logits_of_copies(model: Network, vectors: Tensor, x: Tensor, *, may_be_rough: bool = False) -> Tensor:
    """As (copies, rows, classes), for weights `as_vector` (copies, values) and inputs (copies, rows, …)."""
    tensors = _as_stacks(model, vectors)
    if len(vectors) > 1:
        return model.folded.side_by_side(x, tensors)
    tensors = [stack.squeeze(0) for stack in tensors]
    return model.folded(x[0], halved(model.folded, tensors) if may_be_rough and roughness(model) else tensors)[None]


@shared
@torch.no_grad()
def _keeps_copies_apart(model: Network) -> bool:
    """A model that reorders or routes its rows would hand some of them to another copy's weights."""
    if any(step.layers and step.example_axis is None for step in model.structure.steps.values()):
        return False
    own, rows = as_vector(model.tensors), torch.arange(2 * _TRIAL_ROWS, device=model.device) % len(model.x)
    vectors, x = torch.stack([own, own / 2]), model.x[rows.view(2, -1)]
    expected = torch.cat([logits_of_copies(model, *pair) for pair in zip(vectors[:, None], x[:, None], strict=True)])
    try:
        found = logits_of_copies(model, vectors, x)
    except RuntimeError:
        return False
    return bool((found - expected).norm() <= 1e-4 * expected.norm())
