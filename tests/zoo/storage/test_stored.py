"""Tree arrays and checkpoints."""

import argparse
import collections
import datetime
import io
import os
import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import sklearn
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from gapbench.measures import evaluate
from gapbench.zoo.checkpoints.contents import read_checkpoint
from gapbench.zoo.storage import tree_arrays
from gapbench.zoo.storage.state_dicts import load_weights
from gapbench.zoo.storage.tree_arrays import from_arrays, to_arrays
from gapbench.zoo.support.errors import InputError
from tiny import blobs, mlp, trained


@pytest.mark.parametrize("classifier", [DecisionTreeClassifier(), RandomForestClassifier(12)], ids=["tree", "forest"])
def test_trees_come_back_whole(classifier):
    x, y = (part.numpy() for part in blobs(spread=2.0))
    again = from_arrays(to_arrays(classifier.set_params(random_state=0).fit(x, y)))
    points = np.random.default_rng(0).normal(0, 3, (500, 6))
    assert np.array_equal(again.predict_proba(points), classifier.predict_proba(points))
    first, second = (evaluate(model, x, y, budget=0.02).drop(columns="seconds") for model in (classifier, again))
    assert first.equals(second)


@pytest.mark.parametrize("field", ["threshold", "right_child"])
def test_a_scikit_learn_that_reads_the_nodes_differently_is_named(field, monkeypatch):
    x, y = (part.numpy() for part in blobs(spread=2.0))
    arrays, filled = to_arrays(DecisionTreeClassifier(random_state=0).fit(x, y)), tree_arrays._filled
    misread = {"threshold": arrays["threshold"].numpy() + 1, "right_child": arrays["left_child"].numpy()}
    monkeypatch.setattr(tree_arrays, "_filled", lambda blank, tree: filled(blank, tree | {field: misread[field]}))
    with pytest.raises(InputError, match=f"scikit-learn {sklearn.__version__} cannot take stored trees"):
        from_arrays(arrays)


def test_malformed_tree_arrays_are_refused_or_safe():
    x, y = (part.numpy() for part in blobs(spread=2.0))
    whole, refused = to_arrays(RandomForestClassifier(3, random_state=0).fit(x, y)), 0
    for seed in range(400):
        generator, arrays = random.Random(seed), {name: array.clone() for name, array in whole.items()}
        name, damage = generator.choice(sorted(arrays)), generator.randrange(6)
        if damage < 3:
            arrays[name].view(-1)[generator.randrange(arrays[name].numel())] = torch.tensor(
                generator.choice([-7, -1, 0, 1, 10**6])
            ).to(arrays[name].dtype)
        else:
            arrays[name] = [arrays[name][:-1], arrays[name].half(), arrays[name][None]][damage - 3]
        try:
            forest = from_arrays(arrays)
        except InputError:
            refused += 1
        else:
            assert damage < 3
            assert np.allclose(forest.predict_proba(np.zeros((1, forest.n_features_in_))).sum(), 1)
    assert refused > 250


def saved(content):
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


FORMS = {
    "plain": saved,
    "safetensors": safetensors.torch.save,
    "beside an epoch": lambda state: saved(dict(state) | {"epoch": 3}),
    "prefixed": lambda state: saved(prefixed(state, "module._orig_mod.model.")),
    "half": lambda state: saved({key: value.double() for key, value in state.items()}),
    "nested": lambda state: saved(
        {
            "run": {"net": state},
            "optimizer": {"state": {0: {"momentum_buffer": torch.ones(3)}}},
            "accuracy": np.float32(0.9),
            "history": np.arange(3),
            "args": argparse.Namespace(lr=0.1, out=Path("somewhere")),
        }
    ),
    "from a GPU": lambda state: saved(state).replace(b"\x03\x00\x00\x00cpu", b"\x03\x00\x00\x00mps"),
}


@pytest.mark.parametrize("form", FORMS)
def test_checkpoints_in_any_form(form):
    state, module = trained("mlp")[0].state_dict(), mlp()
    load_checkpoint(module, FORMS[form](state), "net.pt")
    torch.testing.assert_close(module.state_dict(), state)


def load_checkpoint(module, content, name, key=None):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        load_weights(module, read_checkpoint([Path(folder, name)], name, module, key), name)


class EasyDict(dict):
    pass


def test_a_file_that_torch_cannot_open_safely_says_how_to_save_it_again():
    buffer = io.BytesIO()
    torch.save(mlp().state_dict(), buffer, _use_new_zipfile_serialization=False)
    with pytest.raises(InputError, match=r"format of torch before 1\.6.*save it again"):
        load_checkpoint(mlp(), buffer.getvalue(), "net.pt")


def test_whatever_lies_beside_the_weights_is_passed_over():
    state, module, buffer = trained("mlp")[0].state_dict(), mlp(), io.BytesIO()
    beside = {
        "saved": datetime.datetime(2020, 1, 1),
        "recent": collections.deque([0.1, 0.2], 5),
        "history": collections.defaultdict(list, loss=[1.0]),
        "version": torch.__version__,
        "best": np.float64(0.5),
        "config": EasyDict(lr=0.1),
    }
    lightning = prefixed(state, "net.") | {"criterion.weight": torch.ones(3)}
    torch.save(beside | {"state_dict": lightning}, buffer)
    load_checkpoint(module, buffer.getvalue(), "net.ckpt")
    torch.testing.assert_close(module.state_dict(), state)


def test_an_averaged_model_is_a_choice_like_any_other():
    network, module = trained("mlp")[0], mlp()
    averaged = torch.optim.swa_utils.AveragedModel(network)
    content = saved({"model": mlp().state_dict(), "model_ema": averaged.state_dict()})
    with pytest.raises(InputError, match=r"model, model_ema\.module\. Choose"):
        load_checkpoint(module, content, "net.pt")
    load_checkpoint(module, content, "net.pt", "model_ema")
    torch.testing.assert_close(module.state_dict(), network.state_dict())


def test_two_tensors_for_one_tied_weight_are_refused():
    untied, tied = (torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)) for _ in range(2))
    tied[1].weight = tied[0].weight
    load_checkpoint(tied, saved(tied.state_dict()), "net.pt")
    with pytest.raises(InputError, match=r"ties 0\.weight to 1\.weight"):
        load_checkpoint(tied, saved(untied.state_dict()), "net.pt")


def test_a_module_that_asks_for_the_version_of_its_state():
    from torchvision.models import mnasnet0_5

    network, module = mnasnet0_5(num_classes=2), mnasnet0_5(num_classes=2)
    load_checkpoint(module, safetensors.torch.save(network.state_dict()), "net.safetensors")
    torch.testing.assert_close(module.state_dict(), network.state_dict())


def test_several_fitting_entries_need_a_key():
    state, module = trained("mlp")[0].state_dict(), mlp()
    content = saved({"model": mlp().state_dict(), "ema": state})
    with pytest.raises(InputError, match=r"model, ema\. Choose one with --key"):
        load_checkpoint(module, content, "net.pt")
    load_checkpoint(module, content, "net.pt", "ema")
    torch.testing.assert_close(module.state_dict(), state)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            lambda state: saved({k.replace("4.", "head."): v for k, v in state.items()}),
            "2 missing: 4.weight, 4.bias; 2 unexpected: head",
        ),
        (lambda state: saved(dict(state) | {"0.bias": torch.ones(2)}), "shapes in net.pt"),
        (lambda state: saved(mlp()), r"weights_only=False\).state_dict\(\)"),
        (lambda state: saved(state)[:200], "damaged"),
        (lambda state: b"", "damaged"),
        (lambda state: saved({"epoch": 1}), "no state dict"),
    ],
)
def test_bad_checkpoints_name_their_fault(content, message):
    with pytest.raises(InputError, match=message):
        load_checkpoint(mlp(), content(trained("mlp")[0].state_dict()), "net.pt")


def test_a_checkpoint_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(InputError, match="could run code"):
        load_checkpoint(mlp(), saved({"model": mlp().state_dict(), "extra": MakesAFolder()}), "net.pt")
    assert not (tmp_path / "ran").exists()
