import copy
import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gapbench.zoo.data.pools import Pools, shuffled
from gapbench.zoo.data.rows import Rows
from gapbench.zoo.data.splits import Selection, SplitSettings, make_split
from gapbench.zoo.networks import architectures
from gapbench.zoo.networks.layouts import convolve
from gapbench.zoo.training import stacking
from gapbench.zoo.training.loop import Training, augmented, train
from gapbench.zoo.training.losses import squared, truncated_softmax
from reference.training import plain_loop
from tiny import blobs


@pytest.mark.parametrize(
    ("name", "shape", "optimizer"),
    [
        ("mlp", (1, 12), "adam"),
        ("mlp", (7,), "adagrad"),
        ("resnet", (1, 12), "sgd"),
        ("cnn", (2, 12), "sgd"),
        ("resnet", (3, 8, 8), "sgd"),
    ],
)
def test_seeds_trained_together_follow_their_own_plain_loops(name, shape, optimizer):
    def build():
        return architectures.SMALL[name](shape, 3, width=4)

    x, y = blobs(44, shape)
    settings = Training(optimizer=optimizer, lr=0.02, weight_decay=0.01, batch_size=16, epochs=2)
    snapshots = list(train(build, settings, Rows(x, y), (0, 5, 7), stack=True))
    assert [(shot.seed, shot.steps) for shot in snapshots] == [(0, 6), (5, 6), (7, 6)]
    for shot in snapshots:
        module = build()
        module.load_state_dict(shot.init)
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adagrad": torch.optim.Adagrad}[optimizer]
        plain = kind(module.parameters(), 0.02, weight_decay=0.01, **{"momentum": 0.9} if optimizer == "sgd" else {})
        torch.testing.assert_close(
            shot.state, dict(plain_loop(module, x, y, shot.seed, plain, 2, 16)), atol=1e-4, rtol=1e-3
        )


@pytest.mark.parametrize("name", ["mlp", "two_layer"])
def test_wide_layers_train_as_narrow_ones_do(name, monkeypatch):
    def states():
        build, rows = lambda: architectures.SMALL[name]((6,), 2, width=4), Rows(*blobs(classes=2))
        return [shot.state for shot in train(build, Training(epochs=2, loss="squared"), rows, (0, 1), stack=True)]

    narrow = states()
    monkeypatch.setattr(stacking, "_CACHED_VALUES", 0)
    torch.testing.assert_close(states(), narrow)


def test_keeping_epochs_and_streaming_rows_change_nothing():
    def build():
        return architectures.mlp((6,), 3, width=8, dropout=0.3)

    x, y = blobs()
    rows, settings = Rows(x, y), Training(epochs=3, mixup=0.4, gc_penalty=0.01)
    (alone,) = train(build, settings, rows, (1,))
    kept = list(train(build, settings, Selection(rows, np.arange(len(y)), rows.y, False), (1,), keep=(0, 1)))
    assert [shot.epoch for shot in kept] == [0, 1, 3]
    torch.testing.assert_close((kept[0].state, kept[2].state), (alone.init, alone.state), rtol=0, atol=0)


def test_the_penalty_lowers_the_slope():
    def slope(penalty):
        module = architectures.mlp((6,), 3, depth=0)
        (shot,) = train(lambda: copy.deepcopy(module), Training(epochs=20, gc_penalty=penalty), Rows(*blobs()), (0,))
        return shot.state["1.weight"].norm()

    assert slope(1.0) < slope(0.0) / 2


def test_two_layer_keeps_its_signs():
    settings = Training(loss="squared", batch_size="full", epochs=3, weight_decay=0.1, init_scale=2.0)
    (shot,) = train(lambda: architectures.two_layer((6,), 2, 4), settings, Rows(*blobs(classes=2)), (0,), stack=True)
    assert shot.state["3.weight"].tolist() == [[1, -1, 1, -1]] and shot.steps == 3


def test_losses_have_their_closed_forms():
    y = torch.tensor([0, 1])
    assert squared(torch.tensor([[0.5], [0.5]]), y).tolist() == [1.125, 0.125]
    near = torch.tensor([[1.0, -2.0], [300.0, 0.0]])
    torch.testing.assert_close(truncated_softmax(near, y), F.cross_entropy(near, y, reduction="none"))
    far = torch.tensor([[12.0, 0.0], [0.0, 13.5]], dtype=torch.float64)
    assert truncated_softmax(far, y).tolist() == pytest.approx([math.log1p(math.exp(-11) / 4), 0])


def test_crops_are_shifts_and_flips_are_mirrors():
    torch.manual_seed(0)
    image = torch.arange(1.0, 10).view(1, 1, 3, 3)
    padded = F.pad(image, (1, 1, 1, 1))[0, 0]
    shifts = [padded[i : i + 3, j : j + 3] for i in range(3) for j in range(3)]
    seen = {tuple(one.flatten().tolist()) for one in augmented(image.repeat(400, 1, 1, 1), 1, True)}
    assert seen == {tuple(one.flatten().tolist()) for shift in shifts for one in (shift, shift.flip(1))}


def test_splits_nest_and_noise_is_exact():
    x, y = blobs(600, classes=4)
    rows = Rows(x, y)
    small, large, noisy = (
        make_split(Pools(shuffled(rows), {"test": shuffled(rows)}), SplitSettings(train_size=size, label_noise=noise))
        for size, noise in ((100, 0.0), (200, 0.0), (200, 0.15))
    )
    assert torch.equal(small.train.in_memory_if_small().x, large.train.in_memory_if_small().x[:100]) and torch.equal(
        noisy.train.in_memory_if_small().x, large.train.in_memory_if_small().x
    )
    assert (noisy.train.y != large.train.y).sum() == 30 and np.array_equal(noisy.test.y, large.test.y)
    part = make_split(Pools(shuffled(rows), {"test": shuffled(rows)}), SplitSettings(classes=(1, 3), unit_norm=True))
    assert (len(part.names), len(part.train), set(part.test.y)) == (2, 300, {0, 1})
    torch.testing.assert_close(part.train.in_memory_if_small().x.norm(dim=1), torch.ones(300))


def test_a_teacher_labels_both_parts_by_the_input_alone():
    rows = Rows(*blobs(200, spread=3.0))
    taught, true = (
        make_split(Pools(shuffled(rows), {"test": shuffled(rows)}), SplitSettings(teacher_width=width))
        for width in (2, 0)
    )
    assert np.array_equal(taught.train.y, taught.test.y) and 0.4 < (taught.train.y == true.train.y).mean() < 1


@pytest.mark.parametrize("seed", range(150))
def test_fast_layouts_give_plain_convolutions(seed):
    choose = random.Random(seed).choice
    dimensions, groups, inputs = choose([1, 2]), choose([1, 2]), choose([1, 3, 8])
    kernel = [choose([1, 2, 3]) for _ in range(dimensions)]
    x = torch.randn(
        choose([1, 2, 33]), groups * inputs, *(choose([size * 2 - 1, 9]) for size in kernel), requires_grad=True
    )
    weight = torch.randn(groups * choose([1, 4]), inputs, *kernel, requires_grad=True)
    geometry = choose([1, 2, 3]), choose([0, 1]), choose([1, 2]), groups
    laid_out = weight.contiguous(memory_format=torch.channels_last) if dimensions == 2 and seed % 2 else weight
    fast = convolve(x, laid_out, None, *geometry)
    plain = (F.conv1d, F.conv2d)[dimensions - 1](x.double(), weight.double(), None, *geometry).float()
    found, expected = ((out, *torch.autograd.grad(out.sin().sum(), (x, weight))) for out in (fast, plain))
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)
