"""Text classifiers, whose inputs are a tokenizer's output."""

import copy

import peft
import pytest
import torch
import transformers
from text_models import fit_text, sentences, text_classifier, tokens

from gapbench.measures import evaluate, registered
from gapbench.zoo.data.datasets import data_home
from gapbench.zoo.data.downloads import TEXTS
from gapbench.zoo.support.errors import InputError
from tiny import disagreeing, view

TEXTS_AND_LABELS = sentences()
INPUTS, Y = tokens(TEXTS_AND_LABELS[0]), TEXTS_AND_LABELS[1]
ONE_OF_EACH_FAMILY = [
    "region_count",
    "frobenius_norm",
    "margin",
    "pacbayes_flatness",
    "log_spectral_product",
    "geometric_complexity",
    "nc1",
]


def margin_of(logits, y):
    own = logits.gather(1, y[:, None])[:, 0]
    return float((own - logits.scatter(1, y[:, None], -torch.inf).amax(1)).quantile(0.1))


def test_every_measure_gives_a_value_or_a_reason():
    model = text_classifier()
    table = evaluate(model, INPUTS, Y, budget=0.01)
    assert table[table.status == "error"].reason.to_dict() == {}
    assert set(table.status[ONE_OF_EACH_FAMILY]) == {"ok"}
    assert table.value["margin"] == pytest.approx(margin_of(model(**INPUTS).logits.detach(), Y), rel=1e-4)


def test_geometric_complexity_is_taken_at_the_embeddings():
    model = text_classifier()
    vectors = model.get_input_embeddings()(INPUTS["input_ids"]).detach().requires_grad_()
    logits = model(inputs_embeds=vectors, attention_mask=INPUTS["attention_mask"]).logits
    slopes = [torch.autograd.grad(column.sum(), vectors, retain_graph=True)[0] for column in logits.T]
    expected = sum(slope.square().sum() for slope in slopes) / len(Y)
    assert evaluate(model, INPUTS, Y, ["geometric_complexity"]).value.item() == pytest.approx(float(expected), rel=1e-3)


def test_a_point_between_two_sentences_has_the_mask_of_the_nearer():
    model, short, long = text_classifier(), 0, 1
    inputs = tokens(["good film", "the plot is very dull"])
    network = view(model, inputs, Y[:2])
    vectors = model.get_input_embeddings()(inputs["input_ids"])
    for share, nearer in ((0.3, short), (0.7, long)):
        between = torch.lerp(vectors[short], vectors[long], share)[None]
        expected = model(inputs_embeds=between, attention_mask=inputs["attention_mask"][[nearer]]).logits
        found = network.scores(torch.lerp(network.points[short], network.points[long], share)[None])
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_more_padding_changes_no_measure():
    padded = {name: torch.nn.functional.pad(field, (0, 6)) for name, field in INPUTS.items()}
    names = ["hidden_margin", "input_margin", "k_variance_margin", "cross_polytope_crossings", "*_random_direction"]
    options = {"cross_polytope_crossings": {"radius": 0.05}}
    short, long = (evaluate(text_classifier(), x, Y, names, options=options, budget=0.3) for x in (INPUTS, padded))
    assert set(long.status) == {"ok"} and disagreeing(short, long) == []


def test_padding_without_a_mask_is_refused():
    for inputs in (INPUTS["input_ids"], {"input_ids": INPUTS["input_ids"]}):
        with pytest.raises(InputError, match="no attention mask"):
            evaluate(text_classifier(), inputs, Y, ["margin"])


def with_lora(model, modules):
    config = peft.LoraConfig(task_type="SEQ_CLS", r=2, lora_alpha=8, target_modules=modules, init_lora_weights=False)
    torch.manual_seed(0)
    return peft.get_peft_model(copy.deepcopy(model), config).eval()


def test_a_peft_model_has_the_values_of_the_merged_one():
    adapted = fit_text(with_lora(text_classifier(), ["query", "value"]), steps=10)
    names = [name for name in registered() if name != "noise"]
    table = evaluate(adapted, INPUTS, Y, names, budget=0.01)
    merged = evaluate(adapted.merge_and_unload(), INPUTS, Y, names, budget=0.01)
    assert table.status.to_dict() == merged.status.to_dict() and disagreeing(merged, table) == []


@pytest.mark.slow
def test_distilbert_on_sst2(record_property):
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    lines = TEXTS["sst2"].fetch(data_home() / "tables").read_text("latin-1").splitlines()[:200]
    y = torch.tensor([int(line[0]) for line in lines])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer([line[2:] for line in lines], padding=True, truncation=True, max_length=24, return_tensors="pt")
    table = evaluate(model, inputs, y, ONE_OF_EACH_FAMILY, budget=0.01)
    record_property("plain", table.to_string())
    assert set(table.status) == {"ok"}
    with torch.no_grad():
        assert table.value["margin"] == pytest.approx(margin_of(model(**inputs).logits, y), rel=1e-4)

    adapted = with_lora(model, ["q_lin", "v_lin"])
    table = evaluate(adapted, inputs, y, ONE_OF_EACH_FAMILY, budget=0.01)
    merged = evaluate(adapted.merge_and_unload(), inputs, y, ONE_OF_EACH_FAMILY, budget=0.01)
    record_property("adapted", table.assign(merged=merged.value).to_string())
    assert set(table.status) == {"ok"} and disagreeing(merged, table) == []
