"""A tiny text classifier with its tokenizer, made without any download."""

import copy
import random
from functools import cache

import torch
import transformers

WORDS = ["good", "fine", "bad", "dull", "a", "film", "plot", "the", "is", "very"]
LABELS = ["positive", "negative"]


def sentences(count=48, seed=0):
    draw = random.Random(seed)
    y = [row % 2 for row in range(count)]
    texts = [
        [draw.choice(WORDS[2 * label : 2 * label + 2]), *draw.choices(WORDS[4:], k=draw.randint(1, 6))] for label in y
    ]
    return [" ".join(draw.sample(words, len(words))) for words in texts], torch.tensor(y)


@cache
def tokenizer():
    return transformers.BertTokenizer(
        {word: i for i, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])}
    )


def tokens(texts):
    return tokenizer()(texts, padding=True, return_tensors="pt")


def fit_text(model, steps=40):
    texts, y = sentences()
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        model(**tokens(texts), labels=y).loss.backward()
        optimizer.step()
    return model.eval()


@cache
def text_classifier(steps=40):
    """Shared between tests: do not change it."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.BertConfig(
        vocab_size=15, max_position_embeddings=16, id2label=dict(enumerate(LABELS)), **sizes
    )
    torch.manual_seed(0)
    return fit_text(transformers.BertForSequenceClassification(config), steps)


def reversed_twin():
    """The same classifier, with its outputs and their names in the other order."""
    twin = copy.deepcopy(text_classifier())
    for parameter in twin.classifier.parameters():
        parameter.data = parameter.data.flip(0)
    twin.config.id2label = dict(enumerate(reversed(LABELS)))
    return twin
