"""Every measure of Dziugaite et al. 2020, with both kinds of spectral norm."""

from functools import cache

import numpy as np
import subjects
from race import Race, race

from gapbench.measures import evaluate
from reference.norms import fold, layers_of, margins, norm_measures, tenth_percentile
from reference.pacbayes import bisect_sigma, pacbayes_measures
from reference.spectral import flattened_norm, fourier_norm, spectral_measures

MEASURES = ["parameter_count", "norms", "spectral", "pacbayes"]
FLATNESS = ["pacbayes_flatness", "pacbayes_mag_flatness"]


@race
def dziugaite():
    module, x, y, init = subjects.nin()

    def ours(seed):
        return evaluate(module, x, y, MEASURES, init, seed)["value"].to_dict()

    def peer(seed):
        folded, initial = fold(module, dtype=x.dtype), fold(module, init, x.dtype)
        clean = margins(folded, x, y)
        gamma, error = tenth_percentile(clean), float((clean <= 0).double().mean())
        # The published code takes every layer's Fourier transform at the size of the image.
        shapes = [x.shape[1:]] * len(layers_of(folded))
        flattened = spectral_measures(folded, initial, shapes, gamma, flattened_norm)
        sigmas = [bisect_sigma(folded, x, y, error, magnitude_aware, seed) for magnitude_aware in (False, True)]
        return (
            norm_measures(folded, initial, x, gamma)
            | spectral_measures(folded, initial, shapes, gamma, fourier_norm)
            | {"log_flattened_spectral_product": flattened["log_spectral_product"]}
            | pacbayes_measures(folded, initial, len(x), *sigmas)
        )

    @cache
    def long_run():
        return evaluate(module, x, y, FLATNESS, seed=1000, budget=10)["value"].to_numpy()

    def error(answers):
        """Root mean square, of σ and σ' alone: the peer is not charged for ignoring stride."""
        found = np.array([[answer[name] for name in FLATNESS] for answer in answers])
        return float(np.sqrt(np.mean((np.sqrt(long_run() / found) - 1) ** 2)))

    return Race("Dziugaite's whole set", "protocol", 100, ours, peer, error, 5)
