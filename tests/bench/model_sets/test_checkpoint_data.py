"""`bench measure` reads the data as the models were given it, or stops."""

import copy
import json
import runpy
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from text_models import LABELS, fit_text, reversed_twin, sentences, text_classifier, tokenizer, tokens

from gapbench.bench import Settings, measure_checkpoints
from gapbench.measures import evaluate
from gapbench.zoo.data.data_spec import DataSpec
from gapbench.zoo.support.errors import InputError
from tiny import blobs, fit

NAMES = ["train_error", "margin", "frobenius_norm", "distance_from_init"]


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)


def measured(checkpoints, model, data, **arguments):
    measure_checkpoints([checkpoints], model, data, Settings(NAMES, jobs=1), **arguments)
    return pd.read_csv("runs/checkpoints/results.csv").iloc[0]


@pytest.fixture
def folders():
    """The order of the labels is not the alphabet's, and the table spells them in capitals."""
    text_classifier().save_pretrained("saved/checkpoint-40")
    text_classifier(0).save_pretrained("start")
    tokenizer().save_pretrained("saved")
    for name, (texts, y) in (("train", sentences()), ("test", sentences(20, seed=1))):
        pd.DataFrame({"sentence": texts, "label": [LABELS[i].upper() for i in y]}).to_csv(f"{name}.csv")


def test_a_hugging_face_folder_needs_no_factory(folders):
    row = measured("saved", None, DataSpec(name="train.csv", test="test.csv"), init="start")
    texts, y = sentences()
    expected = evaluate(text_classifier(), tokens(texts), y, NAMES, text_classifier(0).state_dict()).value
    assert row[NAMES].to_dict() == pytest.approx(expected.to_dict(), rel=1e-4)
    assert row.train_error == row.test_error == 0


def test_what_is_wrong_with_a_folder_is_named(folders):
    text_classifier().bert.save_pretrained("saved/encoder")
    torch.save(text_classifier().state_dict(), "bare.pt")
    Path("stars.csv").write_text("text,label\na good film,five\nthe plot is dull,one\n")
    shutil.copytree("saved/checkpoint-40", "saved/unnamed")
    config = json.loads(Path("saved/unnamed/config.json").read_text())
    Path("saved/unnamed/config.json").write_text(json.dumps(config | {"id2label": {0: "LABEL_0", 1: "LABEL_1"}}))
    for checkpoint, data, message in (
        ("saved/encoder", "train.csv", "no weights for classifier.bias"),
        ("saved/unnamed", "train.csv", "do not name their outputs"),
        ("start", "train.csv", "--tokenizer"),
        ("bare.pt", "train.csv", "--model"),
        ("saved/checkpoint-40", "stars.csv", "the model lacks: 'five', 'one'"),
    ):
        with pytest.raises(InputError, match=message):
            measured(checkpoint, None, data)


def test_a_table_of_numbers_must_say_how_they_were_scaled():
    x, y = blobs()
    raw = 10 * x + 50
    standard = (raw - raw.mean(0)) / raw.std(0, correction=0)
    module, _ = fit(torch.nn.Linear(6, 3), standard, y)
    torch.save(module.state_dict(), "linear.pt")
    Path("net.py").write_text("import torch\ndef make():\n    return torch.nn.Linear(6, 3)\n")
    pd.DataFrame(raw.numpy(), columns=[*"abcdef"]).assign(kind=y.numpy()).to_csv("rows.csv", index=False)
    with pytest.raises(InputError, match="--normalize standard"):
        measured("linear.pt", "net.py:make", DataSpec(name="rows.csv", label="kind"))
    with pytest.raises(InputError, match=r"no checkpoint knows its training data.*--normalize.*--allow-underfit"):
        measured("linear.pt", "net.py:make", DataSpec(name="rows.csv", label="kind", normalize="none"))
    for normalize, inputs in (("standard", standard), ("none", raw)):
        data = DataSpec(name="rows.csv", label="kind", normalize=normalize)
        row = measured("linear.pt", "net.py:make", data, allow_underfit=normalize == "none")
        assert row.margin == pytest.approx(evaluate(module, inputs, y, ["margin"]).value.item(), rel=1e-3)


def test_words_in_a_table_are_not_encoded_by_a_guess():
    x, y = blobs()
    torch.save(fit(torch.nn.Linear(6, 3), x, y)[0].state_dict(), "linear.pt")
    Path("net.py").write_text("import torch\ndef make():\n    return torch.nn.Linear(6, 3)\n")
    table = pd.DataFrame(x.numpy(), columns=[*"abcdef"]).assign(town=["Bern", "Lyon"] * 60, label=y.numpy())
    table.to_parquet("rows.parquet")
    with pytest.raises(InputError, match="words or empty cells in town"):
        measured("linear.pt", "net.py:make", DataSpec(name="rows.parquet", normalize="none"))
    data = DataSpec(name="rows.parquet", normalize="none", ignore=["town"])
    assert measured("linear.pt", "net.py:make", data).train_error < 0.2


@pytest.mark.parametrize("classes", [[str(i) for i in range(12)], ["ant", "Bee", "cat", "Dog"]])
def test_class_folders_in_another_order(classes, capsys):
    draw, y = np.random.default_rng(0), torch.arange(96) % len(classes)
    pixels = (draw.integers(40, 215, (12, 4, 4, 3))[y] + draw.integers(-30, 30, (96, 4, 4, 3))).astype(np.uint8)
    for row, label in enumerate(y):
        (folder := Path("images", "test" if row > 71 else "train", classes[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[row]).save(folder / f"{row}.png")
    Path("net.py").write_text(
        "from torch import nn\nmake = lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(48, classes))"
    )
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, len(classes)))
    torch.save(fit(module, torch.tensor(pixels).permute(0, 3, 1, 2) / 255, y)[0].state_dict(), "a.pt")
    data = DataSpec(name="images", normalize="none")
    with pytest.raises(InputError, match="order of the classes"):
        measured("a.pt", "net.py:make", data)
    assert f"in this order: {', '.join(sorted(classes))}" in capsys.readouterr().err
    row = measured("a.pt", "net.py:make", data, classes=classes)
    assert row.train_error == row.test_error == 0 and f"order: {', '.join(classes)}" in capsys.readouterr().err
    with pytest.raises(InputError, match="the model lacks"):
        measured("a.pt", "net.py:make", data, classes=classes[1:])


def test_one_checkpoint_that_fits_is_enough_and_evaluate_takes_any(folders):
    text_classifier(0).save_pretrained("saved/checkpoint-0")
    assert measured("saved", None, "train.csv").train_error > 0.25
    assert evaluate(text_classifier(0), tokens(sentences()[0]), sentences()[1], ["margin"]).value.notna().all()


def test_folders_may_order_the_same_labels_differently(folders):
    reversed_twin().save_pretrained("saved/twin")
    pd.DataFrame({"sentence": [f"{text} a film" for text in sentences(20, seed=2)[0]]}).to_csv(
        "others.csv", index=False
    )
    data, names = DataSpec(name="train.csv", unlabelled="others.csv"), ["train_error", "committee_disagreement"]
    table = measure_checkpoints(["saved"], None, data, Settings(names)).results[0].table
    assert len(table) == 2 and not table[names].any(axis=None)
    pd.DataFrame(dict(zip(("sentence", "label"), sentences(), strict=True))).to_csv("numbers.csv")
    with pytest.raises(InputError, match="write the labels as names"):
        measured("saved", None, "numbers.csv")


def test_tokenizers_are_compared_in_all_but_their_padding(folders):
    shutil.copytree("saved/checkpoint-40", "saved/other")
    saved = json.loads(Path("saved/tokenizer.json").read_text())
    Path("saved/other/tokenizer.json").write_text(json.dumps(saved | {"truncation": {"max_length": 9}}, sort_keys=True))
    assert measured("saved", None, "train.csv").train_error == 0
    Path("saved/other/tokenizer.json").write_text(json.dumps(saved | {"added_tokens": []}))
    with pytest.raises(InputError, match="different tokenizers"):
        measured("saved", None, "train.csv")


FACTORIES = """
import peft, transformers

def base():
    return transformers.AutoModelForSequenceClassification.from_pretrained("base")

def wrapped():
    return peft.get_peft_model(base(), peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["query", "value"]))
"""


@pytest.mark.parametrize("model", [None, "net.py:base", "net.py:wrapped"])
def test_an_adapter_is_measured_as_the_merged_model(folders, model):
    text_classifier(3).bert.save_pretrained("base")
    Path("net.py").write_text(FACTORIES)
    torch.manual_seed(0)
    tuned = fit_text(runpy.run_path("net.py")["wrapped"]())
    tuned.save_pretrained("saved/lora")
    shutil.copytree("saved/lora", "saved/lost")
    settings = json.loads(Path("saved/lost/adapter_config.json").read_text())
    Path("saved/lost/adapter_model.safetensors").write_bytes(b"half")
    outcome = measure_checkpoints(["saved/lora", "saved/lost"], model, "train.csv", Settings(NAMES[:3]))
    texts, y = sentences()
    expected = evaluate(copy.deepcopy(tuned).merge_and_unload(), tokens(texts), y, NAMES[:3]).value.to_dict()
    assert outcome.results[0].table.loc[0, NAMES[:3]].to_dict() == pytest.approx(expected, rel=1e-4)
    assert len(outcome.failures) == 1 and settings["base_model_name_or_path"] == "base"


def test_a_folder_that_was_saved_whole_over_its_shards(folders):
    index = {"weight_map": {"classifier.bias": "model-00001-of-00002.safetensors"}}
    Path("saved/checkpoint-40/model.safetensors.index.json").write_text(json.dumps(index))
    assert measured("saved", None, "train.csv").train_error == 0


def test_a_name_on_the_hub_is_read_from_its_cache(folders, monkeypatch):
    commit, cached = "0" * 40, Path("hub/models--someone--moods")
    for saved in (text_classifier(), tokenizer()):
        saved.save_pretrained(cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    row = measured("someone/moods", None, "train.csv")
    assert (row.model, row.train_error) == ("someone/moods", 0)
    with pytest.raises(InputError, match="no such checkpoint: someone/else"):
        measured("someone/else", None, "train.csv")


def test_unlabelled_rows_may_not_be_the_test_rows(folders):
    with pytest.raises(InputError, match="unlabelled rows are test rows"):
        texts = [f"{text} {other}" for text, other in zip(sentences(20)[0], sentences(20, 3)[0], strict=True)]
        pd.DataFrame({"sentence": texts, "label": LABELS * 10}).to_csv("test.csv", index=False)
        measured("saved", None, DataSpec(name="train.csv", test="test.csv", unlabelled="test.csv"))
