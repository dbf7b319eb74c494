"""Training, unlabelled, validation and test rows never overlap."""

from itertools import combinations

import numpy as np
import pytest
import torch

from gapbench.zoo.data.data_spec import DataSpec
from gapbench.zoo.data.pools import make_pools
from gapbench.zoo.data.rows import Rows
from gapbench.zoo.data.sources import Data
from gapbench.zoo.data.splits import SplitSettings, make_split
from gapbench.zoo.support.errors import InputError


def parts_of(data, train_size=None, **spec):
    split = make_split(make_pools(data, DataSpec(name="made", **spec)), SplitSettings(train_size=train_size))
    return {part: rows.take(np.arange(len(rows))) for part, rows in split.parts.items()}


def numbered(numbers):
    return Rows(np.repeat(numbers, 4).reshape(-1, 1, 4).astype(np.float32) * np.arange(1, 5), numbers % 3)


@pytest.mark.parametrize("seed", range(20))
def test_no_input_is_in_two_parts_even_if_it_repeats(seed):
    draw = np.random.default_rng(seed)
    train = numbered(draw.integers(300, size=400))
    test = numbered(draw.integers(300, 400, size=50)) if seed % 2 else None
    sizes = {f"{part}_size": int(draw.integers(5, 30)) for part in ("test", "validation", "unlabelled")}
    parts = parts_of(Data(train, test), **sizes)
    assert {f"{part}_size": len(y) for part, (_, y) in parts.items() if part != "train"} == sizes
    inputs = [set(x[:, 0, 0].tolist()) for x, _ in parts.values()]
    assert all(first.isdisjoint(second) for first, second in combinations(inputs, 2))
    assert not parts["unlabelled"][1].any() and len(parts["train"][1]) > 250


def test_a_range_of_rows_does_not_silently_replace_the_test_data():
    with pytest.raises(InputError, match="cannot be given with `test`"):
        parts_of(Data(numbered(np.arange(50)), numbered(np.arange(50, 60))), rows=[0, 40], test="other.npz")


def test_setting_rows_aside_changes_no_training_or_test_row():
    data = Data(numbered(np.arange(200)), numbered(np.arange(200, 260)))
    before, after = parts_of(data, 50), parts_of(data, 50, validation_size=40, unlabelled_size=40, shifted=True)
    assert all(torch.equal(before[part][0], after[part][0]) for part in before)
    (shifted, labels), (test, test_labels) = after["test.shifted"], after["test"]
    assert np.array_equal(labels, test_labels) and (shifted != test).flatten(1).any(1).all()
    with pytest.raises(InputError, match="more than the 120 rows"):
        parts_of(data, 150, validation_size=40, unlabelled_size=40)
