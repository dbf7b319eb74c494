"""Zoos of models from Hugging Face, XGBoost and LightGBM."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from text_models import sentences, text_classifier, tokenizer

from gapbench.bench import Settings, load_model, run
from gapbench.zoo.networks.hugging_face import tokenized


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch, in_process):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["xgboost.XGBClassifier", "lightgbm.LGBMClassifier"])
def test_a_factory_may_return_boosted_trees(kind):
    Path("own.py").write_text(f"import {kind.split('.')[0]}\ndef make(trees): return {kind}(n_estimators=trees)")
    Path("z.toml").write_text('data = "digits"\n[[grid]]\nmodel = "own.py:make"\ntrees = [1, 5]\ntrain_size = 300')
    outcome = run("z.toml", Settings(["leaf_count", "region_count"], budget=0.05))
    table = outcome.results[0].table
    assert not outcome.failures and table.leaf_count.is_monotonic_increasing and table.test_error[1] < 0.4


def test_a_tokenizer_pads_on_its_own_side():
    tokenizer().save_pretrained("right")
    transformers.AutoTokenizer.from_pretrained("right", padding_side="left").save_pretrained("left")
    masks = [tokenized(["good", "a good film"], side)[0, 5:].tolist() for side in ("right", "left")]
    assert masks == [[1, 1, 1, 0, 0], [0, 0, 1, 1, 1]]


@pytest.mark.parametrize("base", ["gpt2", "float16"])
def test_a_model_without_a_padding_token_or_in_half_precision_trains_in_float32(base):
    if base == "gpt2":
        sizes = {"vocab_size": 15, "n_embd": 16, "n_layer": 1, "n_head": 2, "eos_token_id": 4, "bos_token_id": 4}
        torch.manual_seed(0)
        transformers.GPT2Model(transformers.GPT2Config(**sizes)).save_pretrained("base")
        words = tokenizer().backend_tokenizer
        transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="[MASK]").save_pretrained("base")
    else:
        text_classifier(0).bert.save_pretrained("base")
        transformers.AutoModel.from_pretrained("base").half().save_pretrained("half")
        Path("base").rename("whole")
        tokenizer().save_pretrained(Path("half").rename("base"))
    texts, y = sentences(100)
    pd.DataFrame({"text": texts, "label": y}).to_csv("rows.csv", index=False)
    grid = 'model = "transformers:base"\noptimizer = "adam"\nlr = 0.01\nepochs = 20\nbatch_size = 32'
    Path("z.toml").write_text(f'data = {{ name = "rows.csv", tokenizer = "base" }}\n[[grid]]\n{grid}')
    (row,) = run("z.toml", Settings(["margin"])).results[0].table.itertuples()
    assert row.train_error < 0.05 and {p.dtype for p in load_model(row.model).model.parameters()} == {torch.float32}
