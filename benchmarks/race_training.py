"""Training part of a zoo, with a process a core on both sides."""

import statistics

import joblib
import numpy as np
import safetensors.torch
import torch
from race import Race, race

from gapbench.zoo.seeding import seeded_globals
from gapbench.zoo.spec import parse_zoo, read_zoo
from gapbench.zoo.training.loop import train
from gapbench.zoo.zoo import Zoo
from reference.training import plain_loop


def together(batch, rows):
    c = batch.configuration
    return [shot.state for shot in train(batch.blueprint.build, c.training, rows, c.seeds, stack=True)]


def one_by_one(batch, rows):
    settings, states = batch.configuration.training, []
    for seed in batch.configuration.seeds:
        with seeded_globals("init", seed):
            module = batch.blueprint.build()
        optimizer = torch.optim.SGD(module.parameters(), settings.lr, 0.9, weight_decay=settings.weight_decay)
        states.append(
            plain_loop(module, rows.x, torch.from_numpy(rows.y), seed, optimizer, settings.epochs, settings.batch_size)
        )
    return states


def start_worker():
    """torch imports a great deal when the first optimizer is made, and imports are not part of any race."""
    torch.optim.SGD([torch.zeros(1, requires_grad=True)])


def training_race(work, name, changes):
    """The error shown is the models' mean test error."""
    source = read_zoo(name).source
    zoo = Zoo(parse_zoo(source | {"grid": [source["grid"][0] | changes]}))
    split = zoo.split_of(zoo.groups[0])
    rows, test = split.train.in_memory_if_small(), split.test.take(np.arange(2000))

    def on_all_cores(method):
        made = joblib.Parallel(-1)(joblib.delayed(method)(batch, rows) for batch in zoo.groups)
        return [safetensors.torch.save(state) for states in made for state in states]

    @torch.no_grad()
    def error(answers):
        module, errors = zoo.groups[0].blueprint.build().eval(), []
        for content in answers[0]:
            module.load_state_dict(safetensors.torch.load(content))
            errors.append((module(test[0]).argmax(1).numpy() != test[1]).mean())
        return statistics.fmean(errors)

    ours, peer = (lambda _, method=method: on_all_cores(method) for method in (together, one_by_one))
    joblib.Parallel(-1)(joblib.delayed(start_worker)() for _ in range(joblib.cpu_count()))
    return Race(work, "a plain loop for each model", 2.5, ours, peer, error, repeats=1)


@race
def training():
    return training_race("Training 24 ResNets on MNIST-1D, 12 epochs", "resnet", {"epochs": 12, "lr": 0.1})


@race
def training_on_cifar():
    changes = {"epochs": 6, "width": 24, "depth": 3, "train_size": 2048, "lr": [0.1, 0.05, 0.02, 0.01]}
    return training_race("Training 8 ResNets on CIFAR-10, 6 epochs", "cifar_architectures", changes)
