"""The trained models that the benchmarks run on. Those that are slow to train are kept in the data folder."""

from functools import cache, partial

import networks
import safetensors.torch
import torch

from gapbench.zoo.data.data_spec import DataSpec
from gapbench.zoo.data.datasets import data_home
from gapbench.zoo.data.pools import Pools, shuffled
from gapbench.zoo.data.rows import Rows
from gapbench.zoo.data.sources import open_data
from gapbench.zoo.data.splits import SplitSettings, make_split
from gapbench.zoo.networks.factories import Factory
from gapbench.zoo.training.loop import Training, train

KEPT = data_home() / "benchmarks"


def training_rows(name, rows, **settings):
    data = open_data(DataSpec(name=name))
    split = make_split(Pools(shuffled(data.train), {}), SplitSettings(train_size=rows, **settings))
    part = split.train.in_memory_if_small()
    return part.x, torch.from_numpy(part.y)


def built_in(name, x, classes=10, **arguments):
    return partial(Factory(name).build, arguments, tuple(x.shape[1:]), classes)


def trained(build, x, y, settings, seed=0):
    """(module, init)."""
    (snapshot,) = train(lambda: build().to(memory_format=torch.channels_last), settings, Rows(x, y), (seed,))
    module = build()
    module.load_state_dict(snapshot.state)
    return module.eval(), snapshot.init


def kept(name, build, x, y, settings, seed=0):
    """(module, x, y, init), trained at the first call."""
    final, init = (KEPT / f"{name}_{part}.safetensors" for part in ("final", "init"))
    if not init.exists():
        module, initial = trained(build, x, y, settings, seed)
        KEPT.mkdir(parents=True, exist_ok=True)
        safetensors.torch.save_file(module.state_dict(), final)
        safetensors.torch.save_file(initial, init)
    module = build()
    module.load_state_dict(safetensors.torch.load_file(final))
    return module.eval(), x, y, safetensors.torch.load_file(init)


@cache
def nin():
    """Dziugaite et al.'s two-block network of 75 channels, on 6,250 images of CIFAR-10."""
    settings = Training(lr=0.1, batch_size=32, epochs=30)
    return kept("nin", networks.network_in_network, *training_rows("cifar10", 6250), settings)


@cache
def resnet20():
    settings = Training(lr=0.05, weight_decay=5e-4, epochs=20)
    return kept("resnet20", networks.resnet20, *training_rows("cifar10", 5000), settings)


@cache
def resnet18():
    x, y = training_rows("cifar10", 1000)
    return kept(
        "resnet18", built_in("resnet18", x), x, y, Training(lr=0.03, batch_size=32, weight_decay=5e-4, epochs=14)
    )
