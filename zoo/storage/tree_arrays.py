"""Trees and forests as plain arrays, which need no pickle and outlive scikit-learn's node layout."""

import copy
from functools import cache
from typing import Any

import numpy as np
import sklearn
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import Tensor

from ..support.errors import InputError, describe

_NODE_ARRAYS = {
    "left_child": ("children_left", np.int32),
    "right_child": ("children_right", np.int32),
    "feature": ("feature", np.int32),
    "threshold": ("threshold", np.float64),
    "impurity": ("impurity", np.float64),
    "n_node_samples": ("n_node_samples", np.int32),
    "weighted_n_node_samples": ("weighted_n_node_samples", np.float64),
    "missing_go_to_left": ("missing_go_to_left", np.uint8),
}
_OTHER_ARRAYS = {
    "value": np.float64,
    "sizes": np.int64,
    "classes": np.int64,
    "features": np.int64,
    "drawn": np.int32,
}
_MOST_FEATURES = 2**24
_ROWS_CHECKED = 64


class StoredForest(RandomForestClassifier):
    """A forest read from arrays, which lists each tree's bootstrap rows instead of drawing them again."""

    drawn_: np.ndarray

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        return list(self.drawn_)


def splits_on_categories(estimator: Any) -> bool:
    """From scikit-learn 1.10, a split may test for a set of values instead of a threshold."""
    return bool(np.any(getattr(estimator, "is_categorical_", None)))


def to_arrays(estimator: Any) -> dict[str, Tensor]:
    if splits_on_categories(estimator):
        raise InputError("a tree with `categorical_features` cannot be stored: leave that setting out")
    trees = [tree.tree_ for tree in getattr(estimator, "estimators_", [estimator])]
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(tree, theirs) for tree in trees]) for name, (theirs, _) in _NODE_ARRAYS.items()
    }
    arrays |= {
        "value": np.concatenate([tree.value[:, 0] for tree in trees]),
        "sizes": [tree.node_count for tree in trees],
        "classes": estimator.classes_,
        "features": [estimator.n_features_in_],
        "drawn": getattr(estimator, "estimators_samples_", np.zeros((0, 0))),
    }
    return {name: torch.from_numpy(np.array(array, _dtype(name))) for name, array in arrays.items()}


def _dtype(name: str) -> Any:
    return _NODE_ARRAYS[name][1] if name in _NODE_ARRAYS else _OTHER_ARRAYS[name]


def _require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise InputError(f"the stored tree arrays are damaged: {fault}")


def from_arrays(tensors: dict[str, Tensor]) -> Any:
    """A fitted classifier. scikit-learn follows node numbers without checking them, so all are checked here."""
    if "feature" in tensors:  # format 1 lacks this array
        tensors = {"missing_go_to_left": torch.zeros_like(tensors["feature"], dtype=torch.uint8)} | tensors
    _require(set(tensors) == {*_NODE_ARRAYS, *_OTHER_ARRAYS}, "an array is missing or unknown")
    for name, tensor in tensors.items():
        dimensions = 2 if name in ("value", "drawn") else 1
        _require(
            str(tensor.dtype) == f"torch.{np.dtype(_dtype(name))}" and tensor.ndim == dimensions,
            f"{name} has the wrong type",
        )
        # An infinite threshold parts the missing values from all others.
        is_number = tensor.isfinite() | (tensor.isposinf() & (name == "threshold"))
        _require(is_number.numpy(), f"{name} is not finite")
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    sizes, classes, drawn = arrays["sizes"], arrays["classes"], arrays["drawn"]
    _require(len(sizes) and (sizes > 0).all() and (sizes < 2**31).all(), "a tree has no nodes")
    _require([len(arrays[name]) == sizes.sum() for name in (*_NODE_ARRAYS, "value")], "the lengths disagree")
    _require(
        len(classes) == arrays["value"].shape[1] > 0 and (np.diff(classes) > 0).all(),
        "the classes do not match",
    )
    _require(
        (arrays["value"] >= 0).all() and np.allclose(arrays["value"].sum(1), 1),
        "a node's shares do not sum to 1",
    )
    _require(
        arrays["features"].shape == (1,) and 0 < arrays["features"][0] <= _MOST_FEATURES, "the feature count is wrong"
    )
    _require(len(drawn) == len(sizes) or (len(drawn), len(sizes)) == (0, 1), "the bootstrap rows do not match")
    _require(drawn >= 0, "a bootstrap row is negative")
    parts = [slice(end - size, end) for size, end in zip(sizes, sizes.cumsum(), strict=True)]
    trees = [{name: arrays[name][part] for name in (*_NODE_ARRAYS, "value")} for part in parts]
    features = int(arrays["features"][0])
    for tree in trees:
        _require_a_tree(tree, features)
    try:
        estimator = _estimator(trees, features, classes, drawn)
        _require_same_leaves(estimator, trees[0], features)
    except (TypeError, ValueError, AttributeError, KeyError) as error:
        raise InputError(
            f"scikit-learn {sklearn.__version__} cannot take stored trees: upgrade gapbench, or install an earlier "
            f"scikit-learn. {describe(error)}"
        ) from error
    return estimator


def _require_a_tree(arrays: dict[str, np.ndarray], features: int) -> None:
    left, right, count = arrays["left_child"], arrays["right_child"], len(arrays["value"])
    inner = np.flatnonzero(left != -1)
    children = np.concatenate([left[inner], right[inner]])
    _require(right[left == -1] == -1, "a node has only one child")
    _require(
        np.array_equal(np.sort(children), np.arange(1, count)) and (children > np.tile(inner, 2)).all(),
        "the nodes form no tree",
    )
    _require((arrays["feature"][inner] >= 0) & (arrays["feature"][inner] < features), "a split reads no feature")


def _estimator(trees: list[dict[str, np.ndarray]], features: int, classes: np.ndarray, drawn: np.ndarray) -> Any:
    """scikit-learn's private attributes differ between versions, so it fits a blank model and that is filled in."""
    x, y = np.zeros((2 * len(classes), features), np.float32), classes.repeat(2)
    blank = DecisionTreeClassifier(random_state=0).fit(x, y)
    filled = [_filled(blank, tree) for tree in trees]
    if not len(drawn):
        return filled[0]
    forest: Any = StoredForest(1, random_state=0).fit(x, y)
    forest.n_estimators, forest.estimators_, forest.drawn_ = len(filled), filled, drawn
    return forest


@cache
def _split_and_leaf() -> np.ndarray:
    """Two nodes as this scikit-learn lays them out. They supply any fields that are not stored."""
    stump: Any = DecisionTreeClassifier(random_state=0).fit([[0], [1]], [0, 1])
    return stump.tree_.__getstate__()["nodes"][:2].copy()


def _filled(blank: Any, arrays: dict[str, np.ndarray]) -> Any:
    left, right = arrays["left_child"], arrays["right_child"]
    nodes = _split_and_leaf()[(left == -1).astype(int)]
    for name in _NODE_ARRAYS:
        nodes[name] = arrays[name]
    depth, level = 0, np.zeros(1, int)
    while len(level := level[left[level] != -1]):
        depth, level = depth + 1, np.concatenate([left[level], right[level]])
    values = np.ascontiguousarray(arrays["value"][:, None])
    make, arguments, state = blank.tree_.__reduce__()
    tree = copy.copy(blank)
    tree.tree_ = make(*arguments)
    tree.tree_.__setstate__(state | {"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values})
    return tree


def _require_same_leaves(estimator: Any, arrays: dict[str, np.ndarray], features: int) -> None:
    """Walk some rows down the first tree by hand, in case a later scikit-learn reads its nodes in another way."""
    thresholds = arrays["threshold"][np.abs(arrays["threshold"]) < np.finfo(np.float32).max]
    rows = max(2, min(_ROWS_CHECKED, _MOST_FEATURES // features))
    x = np.random.default_rng(0).choice(np.append(thresholds, np.nan).astype(np.float32), (rows, features))
    node = np.zeros(rows, int)
    while len(moving := np.flatnonzero(arrays["left_child"][node] != -1)):
        at = node[moving]
        values = x[moving, arrays["feature"][at]]
        goes_left = np.where(np.isnan(values), arrays["missing_go_to_left"][at], values <= arrays["threshold"][at])
        node[moving] = np.where(goes_left, arrays["left_child"][at], arrays["right_child"][at])
    first = getattr(estimator, "estimators_", [estimator])[0]
    if not np.array_equal(first.apply(x), node) or not np.allclose(first.predict_proba(x), arrays["value"][node]):
        raise ValueError("it predicts other classes than the arrays do")
