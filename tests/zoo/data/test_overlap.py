"""Rows that occur twice are found in data of any size, and changed rows never get the old values."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image
from sklearn.tree import DecisionTreeClassifier

from gapbench.bench import DataSpec, Settings, measure_checkpoints, run
from gapbench.bench.engine.columns import columns_for
from gapbench.bench.model_sets import checkpoint_data
from gapbench.measures import evaluate
from gapbench.reports import Protocol, score_zoos
from gapbench.zoo.data import images, rows
from gapbench.zoo.data.checks import refuse_non_finite_rows
from gapbench.zoo.data.overlap import refuse_seen_rows, row_hashes
from gapbench.zoo.data.pools import make_pools
from gapbench.zoo.data.rows import Rows
from gapbench.zoo.data.sources import Data
from gapbench.zoo.support.errors import InputError

X = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
DATASET = """
import numpy as np, torch
class Labelled(torch.utils.data.Dataset):
    def __init__(self):
        self.x, self.y = np.load("x.npy"), np.load("y.npy")
    def __len__(self):
        return len(self.y)
    def __getitem__(self, row):
        return self.x[row], self.y[row]
def make():
    return torch.nn.Linear(4, 2)
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def all_data_is_large(monkeypatch):
    monkeypatch.setattr(Rows, "is_small", False)


def part(index):
    return Rows(X[index], Y[index])


def image_folder(name, numbers, suffix):
    for number in numbers:
        (folder := Path(name, str(number % 2))).mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(48, 48, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{name}{number}{suffix}")
    return images.image_folder(Path(name), None, images.UNIT)


def test_large_data_gets_the_checks_of_small_data(all_data_is_large):
    spec, train = DataSpec(name="d"), part(np.arange(400))
    with pytest.raises(InputError, match="every test row is also a training row"):
        make_pools(Data(train, part(np.arange(50, 90))), spec)
    with pytest.raises(InputError, match="40 of the 100 unlabelled rows are training rows"):
        make_pools(Data(train, part(np.arange(500, 600)), part(np.arange(360, 460))), spec)
    with pytest.raises(InputError, match="row 2 of the test data"):
        refuse_non_finite_rows(Rows(np.array([[0.0], [1.0], [np.nan]]), [0, 1, 0]), "test")
    twice = np.arange(400) // 2
    pools = make_pools(Data(part(twice)), spec)
    assert not set(twice[pools.train.order]) & set(twice[pools.held_out["test"].order])


@pytest.mark.parametrize("suffix", [".jpg", ".bmp"])
def test_large_image_folders_are_compared_without_decoding_them(suffix, all_data_is_large, monkeypatch):
    train, test = image_folder("train", range(10), suffix), image_folder("test", range(7, 14), suffix)
    monkeypatch.setattr(images.ImageFiles, "take", None)
    of_train, of_test = row_hashes(train, test)
    assert len(set(of_train)) == 10 and np.isin(of_test, of_train).sum() == 3


def test_an_edit_that_keeps_an_image_s_size_changes_a_large_folder_s_identity(monkeypatch):
    monkeypatch.setattr(images, "IMAGES_HASHED", 2)
    folder = image_folder("train", range(8), ".bmp")
    before = folder.digest(np.arange(8))
    shutil.copy("train/0/train0.bmp", "train/0/train2.bmp")
    assert folder.digest(np.arange(8)) != before


@pytest.mark.parametrize("inputs", [8, 300, 3000, 10**5])
def test_inputs_that_recur_by_nature_are_no_leak(inputs):
    generator = np.random.default_rng(inputs)
    for _ in range(20):
        training, unlabelled = (generator.integers(inputs, size=size) for size in (1000, 500))
        refuse_seen_rows(training, unlabelled)
    if inputs >= 3000:
        with pytest.raises(InputError, match="unlabelled rows are training rows"):
            refuse_seen_rows(training, np.r_[unlabelled, training[:250]])


def test_a_small_budget_does_not_hide_training_rows_among_the_unlabelled():
    np.savez("d.npz", x=X[:2900], y=Y[:2900], x_unlabelled=X[2880:])
    Path("net.py").write_text(DATASET)
    torch.save(torch.nn.Linear(4, 2).state_dict(), "a.pt")
    with pytest.raises(InputError, match="20 of the 120 unlabelled"):
        measure_checkpoints(["a.pt"], "net.py:make", "d.npz", Settings(["margin"], budget=0.001))
    tree = DecisionTreeClassifier().fit(X, Y)
    with pytest.raises(InputError, match="20 of the 120 unlabelled"):
        evaluate(tree, X[:2900], Y[:2900], ["low_margin_share"], unlabelled=X[2880:], budget=0.001)


def test_the_overlap_of_a_further_test_set_is_shown_with_its_scores():
    np.savez("d.npz", x=X[:200], y=Y[:200], x_test=X[200:300], y_test=Y[200:300])
    np.savez("night.npz", x=X[185:235], y=Y[185:235])
    zoo = 'data = { name = "d.npz", tests = { night = "night.npz" } }\n[[grid]]\nmodel = "tree"\nmax_depth = [1, 2, 3]'
    Path("z.toml").write_text(zoo)
    run("z.toml", Settings(["leaf_count"], jobs=1))
    assert not score_zoos()[0].remarks
    assert (
        "15 of the 50 test rows are also training rows." in score_zoos(protocol=Protocol(target="gap.night"))[0].remarks
    )


def test_a_large_dataset_is_measured_again_when_its_labels_change(all_data_is_large, monkeypatch):
    monkeypatch.setattr(checkpoint_data, "_ROWS_THAT_IDENTIFY", 2)
    monkeypatch.setattr(rows, "SAMPLE_ROWS", 500)
    Path("net.py").write_text(DATASET)
    np.save("x.npy", X)
    module = torch.nn.Linear(4, 2)
    torch.save(module.state_dict(), "a.pt")
    for y, to_compute in ((Y, 1), (Y, 0), (1 - Y, 1)):
        np.save("y.npy", y)
        outcome = measure_checkpoints(
            ["a.pt"], "net.py:make", "net.py:Labelled", Settings(["training_loss"], jobs=1), allow_underfit=True
        )
        expected = evaluate(module, X, y, ["training_loss"]).value.item()
        assert outcome.computed == to_compute
        assert outcome.results[0].table.training_loss.item() == pytest.approx(expected, 1e-5)


def test_a_file_that_compiled_code_opens_counts_as_a_plugin_s_code():
    Path("mine.py").write_text(
        "from safetensors.numpy import load_file\nfrom gapbench.measures import Model, measure\n"
        "@measure\ndef stored(model: Model) -> float:\n    return float(load_file('w.safetensors')['w'][0])\n"
    )
    keys = []
    for weight in (1.0, 1.0, -1.0):
        safetensors.numpy.save_file({"w": np.array([weight])}, "w.safetensors")
        keys.append(columns_for(Settings(["stored"], plugins=["mine.py"]))[0][0].key)
    assert keys[0] == keys[1] != keys[2]


def test_checkpoints_must_say_how_an_image_folder_was_scaled():
    image_folder("train", range(4), ".png")
    Path("net.py").write_text(DATASET)
    torch.save({}, "a.pt")
    with pytest.raises(InputError, match="say how the networks were given these images"):
        measure_checkpoints(["a.pt"], "net.py:make", "train")
