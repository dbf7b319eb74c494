"""Choosing a model with a few labels."""

import numpy as np
import pandas as pd
import pytest
import scipy
import torch

from gapbench.reports import InputError, Picker
from gapbench.reports.picking.votes import Votes


def pool(seed, rows=600, slips=(0.02, 0.1, 0.15, 0.2, 0.3), shared=0.1, misled=0.0):
    """All the models share some mistakes, all but the first are `misled` alike, and each has slips of its own."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(4, size=rows)
    common = (labels + (generator.random(rows) < shared)) % 4
    herd = (common + 2 * (generator.random(rows) < misled)) % 4
    return {
        f"m{i}": np.where(generator.random(rows) < slip, generator.integers(4, size=rows), herd if i else common)
        for i, slip in enumerate(slips)
    }, labels


def after(predictions, labels, count, seed=0):
    picker = Picker(predictions, seed)
    for _ in range(count // 10):
        rows = picker.ask(10)
        picker.tell(rows, labels[rows])
    errors = pd.Series({name: np.mean(own != labels) for name, own in predictions.items()})
    return picker.table().assign(truth=errors)


def test_before_any_label_only_disagreement_is_claimed():
    table = Picker({"a": [0, 1, 2, 2], "b": [0, 1, 1, 0], "c": [1, 1, 1, 1]}).table()
    assert table.drop(columns="disagreement").isna().all(axis=None)
    assert table.disagreement.to_dict() == pytest.approx({"b": 1 / 6, "a": 5 / 12, "c": 5 / 12})


def test_all_the_labels_give_the_exact_errors():
    table = after(*pool(0, rows=40), 50)
    for column in ("error", "error_low", "error_high"):
        assert table[column].tolist() == pytest.approx(table.truth.tolist())
    assert table.truth.is_monotonic_increasing and table.chance_best[table.truth > table.truth.min()].sum() == 0


@pytest.mark.parametrize("world", [{}, {"shared": 0.3}, {"misled": 0.4}], ids=["plain", "shared", "wrong majority"])
def test_intervals_cover_and_the_best_is_found(world):
    tables = [after(*pool(seed, **world), 50, seed) for seed in range(20)]
    every = pd.concat(tables)
    assert every.truth.between(every.error_low, every.error_high).mean() >= 0.88
    assert abs((every.error - every.truth).mean()) < 0.05
    assert np.mean([table.index[0] == "m0" for table in tables]) >= 0.9
    assert every.chance_best.sum() == pytest.approx(len(tables))


def test_two_models_that_disagreement_cannot_part_are_parted_by_labels():
    table = after(*pool(0, slips=(0.0, 0.9), shared=0), 10)
    assert table.disagreement.nunique() == 1 and table.index[0] == "m0" and table.chance_best.iloc[0] > 0.95


def test_the_weights_of_the_asked_rows_undo_their_choice():
    predictions, _ = pool(0, rows=200)
    is_contested, sums = np.ptp(list(predictions.values()), axis=0) > 0, []
    for seed in range(150):
        picker = Picker(predictions, seed)
        rows = picker.ask(4)
        weights = np.array([picker.weights[row] for row in rows])
        sums.append([weights.mean(), (weights * is_contested[rows]).mean(), is_contested[rows].mean()])
    total, weighted, plain = np.mean(sums, 0)
    assert (total, weighted) == pytest.approx((1, is_contested.mean()), rel=0.25) and plain > weighted + 0.2


def test_the_mode_of_the_posterior_is_the_optimizers():
    predictions, labels = pool(0, rows=30)
    votes = Votes(np.column_stack(list(predictions.values())))
    answers = votes.candidates_of(np.arange(30), labels)
    prior = votes.posterior(answers[:0])

    def loss(weights):
        offset = weights - prior.means[:, 0]
        return offset @ prior.precision @ offset / 2 - np.log(votes.probabilities(weights[:, None])[answers]).sum()

    assert votes.posterior(answers).means[:, 0] == pytest.approx(
        scipy.optimize.minimize(loss, prior.means[:, 0]).x, abs=1e-3
    )


def test_classes_probabilities_tensors_and_spellings_are_alike():
    predictions, labels = pool(0, rows=100)
    names = np.array(["Ant", "Bee", "Cat", "Dog"])
    forms = [
        (predictions, labels),
        ({name: torch.eye(4)[own] for name, own in predictions.items()}, torch.tensor(labels)),
        (pd.DataFrame(predictions).astype(float), labels.astype(str)),
        ({name: names[own] for name, own in predictions.items()}, np.char.lower(names)[labels]),
    ]
    tables = []
    for given, truth in forms:
        picker = Picker(given)
        rows = picker.ask(20)
        picker.tell(rows, truth[rows])
        tables.append(picker.table())
    assert all(table.equals(tables[0]) for table in tables)


def test_no_row_is_asked_for_twice():
    picker = Picker(pool(0, rows=30)[0])
    picker.tell([3], [0])
    assert sorted([*picker.ask(20), *picker.ask(20), *picker.ask(20), 3]) == list(range(30))


def test_odd_labels():
    picker = Picker({"a": ["x", "y", "x", "y"], "b": ["x", "x", "x", "y"]})
    picker.tell([0, 1, 2, 0], ["x", "zebra", None, "X"])
    assert (picker.labelled, picker.unpredicted) == (2, ["zebra"]) and (picker.table().error_low >= 0.25).all()
    with pytest.raises(InputError, match="row 0 is labelled both 'x' and 'y'"):
        picker.tell([3, 0], ["y", "y"])
    with pytest.raises(InputError, match="no row 4"):
        picker.tell([4], ["y"])
    assert picker.labelled == 2
    with pytest.raises(InputError, match="no model predicts any of the labels cat"):
        Picker({"a": [0, 1], "b": [1, 1]}).tell([0], ["cat"])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ([0, 1], "a has 3, b has 2"),
        ([0, np.nan, 1], "b has no prediction for row 1"),
        ([0.2, 0.9, 0.6], "which are no classes"),
        (["cat", "dog", "cat"], "a predicts the classes 0, 1, but b predicts cat, dog"),
        ([1, 2, 2], "numbered from 0"),
    ],
)
def test_predictions_that_cannot_be_compared_are_refused(other, message):
    with pytest.raises(InputError, match=message):
        Picker({"a": [0, 1, 1], "b": other})


@pytest.mark.parametrize(
    ("classes", "labels"), [(["a", "A"], ["a", "A"]), (["EU", "NA"], ["eu", "NA"]), (["01", "02"], [1, 2.0])]
)
def test_odd_names_of_classes(classes, labels):
    picker = Picker({"right": classes, "wrong": classes[::-1]})
    picker.tell([0, 1], labels)
    assert picker.table().error.to_dict() == {"right": 0, "wrong": 1}
