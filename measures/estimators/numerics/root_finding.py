"""Where an S-shaped curve reaches 1, from noisy observations of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from ... import Undefined

Observe = Callable[[np.ndarray], np.ndarray]
"""From positions to an independent, unbiased observation of the curve at each."""

_REACH, _LONGEST_STRIDE = 40.0, 6.0
_ROUNDS = 12
# A weak prior keeps the fit sane on a handful of draws. Error against log σ has a steepness of 1 to 3.
_USUAL_STEEPNESS, _LOG_STEEPNESS_SPREAD = 1.5, 0.8


@dataclass(frozen=True)
class Curve:
    """ceiling × Φ(z), with z linear in the position. It is fitted, and trusted, only near its crossing."""

    ceiling: float
    crossing: float
    steepness: float = _USUAL_STEEPNESS
    stderr: float = math.inf
    """Of the crossing."""

    def at(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The curve's values and slopes."""
        z = scipy.special.ndtri(1 / self.ceiling) + self.steepness * (positions - self.crossing)
        density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        return self.ceiling * scipy.special.ndtr(z), self.ceiling * self.steepness * density

    @property
    def slope(self) -> float:
        """At the crossing."""
        return float(self.at(np.array(self.crossing))[1])


def find_crossing(observe: Observe, start: float, ceiling: float, draws: int, what: str) -> Curve:
    """Bracket the crossing with a few draws, then spend the rest on either side of it and pool them in a fit.

    The curve rises from 0 to about `ceiling`. A bisection forgets all but its last draws; here every draw
    near the crossing counts. It takes up to four times `draws` if the first ones were misleading. `what`
    names the search in a refusal.
    """
    positions: list[float] = []
    values: list[float] = []

    def record(count: int, *places: float) -> float:
        for place in places:
            if abs(place - start) > _REACH:
                raise Undefined(f"the search for {what} hit its {'upper' if place > start else 'lower'} bound")
        positions.extend(repeated := np.repeat(places, count))
        values.extend(observed := observe(repeated))
        return float(observed.mean())

    each_side = max(2, draws // (2 * _ROUNDS))
    curve = Curve(ceiling, _bracket(lambda position: record(max(2, each_side // 2), position), start))
    # Wide flanks fix the slope but lean on the curve's shape. They narrow, so bias fades before noise.
    flank_height = min(0.6, 2.6 * draws ** (-1 / 3))
    while len(values) < 4 * max(draws, 2 * _ROUNDS):
        centre, flank = curve.crossing, min(flank_height / curve.slope, 1 / curve.steepness)
        record(each_side, centre - flank, centre + flank)
        nearness = 1 / (1 + ((np.array(positions) - centre) / (2.5 * flank)) ** 8)
        for _ in range(4):
            curve = _scoring_step(curve, np.array(positions), np.array(values), nearness)
        settled = abs(curve.crossing - centre) < flank / 2 and nearness.sum() >= 0.6 * draws
        if settled and len(values) >= draws:
            return curve
    raise Undefined(f"the search for {what} did not settle in {len(values)} draws")


def _bracket(mean_at: Callable[[float], float], start: float) -> float:
    """Double the stride until the curve is crossed, then bisect."""
    below, above, position, stride = -math.inf, math.inf, start, 0.7
    while above - below > 0.4:
        below, above = (below, position) if mean_at(position) > 1 else (position, above)
        position = min(max((below + above) / 2, position - stride), position + stride)
        stride = min(2 * stride, _LONGEST_STRIDE)
    return position


def _scoring_step(curve: Curve, positions: np.ndarray, values: np.ndarray, nearness: np.ndarray) -> Curve:
    """One step of Fisher scoring in the crossing and the log steepness, with a sandwich standard error."""
    fitted, slopes = curve.at(positions)
    gradients = np.stack([-slopes, slopes * (positions - curve.crossing)])
    residuals = values - fitted
    # Variances are taken as binomial up to a factor. The floor keeps the curve's flat ends from dominating.
    weights = nearness / (fitted * (1 - fitted / curve.ceiling) + 0.1)
    weights /= max(weights @ residuals**2 / nearness.sum(), 1e-12)
    scores = gradients * weights * residuals
    prior = np.diag([_REACH**-2, _LOG_STEEPNESS_SPREAD**-2])
    pull = prior @ [0, math.log(_USUAL_STEEPNESS / curve.steepness)]
    inverse = np.linalg.pinv(gradients * weights @ gradients.T + prior)
    shift, growth = inverse @ (scores.sum(1) + pull)
    variance, steepness_variance = np.diag(inverse @ (scores @ scores.T + prior) @ inverse)
    # Widened as Student's t is: the error rests on an estimated spread and an estimated slope.
    variance *= 1 + 8 / nearness.sum() + 5 * steepness_variance
    damping = max(1, 2 * abs(shift) * curve.steepness, 2 * abs(growth))
    return replace(
        curve,
        crossing=float(curve.crossing + shift / damping),
        steepness=curve.steepness * math.exp(growth / damping),
        stderr=math.sqrt(variance),
    )
