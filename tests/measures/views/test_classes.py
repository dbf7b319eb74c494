"""A class has one identity, and a network's scores are logits, however the model hands them out."""

import copy

import pytest
import torch
import transformers
from text_models import LABELS, reversed_twin, sentences, text_classifier, tokenizer, tokens
from torch import nn
from torch.utils.data import DataLoader

from gapbench.measures import evaluate
from gapbench.zoo.support.errors import InputError
from tiny import trained

NAMES = ["train_error", "training_loss", "margin", "frobenius_norm"]


def test_a_sigmoid_for_each_class_is_stripped():
    module, x, y, _ = trained("mlp")
    squashed = nn.Sequential(copy.deepcopy(module), nn.Sigmoid())
    assert evaluate(squashed, x, y, NAMES).value.equals(evaluate(module, x, y, NAMES).value)


def test_labels_go_to_the_outputs_of_their_names():
    texts, y = sentences()
    expected = evaluate(text_classifier(), tokens(texts), y, NAMES).value.to_dict()
    for model in (text_classifier(), reversed_twin()):
        found = evaluate(model, tokens(texts), [LABELS[i].upper() for i in y], NAMES).value
        assert found.to_dict() == pytest.approx(expected) and found.train_error == 0
    with pytest.raises(InputError, match="the model lacks: 'neutral'"):
        evaluate(text_classifier(), tokens(texts), [["positive", "neutral"][i] for i in y], NAMES)


@pytest.mark.parametrize("named", [True, False])
def test_a_peer_may_order_its_outputs_otherwise(named):
    (texts, y), others = sentences(), tokens([f"{text} a film" for text in sentences(20, seed=1)[0]])
    labels = [LABELS[i] for i in y] if named else y
    arguments = {"unlabelled": others, "peers": [reversed_twin()]}
    assert evaluate(text_classifier(), tokens(texts), labels, ["committee_disagreement"], **arguments).value.item() == 0


def test_a_loader_of_mappings_that_are_padded_batch_by_batch():
    texts, y = sentences()
    rows = [dict(tokenizer()(text)) | {"label": int(label)} for text, label in zip(texts, y, strict=True)]
    loader = DataLoader(rows, 4, shuffle=True, collate_fn=transformers.DataCollatorWithPadding(tokenizer()))
    assert len({batch["input_ids"].shape[1] for batch in loader}) > 1
    state = torch.get_rng_state()
    found = evaluate(text_classifier(), loader, measures=NAMES).value
    assert torch.get_rng_state().equal(state)
    assert found.to_dict() == pytest.approx(evaluate(text_classifier(), tokens(texts), y, NAMES).value.to_dict(), 1e-4)
