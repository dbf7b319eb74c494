"""The top eigenvector of a symmetric operator, in limited memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from ... import Undefined
from .lanczos import largest_eigenvalue

_MAX_STEPS = 200
# How many bfloat16 values may be held in Lanczos vectors.
_BASIS_VALUES = 2**28
_FEWEST_VECTORS, _MAX_RESTARTS = 8, 20


def top_value(apply: Callable[[Tensor], Tensor], start: Tensor, tolerance: float) -> float:
    """A value that has stalled may still be some way off, so a stall has to be well within the tolerance."""
    return largest_eigenvalue(apply, start, tolerance, _MAX_STEPS, least_gain=tolerance / 3)


def top_pair(apply: Callable[[Tensor], Tensor], start: Tensor, tolerance: float) -> tuple[float, Tensor]:
    """With the unit eigenvector. If the Lanczos vectors did not all fit in memory, it starts again from their best."""
    room = max(_FEWEST_VECTORS, min(_MAX_STEPS, _BASIS_VALUES // len(start)))
    for _ in range(_MAX_RESTARTS):
        span = _RecordedSpan(apply, start, room)
        value = top_value(span, start, tolerance)
        start = span.best_vector()
        if span.steps <= room:
            return value, start
    raise Undefined(f"the top eigenvector did not converge to {tolerance:g} in {_MAX_RESTARTS} starts")


class _RecordedSpan:
    """Applies a map, and keeps the first `room` Lanczos vectors that it is applied to."""

    def __init__(self, apply: Callable[[Tensor], Tensor], start: Tensor, room: int) -> None:
        self._apply, self._start, self.steps = apply, start, 0
        self._basis: list[Tensor] = []
        self._projected = start.new_zeros(room, room)

    def __call__(self, vector: Tensor) -> Tensor:
        image, step = self._apply(vector), self.steps
        if step < len(self._projected):
            self._basis.append(vector.bfloat16())  # an eigenvalue is off by only the square of its vector's rounding
            for near in range(max(0, step - 1), step + 1):
                self._projected[step, near] = (self._basis[near] * image).sum()
        self.steps += 1
        return image

    def best_vector(self) -> Tensor:
        size = len(self._basis)
        mixture = torch.linalg.eigh(self._projected[:size, :size]).eigenvectors[:, -1]
        vector = torch.zeros_like(self._start)
        for share, member in zip(mixture, self._basis, strict=True):
            vector.addcmul_(member, share)
        length = vector.square().sum().sqrt()
        return vector / length if length > 0 else self._start
