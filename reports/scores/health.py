"""Whether a zoo can tell measures apart at all."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .correlations import tau

FITS_BELOW = 0.01
_LEAST_FITTING_SHARE, _LEAST_GAP_RANGE, _LEAST_RELIABILITY = 0.9, 0.08, 0.7
# Test-set noise alone spreads a few dozen equal gaps over about this many standard errors.
_LEAST_RANGE_IN_STDERRS = 4


@dataclass(frozen=True)
class Health:
    """
    Attributes:
        fitting: how many networks have at most 1% training error; None for other models.
        test_stderr: the mean standard error of a test error.
        reliability: Kendall tau of the configurations' gaps between two halves of their seeds.
        failure: why the first model failed, if they all did.
    """

    models: int
    fitting: int | None
    lowest_gap: float
    highest_gap: float
    test_stderr: float
    reliability: float
    failure: str = ""

    @property
    def faults(self) -> list[str]:
        least_range = np.fmax(_LEAST_GAP_RANGE, _LEAST_RANGE_IN_STDERRS * self.test_stderr)
        tests = {
            "too few models fit": self.fitting is not None and self.fitting < _LEAST_FITTING_SHARE * self.models,
            "the gaps barely differ": not self.highest_gap - self.lowest_gap >= least_range,
            "the seeds disagree": self.reliability < _LEAST_RELIABILITY,
        }
        return [fault for fault, found in tests.items() if found]

    def __str__(self) -> str:
        if self.failure:
            return f"All {self.models} models failed: {self.failure}"
        parts = [f"{self.models} models" if self.fitting is None else f"{self.fitting} of {self.models} models fit"]
        if np.isfinite(self.lowest_gap):
            parts.append(f"gaps {self.lowest_gap:.3f} to {self.highest_gap:.3f}")
        if np.isfinite(self.test_stderr):
            parts.append(f"test s.e. {self.test_stderr:.3f}")
        if np.isfinite(self.reliability):
            parts.append(f"reliability {self.reliability:.2f}")
        return f"{'Weak' if self.faults else 'Healthy'}: {', '.join(parts)}{''.join(f'; {f}' for f in self.faults)}."


def test_stderr(test_error: np.ndarray, test_size: float) -> np.ndarray:
    error = test_error.clip(0, 1)
    return np.sqrt(error * (1 - error) / test_size)


def reliability(gap: np.ndarray, configuration: np.ndarray) -> float:
    by_configuration = pd.Series(gap).groupby(configuration)
    second_half = by_configuration.cumcount() >= by_configuration.transform("size") / 2
    halves = pd.Series(gap).groupby([configuration, second_half.to_numpy()]).mean().unstack().dropna()
    return tau(*halves.to_numpy().T) if halves.shape[1] == 2 and len(halves) > 2 else np.nan


def noise_ceiling(target: np.ndarray, stderr: np.ndarray) -> float:
    """The tau that a perfect measure would get, if each target were off by an independent error of this size."""
    generator = np.random.default_rng(0)
    repeats = max(2, min(50, 50_000 // len(target)))
    return float(np.mean([tau(target, generator.normal(target, stderr)) for _ in range(repeats)]))
