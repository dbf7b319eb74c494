"""Small trained models for the tests."""

from collections.abc import Mapping
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from gapbench.measures import evaluate
from gapbench.measures.evaluator import view_of
from gapbench.measures.user_inputs import UserInputs
from gapbench.measures.views.model import Context
from gapbench.zoo.data.rows import sample_of


def value(model, x, y, name, init=None, seed=0, **options):
    """One measure's value; fails the test unless its status is ok."""
    return estimate(model, x, y, name, init, seed, **options)[0]


def estimate(model, x, y, name, init=None, seed=0, **options):
    row = evaluate(model, x, y, [name], init, seed, {name: options}).loc[name]
    if row.status != "ok":
        pytest.fail(f"{name} is {row.status}: {row.reason}")
    return row.value, row.stderr


def disagreeing(cpu, other):
    """The measures whose values on two devices differ by more than rounding and their standard errors allow."""
    allowed = 1e-3 * cpu.value.abs() + 4 * np.hypot(cpu.stderr, other.stderr) + 1e-6
    return cpu.index[(other.value - cpu.value).abs() > allowed].tolist()


def view(model, x, y, **context):
    if isinstance(x, Mapping):
        x, _, context["packing"] = UserInputs.for_model(model, x)
    return view_of(model, sample_of(x, y), Context(**context))


def blobs(rows=120, shape=(6,), classes=3, spread=1.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(rows) % classes
    centres = torch.randn(classes, *shape, generator=generator)
    return centres[y] + spread * torch.randn(rows, *shape, generator=generator), y


def fit(module, x, y, steps=150, lr=0.02):
    """Train in place, and return the module in eval mode with its initial state."""
    init = {key: tensor.clone() for key, tensor in module.state_dict().items()}
    optimizer = torch.optim.Adam(module.parameters(), lr)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
    optimizer.zero_grad()
    return module.eval(), init


class Residual(nn.Module):
    def __init__(self, channels=4, classes=3):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, channels, 3, padding=1), nn.BatchNorm2d(channels), nn.ReLU(True))
        self.depthwise = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.norm = nn.BatchNorm2d(channels)
        self.head = nn.Linear(channels * 9, classes)

    def forward(self, x):
        x = self.stem(x)
        out = self.norm(self.depthwise(x))
        out += x
        return self.head(nn.functional.max_pool2d(out.relu(), 2).view(len(x), -1))


class Attention(nn.Module):
    def __init__(self, width=8, classes=3):
        super().__init__()
        self.embed = nn.Linear(3, width)
        self.position = nn.Parameter(0.1 * torch.randn(1, 4, width))
        self.block = nn.TransformerEncoderLayer(width, 2, 16, dropout=0.0, batch_first=True)
        self.head = nn.Linear(width, classes)

    def forward(self, x):
        return self.head(self.block(self.embed(x) + self.position).mean(1))


def mlp():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 3))


ARCHITECTURES = {"mlp": (mlp, (6,)), "residual": (Residual, (2, 6, 6)), "attention": (Attention, (4, 3))}


@cache
def trained(name):
    """(module, x, y, init) for one of ARCHITECTURES. Shared between tests: do not change it."""
    build, shape = ARCHITECTURES[name]
    x, y = blobs(shape=shape)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module, init = fit(build(), x, y, steps=80)
    return module, x, y, init


class Opaque(nn.Module):
    """A module whose calls no trace sees, as with a compiled extension."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        with torch._C.DisableTorchFunction():
            return self.inner(x)
