"""Measures that see unlabelled inputs, and perhaps other models' outputs on them.

Their standard errors are those of a mean over the unlabelled rows.
"""

import math
import operator

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import Count, Estimate, Model, Network, RowCount, Undefined, mean_of, measure, propagate
from ..estimators.curvature.inconsistency import divergence, largest_divergences
from ..estimators.numerics.sampling_error import mean_of_few
from ..views.extras import top_two_margins


def _as_gap(model: Model, test_error: Estimate) -> Estimate:
    return propagate(operator.sub, test_error, model.mean(model.predictions != model.y))


@measure(needs="siblings", estimates="gap")
def seed_disagreement(model: Model) -> Estimate:
    """How often another seed predicts another class on the unlabelled inputs, less the training error.

    The disagreement, averaged over the other seeds, estimates the test error (Jiang et al. 2022, arXiv
    2106.13799). Here a seed changes the initial weights and the order of batches, but not the training set.
    """
    differs = model.sibling_predictions != model.unlabelled_predictions
    return _as_gap(model, mean_of(differs.double().mean(0)))


@measure(needs="peers", estimates="gap")
def committee_disagreement(model: Model) -> Estimate:
    """How often the model differs from all the other models together, less the training error.

    The others predict the class with their highest mean probability, on the unlabelled inputs. The value
    depends on which models are in the zoo.
    """
    differs = model.peers.mean(0).argmax(1) != model.unlabelled_predictions
    return _as_gap(model, mean_of(differs))


@measure(needs="peers", estimates="gap")
def trusted_disagreement(model: Model) -> Estimate:
    """The chance that the most trusted other models give another class, less the training error.

    These are the quarter of the other models, but at least two, that have the lowest `committee_disagreement`. The
    value is one minus the mean probability that they give to this model's predictions on the unlabelled inputs. It
    is gapbench's own, and was chosen on the development zoos.
    """
    peers, predictions = model.peers, model.unlabelled_predictions
    total = peers.sum(0) + F.pad(model.unlabelled_probabilities, (0, peers.shape[2] - model.classes))
    committees = torch.stack([(total - peer).argmax(1) for peer in peers])
    dissent = (committees != model.peer_predictions).sum(1)
    count = min(len(peers), max(2, math.ceil(len(peers) / 4)))
    trusted = peers[dissent <= dissent.kthvalue(count).values].mean(0)
    return _as_gap(model, mean_of(1 - trusted.gather(1, predictions[:, None])[:, 0]))


@measure(needs="siblings")
def inconsistency(model: Model) -> Estimate:
    """Mean KL divergence from the model's probabilities to another seed's, on the unlabelled inputs.

    After Johnson and Zhang 2023 (arXiv 2306.00169). Probabilities are floored at 1e-12, since a tree's can be 0.
    """
    others = model.siblings.double()
    own = F.pad(model.unlabelled_probabilities.double(), (0, others.shape[2] - model.classes))
    return mean_of(divergence(own, others.clamp_min(1e-12).log()).mean(0))


@measure(needs="unlabelled", estimates="gap")
def confidence_drop(model: Model) -> Estimate:
    """The mean top probability on the training set, minus that on the unlabelled inputs.

    It is a variant of the difference of confidences (Guillory et al. 2021, arXiv 2107.03315), which starts from
    a labelled validation set instead of the training set.
    """
    elsewhere = mean_of(model.unlabelled_probabilities.amax(1))
    return propagate(operator.sub, model.mean(model.probabilities.amax(1)), elsewhere)


@measure(needs="unlabelled", title="Low-margin share", estimates="gap")
def low_margin_share(model: Model) -> Estimate:
    """The share of unlabelled inputs that lie close to the decision boundary, less that share of the training set.

    An input is close if its two highest scores differ by less than a quarter of the training set's median.
    """
    elsewhere = model.unlabelled_margins
    _require_probabilities(model)
    training = top_two_margins(model.train_scores).float().cpu()
    limit = training.quantile(0.5) / 4
    return propagate(operator.sub, mean_of(elsewhere < limit), model.mean(training < limit))


def _require_probabilities(model: Model) -> None:
    if model.probabilities.shape[1] < 2:
        raise Undefined("the model knows only one class")


@measure(direction=-1, needs="unlabelled")
def nuclear_norm(model: Model) -> Estimate:
    """The nuclear norm of the probabilities on n unlabelled inputs, over √(n · min(n, classes)).

    It is 1 if the predictions are certain and spread evenly over the classes (Deng et al. 2023, arXiv 2302.01094).
    The probabilities are at temperature 1.
    """
    probabilities = model.unlabelled_probabilities.double()
    _require_probabilities(model)
    left, values, _ = torch.linalg.svd(probabilities, full_matrices=False)
    # Each row's part in the norm. The norm grows as the root of the rows' mean outer product, which halves the error.
    parts: Tensor = len(left) * left.square() @ values / math.sqrt(len(left) * len(values))
    value, stderr = mean_of(parts)
    return Estimate(value, stderr / 2)


@measure(needs="unlabelled", cost=14_000)
def local_inconsistency(
    model: Network, rows: RowCount = 256, searches: Count = 4, radius: float = 0.1, steps: int = 3
) -> Estimate:
    """The largest mean KL divergence on unlabelled inputs that a small move of the weights can cause.

    The folded weights and biases move by `radius` in Euclidean length (after Kim et al. 2026). A search starts in
    a random direction, and turns to the divergence's gradient `steps` times. The value is the mean of `searches`
    of them, each on `rows` random inputs, so it is a lower bound for those rows.
    """
    return mean_of_few(largest_divergences(model, rows, searches, radius, steps))
