"""How large a network's passes are: how many rows one takes, and whether they are worth saving."""

import torch

from ..graph.folded import Folded

# The largest activation of a batch, in values: what stays in a CPU's cache, and what any GPU holds easily.
_CPU_BATCH_VALUES = 2**20
_GPU_BYTES_PER_VALUE = 512
_CPU_GRAPH_VALUES = 2**26
# Fused attention takes at most 65,535 rows, and some measures add a row to a batch.
_MOST_GPU_ROWS = 2**15
# Writing an activation and reading it again takes about as long as this many multiplications.
_COST_OF_A_VALUE = 20
_LARGE_COST = 2**23


def rows_in_a_pass(folded: Folded, device: torch.device) -> int:
    peak = folded.peak_values
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        return max(2, min(_MOST_GPU_ROWS, memory // (_GPU_BYTES_PER_VALUE * peak)))
    # Up to 64 rows may overflow the cache, since every batch has to read all the weights.
    return max(2, min(4096, max(_CPU_BATCH_VALUES // peak, min(64, 8 * _CPU_BATCH_VALUES // peak))))


def rows_in_a_backward_pass(folded: Folded, device: torch.device) -> int:
    rows = rows_in_a_pass(folded, device)
    room = _CPU_GRAPH_VALUES if device.type == "cpu" else 8 * rows * folded.peak_values
    return max(2, min(rows, room // folded.total_values))


def is_large(folded: Folded) -> bool:
    return folded.multiplications + _COST_OF_A_VALUE * folded.total_values > _LARGE_COST
