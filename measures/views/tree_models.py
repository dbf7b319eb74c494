"""Views of trees, forests and gradient boosting, also at the end of a pipeline or inside a search."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...zoo.storage.state_dicts import digest_of
from .classifier import Classifier
from .memo import shared


def unwrapped(estimator: Any) -> tuple[Any, list[Any]]:
    """The model at the end of any pipelines and searches, and the steps that transform its inputs on the way."""
    if hasattr(estimator, "best_estimator_"):
        return unwrapped(estimator.best_estimator_)
    if not hasattr(estimator, "steps"):
        return estimator, []
    *steps, last = (step for _, step in estimator.steps)
    model, inner = unwrapped(last)
    # imbalanced-learn's samplers act only during fitting, and have no `transform`.
    return model, [step for step in steps if hasattr(step, "transform")] + inner


class MadeOfTrees(Classifier):
    """What trees, forests and boosted trees have in common."""

    @property
    def ensemble(self) -> Any:
        """The trees' own estimator, which is `estimator` unless that wraps it."""
        return unwrapped(self.estimator)[0]

    @property
    def splits_its_inputs(self) -> bool:
        """Whether the thresholds apply to `x` as it is."""
        from ...zoo.storage.tree_arrays import splits_on_categories

        return not unwrapped(self.estimator)[1] and not splits_on_categories(self.ensemble)

    def _on_training_rows(self, function: Any) -> np.ndarray:
        """`function` gets the rows as the trees do, after a pipeline's steps."""

        def transformed(inputs: Any) -> Any:
            for step in unwrapped(self.estimator)[1]:
                inputs = step.transform(inputs)
            return function(inputs)

        return self._call(transformed, self.x)


def _mean_depths(trees: list[Any], leaves: np.ndarray) -> Tensor:
    reached = [tree.compute_node_depths()[own] - 1 for tree, own in zip(trees, leaves.T, strict=True)]
    return torch.from_numpy(np.stack(reached)).double().mean(0)


class Trees(MadeOfTrees):
    """A decision tree, a random forest or extra trees."""

    kind = "trees and forests"

    @staticmethod
    def fits(estimator: Any) -> bool:
        from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
        from sklearn.tree import DecisionTreeClassifier

        return isinstance(
            unwrapped(estimator)[0], DecisionTreeClassifier | RandomForestClassifier | ExtraTreesClassifier
        )

    @property
    def nodes(self) -> list[Any]:
        """scikit-learn's node arrays for each tree: `children_left`, `feature`, `threshold`, `value`, …"""
        return [tree.tree_ for tree in getattr(self.ensemble, "estimators_", [self.ensemble])]

    @property
    def leaf_counts(self) -> list[int]:
        """Of each tree."""
        return [tree.n_leaves for tree in self.nodes]

    @property
    @shared
    def fingerprint(self) -> str:
        parts = ("feature", "threshold", "value")
        joined = {part: np.concatenate([getattr(tree, part).ravel() for tree in self.nodes]) for part in parts}
        return digest_of({part: torch.from_numpy(values) for part, values in joined.items()})

    @property
    @shared
    def leaves(self) -> Tensor:
        """The node that each training example reaches in each tree, as (examples, trees)."""
        return torch.from_numpy(self._on_training_rows(self.ensemble.apply)).reshape(len(self.x), -1)

    @property
    def depths(self) -> Tensor:
        """The number of splits above each training example's leaves, averaged over the trees."""
        return _mean_depths(self.nodes, self.leaves.numpy())

    @property
    @shared
    def votes(self) -> Tensor:
        """The class that each tree gives each training example, as (examples, trees)."""
        winners = [torch.from_numpy(tree.value[:, 0].argmax(1)) for tree in self.nodes]
        return torch.stack([winner[leaf] for winner, leaf in zip(winners, self.leaves.T, strict=True)], 1)


class Boosting(MadeOfTrees):
    """Gradient-boosted trees from scikit-learn, XGBoost or LightGBM."""

    kind = "gradient boosting"

    @staticmethod
    def fits(estimator: Any) -> bool:
        model = unwrapped(estimator)[0]
        return _reader_for(model) is not None and getattr(model, "booster", None) != "gblinear"

    @property
    def leaf_counts(self) -> list[int]:
        """Of each tree."""
        return self._shape[0]

    @property
    def depths(self) -> Tensor:
        """The number of splits above each training example's leaves, averaged over the trees."""
        return self._shape[1]

    @property
    @shared
    def _shape(self) -> tuple[list[int], Tensor]:
        reader: Any = _reader_for(self.ensemble)
        leaf_counts, mean_depths = reader(self.ensemble)
        return leaf_counts, torch.from_numpy(self._on_training_rows(mean_depths))


def _reader_for(model: Any) -> Any:
    """A function from the model to its leaf counts and to a function from inputs to their mean depths."""
    readers = {
        "GradientBoostingClassifier": _read_sklearn,
        "HistGradientBoostingClassifier": _read_histogram,
        "XGBClassifier": _read_xgboost,
        "LGBMClassifier": _read_lightgbm,
    }
    return next((readers[kind.__name__] for kind in type(model).__mro__ if kind.__name__ in readers), None)


def _read_sklearn(model: Any) -> tuple[list[int], Any]:
    trees = [tree.tree_ for tree in model.estimators_.flat]

    def mean_depths(inputs: Any) -> np.ndarray:
        leaves = model.apply(inputs)
        return _mean_depths(trees, leaves.reshape(len(leaves), -1).astype(int)).numpy()

    return [tree.n_leaves for tree in trees], mean_depths


def _read_histogram(model: Any) -> tuple[list[int], Any]:
    """It cannot list the leaves that a row reaches, so a copy is made to predict their depths."""
    counting = copy.deepcopy(model)
    trees = [tree for stage in counting._predictors for tree in stage]
    for tree in trees:
        tree.nodes["value"] = tree.nodes["depth"] / len(trees)
    counting._baseline_prediction = np.zeros_like(counting._baseline_prediction)
    return [tree.get_n_leaf_nodes() for tree in trees], lambda inputs: counting._raw_predict(inputs).sum(1)


def _looked_up(depths: list[dict[int, int]], leaves: np.ndarray) -> np.ndarray:
    leaves = leaves.reshape(len(leaves), -1).astype(int)
    return np.mean([[own[leaf] for leaf in column] for own, column in zip(depths, leaves.T.tolist(), strict=True)], 0)


def _read_xgboost(model: Any) -> tuple[list[int], Any]:
    booster = model.get_booster()
    if hasattr(model, "best_iteration"):  # after early stopping, it predicts without the later trees
        booster = booster[: model.best_iteration + 1]
    # The text of a tree has a line for each node, indented by its depth.
    depths = [
        {int(line.partition(":")[0]): line.count("\t") for line in tree.splitlines() if ":leaf=" in line}
        for tree in booster.get_dump()
    ]
    return list(map(len, depths)), lambda inputs: _looked_up(depths, model.apply(inputs))


def _read_lightgbm(model: Any) -> tuple[list[int], Any]:
    def leaves_under(node: dict[str, Any], depth: int) -> dict[int, int]:
        if "left_child" not in node:
            return {node.get("leaf_index", 0): depth}
        return leaves_under(node["left_child"], depth + 1) | leaves_under(node["right_child"], depth + 1)

    depths = [leaves_under(tree["tree_structure"], 0) for tree in model.booster_.dump_model()["tree_info"]]

    def mean_depths(inputs: Any) -> np.ndarray:
        leaves = model.predict(inputs, pred_leaf=True)
        return _looked_up(depths, leaves.toarray() if hasattr(leaves, "toarray") else leaves)

    return list(map(len, depths)), mean_depths
