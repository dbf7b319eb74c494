"""Time the commands, start-up included: `python benchmarks/commands.py [FOLDER]`.

It runs the default suite from nothing, unless FOLDER holds one from an earlier call.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tables import keep_row

SCORE = "score {} --hparams a,b,c,d --test-size 10000 --format csv"
QUICK = "measure resnet18.pt --model net.py:make --data images.npz --quick"
TEXT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RESNET = """from gapbench.zoo.networks.factories import Factory
def make(input_shape, classes):
    return Factory("resnet18").build({}, input_shape, classes)
"""
TABLE_ZOO = """data = {{ name = "people{rows}.csv", label = "bought", unlabelled_size = 500 }}
[[grid]]
model = "tree"
max_depth = [2, 4, 8, 12, 16]
splitter = "random"
seeds = {seeds}
"""
WORK = {
    "bench run --all, with nothing to do": "run --all",
    "bench run --all --dry-run, from nothing": "run --all --dry-run --out empty",
    "bench table: the summary": "table",
    "bench report, with its PDF figures": "report",
    "bench check, all the measures": "check",
    "bench score, 20 measures of 5,000 models": SCORE.format("5000.csv"),
    "bench score, 20 measures of 50,000 models": SCORE.format("50000.csv"),
    "bench run, all measures of 10 trees on a CSV file of 2,000 rows": "run --zoo small.toml --out small",
    "bench run, all measures of 10 trees on a CSV file of 200,000 rows": "run --zoo long.toml --out long",
    "bench run, disagreement among 500 trees": "run --zoo many.toml --measures *_disagreement --out many",
    "bench measure --quick, ResNet-18 on 1,000 images": f"{QUICK} --out images",
    "bench measure --quick, DistilBERT on 300 sentences": "measure bert --data sentences.csv --quick --out text",
}


def time_command(arguments, folder, environment=None):
    command, start = [sys.executable, "-P", "-m", "gapbench.bench", *arguments], time.perf_counter()
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"bench {arguments[0]} failed:\n{done.stderr}")
    return time.perf_counter() - start


def write_table(path, models):
    """20 measures of a grid with four axes and ten seeds."""
    generator = np.random.default_rng(0)
    axes = np.indices((5, 5, 5, models // 1250, 10)).reshape(5, -1)[:4].T
    gap = (axes / axes.max(0)).mean(1) / 4 + 0.01 * generator.normal(size=models)
    measures = {f"m{i}": gap + 0.01 * (i + 1) * generator.normal(size=models) for i in range(20)}
    pd.DataFrame(axes, columns=list("abcd")).assign(gap=gap.round(4), **measures).to_csv(path, index=False)


def write_table_zoos(folder):
    generator = np.random.default_rng(0)
    for rows in (2000, 200_000):
        people = pd.DataFrame(generator.normal(size=(rows, 10)).round(3)).add_prefix("x")
        people["town"] = generator.choice(["Oslo", "Lima", "Pune"], rows)
        people["bought"] = people["x0"] * people["x1"] + generator.normal(size=rows) > (people["town"] == "Lima")
        people.to_csv(folder / f"people{rows}.csv", index=False)
    for name, rows, seeds in (("small", 2000, 2), ("long", 200_000, 2), ("many", 2000, 100)):
        (folder / f"{name}.toml").write_text(TABLE_ZOO.format(rows=rows, seeds=seeds))


def write_checkpoints(folder):
    import subjects
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    module, x, y, _ = subjects.resnet18()
    torch.save(module.state_dict(), folder / "resnet18.pt")
    np.savez(folder / "images.npz", x=x, y=y)
    (folder / "net.py").write_text(RESNET)
    for kind in (AutoModelForSequenceClassification, AutoTokenizer):
        kind.from_pretrained(TEXT_MODEL).save_pretrained(folder / "bert")
    generator, praise = np.random.default_rng(0), [["dull", "clumsy", "tiresome"], ["moving", "witty", "superb"]]
    words = "the plot cast ending score camera script is was seems rather quite and throughout this film".split()
    labels = np.arange(300) % 2
    sentences = [" ".join([*generator.choice(words, 24), *generator.choice(praise[label], 3)]) for label in labels]
    pd.DataFrame({"sentence": sentences, "label": labels}).to_csv(folder / "sentences.csv", index=False)


def main(folder):
    for models in (5000, 50_000):
        write_table(folder / f"{models}.csv", models)
    write_table_zoos(folder)
    write_checkpoints(folder)
    time_command(["run", "--all"], folder)
    for work, command in WORK.items():
        seconds = time_command(command.split(), folder)
        keep_row("commands", {"command": work, "seconds": f"{seconds:.1f}"})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
