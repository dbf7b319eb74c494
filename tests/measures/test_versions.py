"""Stored values are keyed by their measure's version, so the values may not move while the version stays.

`make docs` runs this file, which records the measures that are new or have a new version, and no others.
"""

import json
import math
import sys
from functools import cache
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

sys.path.append(str(Path(__file__).parents[1]))

from gapbench.measures import evaluate, registered
from gapbench.zoo.storage.tree_arrays import from_arrays
from tiny import ARCHITECTURES

FOLDER = Path(__file__).parents[1] / "fixtures/recorded"
NETWORKS = {name: build for name, (build, _) in ARCHITECTURES.items()}
NETWORKS["shallow"] = lambda: nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
MODELS = (*NETWORKS, "tree", "forest")


def stored(name):
    """The models and their rows are in files, since training gives others on another processor."""
    tensors = safetensors.torch.load_file(FOLDER / f"{name}.safetensors")

    def under(prefix):
        return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}

    def model(prefix):
        if name not in NETWORKS:
            return from_arrays(under(prefix))
        module = NETWORKS[name]().eval()
        module.load_state_dict(under(prefix))
        return module

    others = {"siblings": [model("1/")], "peers": [model("2/")], "unlabelled": tensors["unlabelled"]}
    history = {"init": under("init/") or None, "steps": 80, "losses": [1.0, 0.5, 0.1]}
    return model("0/"), tensors["x"], tensors["y"], others | history


@cache
def values_on(name):
    model, x, y, given = stored(name)
    table = evaluate(model, x, y, built_in(), budget=0.05, **given)
    return {row.Index: [row.value, row.stderr] if row.status == "ok" else row.status for row in table.itertuples()}


def built_in():
    return {name: found for name, found in registered().items() if found.built_in}


def recorded():
    return json.loads((FOLDER / "values.json").read_bytes())


def has_moved(now, then):
    """Another processor rounds otherwise, which can tip a count or a search by a part of its standard error."""
    if isinstance(now, str) or isinstance(then, str):
        return now != then
    allowed = 1e-5 if math.isnan(then[1]) else 1e-5 + then[1] / 4
    return not math.isclose(now[0], then[0], rel_tol=2e-3, abs_tol=allowed)


def test_every_measure_is_recorded_at_its_version_and_with_its_defaults():
    declared = {name: (found.version, repr(found.defaults)) for name, found in built_in().items()}
    assert {name: (entry["version"], entry["defaults"]) for name, entry in recorded().items()} == declared
    assert all(any(isinstance(entry[model], list) for model in MODELS) for entry in recorded().values())


@pytest.mark.parametrize("model", MODELS)
def test_no_value_moves_under_its_version(model):
    now = values_on(model)
    moved = {
        name: (entry[model], now[name]) for name, entry in recorded().items() if has_moved(now[name], entry[model])
    }
    assert moved == {}, "raise the `version` of these measures, and run `make docs`"


if __name__ == "__main__":
    torch.set_num_threads(1)
    lines, before = [], recorded()
    for name, found in built_in().items():
        entry = before.get(name, {})
        if entry.get("version") != found.version:
            entry = {"version": found.version} | {model: values_on(model)[name] for model in MODELS}
            entry["defaults"] = repr(found.defaults)
        lines.append(f" {json.dumps(name)}: {json.dumps(entry)}")
    (FOLDER / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
