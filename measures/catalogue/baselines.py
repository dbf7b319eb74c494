"""Baselines: what a measure has to beat to be worth computing."""

import math

import torch

from ...zoo.seeding import generator_for
from .. import Boosting, Estimate, Model, Network, NotApplicable, Trees, measure


@measure(per_example="square")
def parameter_count(model: Network | Trees | Boosting) -> float:
    """The number of parameters: a tied tensor counts once, and a tree has one for each node.

    For a network these are all the parameters that take part in a forward pass, not only its weights.
    """
    if isinstance(model, Network):
        return model.parameter_count
    return sum(2 * leaves - 1 for leaves in model.leaf_counts)


@measure(direction=-1, title="Training error")
def train_error(model: Model) -> Estimate:
    """The share of training examples that are misclassified.

    The gap is test error minus this, so it predicts the gap wherever some models underfit.
    """
    return model.mean(model.predictions != model.y)


@measure(direction=-1)
def training_loss(model: Model) -> Estimate:
    """Mean cross-entropy on the training set, in nats.

    A tree can give the true class no probability at all, so probabilities are floored at 1e-12.
    """
    if isinstance(model, Network):
        losses = -model.logits.double().log_softmax(1)
    else:
        losses = -model.probabilities.clamp_min(1e-12).log()
    # A few mistakes can hold most of the loss. One costs about what the second most likely class would.
    mistake = float(losses.kthvalue(min(2, losses.shape[1])).values.median())
    return model.mean(losses.gather(1, model.y[:, None])[:, 0], rare=mistake)


@measure(direction=-1)
def training_steps(model: Network) -> float:
    """The number of optimizer steps taken.

    Jiang et al. 2019 (arXiv 1912.02178) found that models which take longer to fit generalize better.
    """
    if model.steps is None:
        raise NotApplicable("the number of training steps was not given")
    return model.steps


@measure(title="1 / training size")
def inverse_training_size(model: Model) -> float:
    """1/m. Where the training size varies, it shows how much of a per-example measure's score is that size alone."""
    return 1 / model.size


@measure(direction=-1)
def output_entropy(model: Model) -> Estimate:
    """Mean entropy of the predicted class probabilities on the training set, in nats.

    Jiang et al. 2019 use its negative, so the direction is down.
    """
    return model.mean(torch.special.entr(model.probabilities.double()).sum(1), rare=math.log(2))


@measure(title="Random noise", version=2)
def noise(model: Model) -> Estimate:
    """A standard normal number drawn from the seed and the model's weights: what no information scores."""
    generator = generator_for(model.generator.initial_seed(), model.fingerprint)
    return Estimate(float(torch.randn((), generator=generator)), 1.0)
