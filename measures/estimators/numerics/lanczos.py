"""The largest eigenvalue of a symmetric operator, from products with it."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import scipy
import torch
from torch import Tensor

from ... import Undefined

# In many dimensions a random start can look like an eigenvector before the largest one has had time to grow.
_LEAST_STEPS = 4


def largest_eigenvalue(
    apply: Callable[[Tensor], Tensor], start: Tensor, tolerance: float, max_steps: int, least_gain: float | None = None
) -> float:
    """The algebraically largest eigenvalue of `apply`, a symmetric map of flat tensors, from below.

    It stops when some eigenvalue is certainly within the relative `tolerance`, or when doubling the steps
    has gained less than `least_gain`, which is by default the same. An isolated eigenvalue is then right to about
    the square of the tolerance.

    >>> round(largest_eigenvalue(lambda v: torch.tensor([-9.0, 1.0, 2.0]) * v, torch.ones(3), 1e-6, 20), 4)
    2.0
    """
    entries: list[Tensor] = []
    recurrence, rounding = _tridiagonal_entries(apply, start), torch.finfo(start.dtype).eps
    while len(entries) < max_steps:
        # Testing waits for the device, so it gets rarer as the steps add up.
        steps = max(_LEAST_STEPS - len(entries), 1 + len(entries) // 12)
        entries += islice(recurrence, min(steps, max_steps - len(entries)))
        diagonal, beside = torch.stack(entries).double().cpu().numpy().T
        if not np.isfinite(floor := rounding * np.abs([diagonal, beside]).max()):
            raise Undefined("the products in the eigenvalue search are not finite")
        if len(exhausted := np.flatnonzero(beside <= floor)):
            return _top_ritz_pair(diagonal, beside, int(exhausted[0]) + 1)[0]
        value, residual = _top_ritz_pair(diagonal, beside, len(entries))
        earlier, _ = _top_ritz_pair(diagonal, beside, len(entries) // 2) if len(entries) > 1 else (-np.inf, 0)
        has_stalled = value - earlier <= max((least_gain or tolerance) * abs(value), floor)
        if has_stalled or residual <= max(tolerance * abs(value), floor):
            return value
    raise Undefined(f"the largest eigenvalue did not converge to {tolerance:g} in {max_steps} steps")


def _tridiagonal_entries(apply: Callable[[Tensor], Tensor], start: Tensor) -> Iterator[Tensor]:
    """Lanczos's (α, β) at each step, holding three vectors.

    Without the earlier vectors orthogonality is lost, but that only repeats eigenvalues already found.
    """
    tiny = torch.finfo(start.dtype).tiny
    vector, previous, beta = start / _length(start), torch.zeros_like(start), start.new_zeros(())
    while True:
        following = previous.mul_(-beta).add_(apply(vector).detach())
        alpha = (following * vector).sum()
        beta = _length(following.addcmul_(vector, -alpha))
        yield torch.stack([alpha, beta])
        vector, previous = following.div_(beta.clamp_min(tiny)), vector


def _length(vector: Tensor) -> Tensor:
    # `sum` adds in a cascade. `norm` and `dot` lose digits on millions of float32 values.
    return vector.square().sum().sqrt()


def _top_ritz_pair(diagonal: np.ndarray, beside: np.ndarray, steps: int) -> tuple[float, float]:
    """The estimate after `steps` steps, and its residual: a bound on the distance to an eigenvalue."""
    values, vectors = scipy.linalg.eigh_tridiagonal(
        diagonal[:steps], beside[: steps - 1], select="i", select_range=(steps - 1, steps - 1)
    )
    return float(values[0]), float(beside[steps - 1] * abs(vectors[-1, 0]))
