"""Time the Python functions, without their imports: `python benchmarks/functions.py`. The inputs are commands.py's."""

import contextlib
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
import subjects
from commands import write_checkpoints, write_table, write_table_zoos
from sklearn.tree import DecisionTreeClassifier
from tables import FOLDER, keep_row
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from gapbench.bench import Settings, run
from gapbench.bench.settings import QUICK_BUDGET
from gapbench.measures import evaluate
from gapbench.reports import render, score, score_zoos, summary_table
from gapbench.reports.scores.summary import FAMILIES
from gapbench.zoo.support.suites import SUITES


def on_text(sentences):
    table = pd.read_csv("sentences.csv")[:sentences]
    tokens = AutoTokenizer.from_pretrained("bert")(table["sentence"].tolist(), padding=True, return_tensors="pt")
    module = AutoModelForSequenceClassification.from_pretrained("bert")
    return partial(evaluate, module, tokens, table["label"].to_numpy(), FAMILIES.values(), budget=QUICK_BUDGET)


def on_images():
    module, x, y, init = subjects.resnet18()
    return partial(evaluate, module, x, y, FAMILIES.values(), init, budget=QUICK_BUDGET)


def among_trees(count):
    people = pd.read_csv("people200000.csv").drop(columns="town")
    y, x, unlabelled = people.pop("bought")[:2000], people[:2000], people[2000:6000]
    first, *peers = (DecisionTreeClassifier(splitter="random", random_state=seed).fit(x, y) for seed in range(count))
    return partial(evaluate, first, x, y, ["committee_disagreement"], unlabelled=unlabelled, peers=peers)


def summary_of(suite):
    return lambda: render([summary_table(score_zoos(FOLDER.parent, list(SUITES[suite])))])


def scores_of(models):
    write_table(path := Path(f"{models}.csv"), models)
    return lambda: score(path, hparams=list("abcd"), test_size=10_000).table()


# Each prepares a call, and only that is timed.
CALLS = {
    "evaluate, the seven families at the quick budget, ResNet-18 on 1,000 images": on_images,
    "evaluate, the same on DistilBERT with 40 sentences": partial(on_text, 40),
    "evaluate, the same on DistilBERT with 300 sentences": partial(on_text, 300),
    "evaluate, one tree's disagreement among 5 on 4,000 rows": partial(among_trees, 5),
    "evaluate, one tree's disagreement among 500 on 4,000 rows": partial(among_trees, 500),
    "run, 10 trees on a CSV file of 2,000 rows": lambda: partial(run, "small.toml", Settings(out="small")),
    "run, 10 trees on a CSV file of 200,000 rows": lambda: partial(run, "long.toml", Settings(out="long")),
    "summary_table of 4 zoos": partial(summary_of, "default"),
    "summary_table of 14 zoos": partial(summary_of, "development"),
    "score, 20 measures of 5,000 models": partial(scores_of, 5000),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_table_zoos(Path())
        write_checkpoints(Path())
        for work, prepare in CALLS.items():
            call, start = prepare(), time.perf_counter()
            call()
            keep_row("functions", {"call": work, "seconds": f"{time.perf_counter() - start:.1f}"})
