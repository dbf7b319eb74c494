"""PAC-Bayes measures: how much noise the weights tolerate, and the bounds that follow from it."""

import math
from typing import Annotated

from .. import Budget, Cost, Estimate, Network, measure, propagate
from ..estimators.weights.weight_noise import NOISE_FLOOR, tolerated_noise
from ..estimators.weights.weight_norms import frobenius_norms, layer_weights

Draws = Annotated[int, Budget(24)]
Rows = Annotated[int, Budget(96)]
DRAWS, ROWS = 180, 5040


@measure(per_example="square", title="PAC-Bayes flatness", cost=Cost(9_000, 5_000))
def pacbayes_flatness(model: Network, draws: Draws = DRAWS, rows: Rows = ROWS) -> Estimate:
    """One over the variance of the weight noise that the network tolerates.

    1/σ², where Gaussian noise of standard deviation σ on the folded weights and biases raises the expected
    training error by 0.1 (Jiang et al. 2019, arXiv 1912.02178, equation 53). σ comes from one fit to about
    `draws` draws of the noise, which share `rows` training examples between them. Raise both for a
    smaller error.
    """
    return propagate(lambda sigma: sigma**-2, tolerated_noise(model, draws, rows))


@measure(per_example="square", title="PAC-Bayes bound from the origin", cost="pacbayes_flatness")
def pacbayes_orig(model: Network, draws: Draws = DRAWS, rows: Rows = ROWS) -> Estimate:
    """The PAC-Bayes bound's complexity term for a prior at the origin.

    ‖w‖²/(4σ²) + log(m/σ) + 10, as in Jiang et al. 2019 and Dziugaite et al. 2020 (arXiv 2010.11924). w holds
    each weight once, and no biases. σ and the options are those of `pacbayes_flatness`.
    """
    return _bound(model, _squared_norm(model), tolerated_noise(model, draws, rows))


@measure(per_example="square", title="PAC-Bayes bound from initialization", cost="pacbayes_flatness")
def pacbayes_init(model: Network, draws: Draws = DRAWS, rows: Rows = ROWS) -> Estimate:
    """The PAC-Bayes bound's complexity term for a prior at the initial weights.

    ‖w − w⁰‖²/(4σ²) + log(m/σ) + 10, as in Jiang et al. 2019 and Dziugaite et al. 2020. σ and the options are
    those of `pacbayes_flatness`.
    """
    return _bound(model, _squared_norm(model, from_init=True), tolerated_noise(model, draws, rows))


@measure(per_example="square", title="Magnitude-aware PAC-Bayes flatness", cost=Cost(9_000, 5_000))
def pacbayes_mag_flatness(model: Network, draws: Draws = DRAWS, rows: Rows = ROWS) -> Estimate:
    """One over the variance of the tolerated noise, when each weight's noise is in proportion to its size.

    1/σ'², where noise of variance σ'²w² + ε² on each folded weight and bias w, with ε = 0.001, raises the
    expected training error by 0.1 (Jiang et al. 2019, equation 61). The options are those of
    `pacbayes_flatness`.
    """
    return propagate(lambda sigma: sigma**-2, tolerated_noise(model, draws, rows, magnitude_aware=True))


@measure(per_example="square", title="Magnitude-aware PAC-Bayes, origin", cost="pacbayes_mag_flatness")
def pacbayes_mag_orig(model: Network, draws: Draws = DRAWS, rows: Rows = ROWS) -> Estimate:
    """The magnitude-aware PAC-Bayes complexity term, with the prior's width set by the weights' norm.

    ¼ Σⱼ log[(ε² + (σ'² + 1)‖w‖²/P) / (ε² + σ'²(wⱼ − wⱼ⁰)²)] + log(m/σ') + 10, over the P weights. This is the
    form that Dziugaite et al. 2020 compute. It is not an exact KL divergence, and it needs the initial
    weights. σ', ε and the options are those of `pacbayes_mag_flatness`.
    """
    return _magnitude_bound(model, _squared_norm(model), draws, rows)


@measure(per_example="square", title="Magnitude-aware PAC-Bayes, initialization", cost="pacbayes_mag_flatness")
def pacbayes_mag_init(model: Network, draws: Draws = DRAWS, rows: Rows = ROWS) -> Estimate:
    """The magnitude-aware PAC-Bayes complexity term, with the prior's width set by the distance moved.

    `pacbayes_mag_orig` with ‖w − w⁰‖² in place of ‖w‖², as in Dziugaite et al. 2020.
    """
    return _magnitude_bound(model, _squared_norm(model, from_init=True), draws, rows)


def _distinct(model: Network) -> list[int]:
    """The position among the layers of one use of each weight tensor."""
    return list({id(model.folded.stored_as[id(weight)]): i for i, weight in enumerate(model.weights)}.values())


def _squared_norm(model: Network, from_init: bool = False) -> float:
    return float(frobenius_norms(model, from_init)[_distinct(model)].square().sum())


def _confidence_term(model: Network, sigma: float) -> float:
    return math.log(model.size / sigma) + 10


def _bound(model: Network, squared_norm: float, noise: Estimate) -> Estimate:
    return propagate(lambda sigma: squared_norm / (4 * sigma**2) + _confidence_term(model, sigma), noise)


def _magnitude_bound(model: Network, squared_norm: float, draws: int, rows: int) -> Estimate:
    moves = [layer_weights(model, from_init=True)[i] for i in _distinct(model)]
    count = sum(move.numel() for move in moves)

    def bound(sigma: float) -> float:
        log_prior = count * math.log(NOISE_FLOOR**2 + (sigma**2 + 1) * squared_norm / count)
        log_posterior = sum((NOISE_FLOOR**2 + (sigma * move.double()) ** 2).log().sum() for move in moves)
        return (log_prior - float(log_posterior)) / 4 + _confidence_term(model, sigma)

    return propagate(bound, tolerated_noise(model, draws, rows, magnitude_aware=True))
