"""Normal noise at the cost of a memory read."""

import torch
from torch import Tensor

from ... import Network

_FEWEST_PLACES, _MOST_PLACES = 2**18, 2**22


class NoisePool:
    """Hands out windows on one long draw, each at a random place.

    Drawing a normal number for every weight or unit takes longer than the pass that uses them. Two windows
    share numbers, but never in the same position, so they are uncorrelated.
    """

    def __init__(self, model: Network, longest: int) -> None:
        length = longest + min(max(longest, _FEWEST_PLACES), _MOST_PLACES)
        self._numbers = torch.randn(length, generator=model.device_generator, device=model.device).to(model.dtype)
        self._generator = model.generator

    def window(self, length: int, generator: torch.Generator | None = None) -> Tensor:
        """Independent standard normal numbers, which must not be changed. `generator` picks their place."""
        start = int(torch.randint(len(self._numbers) - length, (), generator=generator or self._generator))
        return self._numbers[start : start + length]
