"""Data is checked where it enters, for zoos, `bench measure` and `evaluate` alike."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from gapbench.bench import Settings, measure_checkpoints, run
from gapbench.measures import evaluate
from gapbench.reports import score_zoos
from gapbench.zoo.data.data_spec import DataSpec
from gapbench.zoo.support.errors import InputError
from gapbench.zoo.support.user_code import UserFile

pytestmark = pytest.mark.usefixtures("in_process")

GENERATOR = np.random.default_rng(0)
X, X_TEST = GENERATOR.integers(256, size=(2, 30, 3, 6, 6), dtype=np.uint8)
Y = np.arange(30) % 3
WORDS = np.array(["cat", "dog", "émeu"])
CODE = """\
import torch
from torch import nn

def make():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 3))

class Flipping(torch.utils.data.Dataset):
    def __len__(self):
        return 30

    def __getitem__(self, row):
        x = torch.arange(108.0).reshape(3, 6, 6) + row
        return x.flip(-1) if torch.rand(()) < 0.5 else x, row % 3
"""


@pytest.fixture(autouse=True)
def module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(CODE)
    module = UserFile.read("net.py").function("make")()
    torch.save(module.state_dict(), "a.pt")
    return module


def save(**changes):
    np.savez("d.npz", **{"x": X / 255, "y": Y, "x_test": X_TEST / 255, "y_test": Y} | changes)


def as_zoo(model='model = "cnn"\nepochs = 1\nwidth = 2', data='name = "d.npz"'):
    Path("z.toml").write_text(f"[data]\n{data}\n[[grid]]\n{model}")
    return run("z.toml", Settings(["margin"])).results[0]


def as_checkpoint(**spec):
    return measure_checkpoints(
        ["a.pt"], "net.py:make", DataSpec(**{"name": "d.npz"} | spec), Settings(["margin"]), allow_underfit=True
    ).results[0]


def with_nan(x):
    x = x / 255
    x[17, 1, 2, 3] = np.nan
    return x


@pytest.mark.parametrize("enter", [as_zoo, as_checkpoint])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": Y + 1}, "labels that the training data lacks: 3"),
        ({"y_test": np.array([*"abc"])[Y]}, "lacks: 'a', 'b', 'c'. Its labels are 0, 1, 2"),
        ({"x_test": X[::-1] / 255}, "every test row is also a training row"),
        ({"x_test": with_nan(X_TEST)}, "row 17 of the test data"),
        ({"x": with_nan(X)}, "row 17 of the training data"),
        ({"x_test": X_TEST}, "scale both alike"),
        ({"x_test": X_TEST[:, :2] / 255}, "the test inputs have"),
        ({"x": X.transpose(0, 2, 3, 1) / 255, "x_test": X_TEST.transpose(0, 2, 3, 1) / 255}, "channels last"),
    ],
)
def test_what_is_refused(enter, changes, message):
    save(**changes)
    with pytest.raises(InputError, match=message):
        enter()


@pytest.mark.parametrize("enter", [as_zoo, as_checkpoint])
def test_labels_may_differ_in_case_and_a_partial_overlap_is_shown(enter):
    x_test = np.concatenate([X[:4], X_TEST[4:]]) / 255
    save(x_test=x_test)
    expected = enter().table.test_error
    save(x_test=x_test, y=WORDS[Y], y_test=np.array(["Cat", "DOG", "E\u0301meu"])[Y])
    results = enter()
    assert results.table.test_error.equals(expected)
    assert "4 of the 30 test rows are also training rows." in score_zoos(zoos=[results.name])[0].remarks


def test_the_options_settle_bytes_and_channels(module):
    expected = evaluate(module, X / 255, Y, ["margin"]).value["margin"]
    save(x=X.transpose(0, 2, 3, 1), x_test=X_TEST.transpose(0, 2, 3, 1))
    with pytest.raises(InputError, match="--normalize none"):
        as_checkpoint(channels="last")
    assert as_checkpoint(channels="last", normalize="none").table.margin[0] == pytest.approx(expected, rel=1e-5)
    raw = evaluate(module, X.astype(float), Y, ["margin"]).value["margin"]
    assert as_checkpoint(channels="last", normalize="bytes").table.margin[0] == pytest.approx(raw, rel=1e-5)
    assert as_zoo(data='name = "d.npz"\nchannels = "last"').models.status[0] == "ok"


def test_evaluate_refuses_the_same_but_takes_bytes_that_the_model_scales(module):
    for x, message in (
        (X, "the inputs are bytes"),
        (with_nan(X), "row 17"),
        (X.transpose(0, 2, 3, 1) / 255, "permute"),
    ):
        with pytest.raises(InputError, match=message):
            evaluate(module, x, Y, ["margin"])

    class Scaling(nn.Sequential):
        def forward(self, x):
            return super().forward(x / 255)

    expected = evaluate(module, X / 255, Y, ["margin"]).value["margin"]
    assert evaluate(Scaling(module), X, Y, ["margin"]).value["margin"] == pytest.approx(expected, rel=1e-5)


def test_a_dataset_that_augments_is_refused_everywhere(module):
    flipping = UserFile.read("net.py").function("Flipping")()
    for enter in (
        lambda: as_zoo(data='name = "net.py:Flipping"'),
        lambda: as_checkpoint(name="net.py:Flipping"),
        lambda: evaluate(module, DataLoader(flipping), measures=["margin"]),
    ):
        with pytest.raises(InputError, match="a different input each time"):
            enter()


def test_test_rows_of_a_class_that_a_small_training_set_misses_are_errors():
    y = np.r_[np.arange(199) % 2, 2]
    np.savez(
        "d.npz",
        x=y[:, None] + np.arange(200)[:, None] / 1000,
        y=y,
        x_test=[[0.3], [1.3], [2.3], [2.4]],
        y_test=[0, 1, 2, 2],
    )
    assert as_zoo('model = "tree"\ntrain_size = 10').table.test_error[0] == 0.5


def test_a_stored_tree_sends_missing_values_where_the_fitted_one_did():
    x = GENERATOR.normal(size=(400, 2))
    y = (x[:, 0] > 0).astype(int)
    x[x[:, 0] < -0.5, 0] = np.nan
    x[(x[:, 0] > 0) & (x[:, 1] > 1), 1] = np.nan
    np.savez("d.npz", x=x[:200], y=y[:200], x_test=x[200:], y_test=y[200:])
    assert as_zoo('model = ["tree", "forest"]').table.train_error.tolist() == [0, 0]
