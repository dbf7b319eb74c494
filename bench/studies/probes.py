"""Features of rows that a measure may not see, for the studies that test on them."""

import torch
from torch import Tensor

from ...measures import Network
from ...zoo.data.rows import Rows, sample_of
from .study_context import Subject


def features_of(subject: Subject, rows: Rows, budget: float = 0.05) -> tuple[Tensor, Tensor]:
    """Features and class numbers of up to a few thousand rows."""
    sample = sample_of(rows, budget=budget)
    features = Network(subject.trained.model, sample, subject.context).features
    return features.cpu().double(), torch.as_tensor(sample.y).unique(return_inverse=True)[1]


def class_means(features: Tensor, y: Tensor) -> Tensor:
    return torch.stack([features[y == label].mean(0) for label in y.unique()])
