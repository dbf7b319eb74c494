"""The size of trees, and what a forest's out-of-bag examples say about it."""

import torch
from torch import Tensor

from .. import Boosting, Estimate, Trees, Undefined, margins_of, measure, shared
from ..estimators.votes.out_of_bag import out_of_bag, vote_shares


@measure(per_example="square")
def leaf_count(model: Trees | Boosting) -> float:
    """The number of leaves, summed over the trees of a forest or of gradient boosting."""
    return sum(model.leaf_counts)


@measure
def mean_depth(model: Trees | Boosting) -> Estimate:
    """The number of splits above a training example's leaf, averaged over examples and trees."""
    return model.mean(model.depths)


@measure(title="Out-of-bag error", estimates="test_error")
def oob_error(model: Trees) -> float:
    """The share of training examples misclassified by the trees that never saw them.

    Breiman 2001, "Random Forests". The trees' probabilities are averaged, as in the forest's own predictions,
    so this is 1 − scikit-learn's `oob_score_`, except that an example which every tree saw is left out. It
    estimates the test error, not the gap. The rows must be those the forest was fitted on, in the same order.
    """
    left_out = out_of_bag(model)
    scores = torch.zeros(model.size, model.classes, dtype=torch.float64)
    for tree, leaves, unseen in zip(model.nodes, model.leaves.T, left_out.T, strict=True):
        scores += torch.from_numpy(tree.value[leaves.numpy(), 0]) * unseen[:, None]
    return float((scores.argmax(1) != model.y)[left_out.any(1)].double().mean())


@shared
def _vote_margins(model: Trees) -> Tensor:
    if model.classes < 2:
        raise Undefined("the forest knows only one class, so there is no margin")
    return margins_of(vote_shares(model), model.y)[out_of_bag(model).any(1)]


@measure(direction=-1)
def forest_strength(model: Trees) -> float:
    """The mean out-of-bag margin of a forest's votes.

    s = mean of mr(x) = Q(x, y) − max over j ≠ y of Q(x, j), where Q(x, j) is the share of votes for class j
    among the trees that never saw x (Breiman 2001, "Random Forests", appendix II).
    """
    return float(_vote_margins(model).mean())


@measure
def forest_correlation(model: Trees) -> float:
    """The mean correlation between the margins of two trees of a forest, out of bag.

    ρ = var(mr) / (mean over trees of sd)², with mr as in `forest_strength` (Breiman 2001). A tree's margin
    is +1 where it votes for the label, −1 where it votes for the forest's best other class, and otherwise
    0. If these have shares p₁ and p₂, then sd² = p₁ + p₂ − (p₁ − p₂)². Some implementations add the last
    term, which is not a variance. With few trees mr is noisy, which raises ρ.
    """
    variance, left_out, y = _vote_margins(model).var(correction=0), out_of_bag(model), model.y[:, None]
    rival = vote_shares(model).scatter(1, y, -1).argmax(1, keepdim=True)
    p1, p2 = (((model.votes == k) & left_out).sum(0).double() / left_out.sum(0) for k in (y, rival))
    if not (deviation := (p1 + p2 - (p1 - p2) ** 2).sqrt().nanmean()):
        raise Undefined("no tree's margin varies between its out-of-bag examples")
    return float(variance / deviation**2)


@measure(title="Breiman's bound")
def breiman_bound(model: Trees) -> float:
    """Breiman's bound on a forest's test error, from its strength and correlation.

    ρ (1 − s²) / s², with s = `forest_strength` and ρ = `forest_correlation` (Breiman 2001, theorem 2.3). It
    needs s > 0, and often exceeds 1.
    """
    if (strength := forest_strength(model)) <= 0:
        raise Undefined(f"the strength s = {strength:.3g} is not positive")
    return forest_correlation(model) * (1 - strength**2) / strength**2
