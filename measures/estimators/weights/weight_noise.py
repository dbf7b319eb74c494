"""How much Gaussian noise on its weights a network tolerates."""

import math

import numpy as np
import torch
from torch import Tensor

from ... import Estimate, Network, Undefined, shared
from ...views.batching import batch_slices
from ..numerics.noise_pool import NoisePool
from ..numerics.root_finding import find_crossing
from ..numerics.weight_copies import as_vector, copies_in_a_pass, logits_of_copies

ERROR_RISE = 0.1
NOISE_FLOOR = 1e-3
"""ε: the standard deviation that magnitude-aware noise has even on a weight of zero."""

_LEAST_ROWS_A_DRAW = 4


@shared
def tolerated_noise(model: Network, draws: int, rows: int, magnitude_aware: bool = False) -> Estimate:
    """σ, at which noise on the folded weights and biases raises the expected training error by 0.1.

    The noise has standard deviation σ, or √(σ²w² + ε²) if `magnitude_aware`. Draws differ far more than
    examples do, so there are many `draws`, each scored on its own share of `rows` examples.
    """
    noisy = NoisyNetwork(model, max(_LEAST_ROWS_A_DRAW, rows // draws), magnitude_aware)
    error, chance = float(noisy.wrong_before.mean()), 1 - 1 / model.classes
    if error + ERROR_RISE >= chance:
        raise Undefined(f"the training error of {error:.3g} is within {ERROR_RISE} of chance, {chance:.3g}")

    def observe(log_sigmas: np.ndarray) -> np.ndarray:
        return noisy.error_rises(np.exp(log_sigmas).tolist()).cpu().numpy() / ERROR_RISE

    typical_weight = 1.0 if magnitude_aware else float(noisy.clean.abs().mean()) or 1.0
    curve = find_crossing(observe, math.log(typical_weight / 3), (chance - error) / ERROR_RISE, draws, "σ")
    # If the rows at hand are only a sample, allow for the worst: that the same rows fail in every draw.
    row_variance = (1 - ERROR_RISE) / ERROR_RISE * model.unseen(len(model.x)) / len(model.x)
    sigma = math.exp(curve.crossing)
    return Estimate(sigma, sigma * math.hypot(curve.stderr, math.sqrt(row_variance) / curve.slope))


class NoisyNetwork:
    """The folded network under draws of noise on its weights, which fill one buffer in turn."""

    def __init__(self, model: Network, rows: int, magnitude_aware: bool) -> None:
        model.layers  # noqa: B018 - refuses a network that has weights which the noise would miss
        self.model, self.rows, self.magnitude_aware = model, min(rows, len(model.x)), magnitude_aware
        self.wrong_before = (model.predictions != model.y).double()
        self._by_margin = model.margins.argsort(stable=True)
        self._generator = model.spawn_generator()
        self.clean = as_vector(model.tensors)
        self._noise = NoisePool(model, len(self.clean))
        self._buffer = self.clean.new_empty(copies_in_a_pass(model, self.rows), len(self.clean))

    @torch.no_grad()
    def error_rises(self, sigmas: list[float]) -> Tensor:
        """For a draw of the noise at each σ, an unbiased estimate of how much it raises the training error."""
        model, chosen, passes = self.model, self._stratified_rows(len(sigmas)), []
        scales = {sigma: self._deviations(sigma) for sigma in set(sigmas)}
        for first in range(0, len(sigmas), len(self._buffer)):
            rows = chosen[first : first + len(self._buffer)]
            vectors = self._buffer[: len(rows)]
            for vector, sigma in zip(vectors, sigmas[first:], strict=False):
                torch.addcmul(self.clean, self._noise.window(len(self.clean)), scales[sigma], out=vector)
            for batch in batch_slices(self.rows, model.batch_size, balanced=True):
                # Noise that costs a tenth of the accuracy is far larger than any rounding.
                logits = logits_of_copies(model, vectors, model.x[rows[:, batch]], may_be_rough=True)
                passes.append(logits.flatten(0, 1))
        logits, rows = torch.cat(passes), chosen.flatten()
        # Outputs that overflowed predict nothing, whatever their argmax is.
        wrong = (logits.argmax(1) != model.y[rows]) | ~logits.amax(1).isfinite()
        return (wrong.double() - self.wrong_before[rows]).view(len(sigmas), -1).mean(1)

    def _deviations(self, sigma: float) -> Tensor:
        scale = self.clean.new_tensor(sigma)
        return (self.clean * scale).hypot_(self.clean.new_tensor(NOISE_FLOOR)) if self.magnitude_aware else scale

    def _stratified_rows(self, draws: int) -> Tensor:
        """For each draw, a row from each quantile of the margin, which foretells much of which rows fail."""
        held, device = len(self._by_margin), self._by_margin.device
        within = torch.randint(held, (draws, self.rows), generator=self._generator, device=device)
        return self._by_margin[(torch.arange(self.rows, device=device) * held + within) // self.rows]
