"""Generalization measures: write one with `@measure`, run any with `evaluate`."""

from .evaluation import evaluate
from .graph.folded import Stop
from .graph.layers import Layer
from .graph.structure import Step
from .registry import Budget, Cost, Count, Precision, RowCount, measure, registered
from .result import Estimate, NotApplicable, Undefined, propagate
from .variants import Sweep
from .views.memo import shared
from .views.model import Model, margins_of, mean_of
from .views.network import Network
from .views.tree_models import Boosting, Trees

__all__ = [
    "Boosting",
    "Budget",
    "Cost",
    "Count",
    "Estimate",
    "Layer",
    "Model",
    "Network",
    "NotApplicable",
    "Precision",
    "RowCount",
    "Step",
    "Stop",
    "Sweep",
    "Trees",
    "Undefined",
    "evaluate",
    "margins_of",
    "mean_of",
    "measure",
    "propagate",
    "registered",
    "shared",
]
