"""Copies of the weights that share a pass give what each gives alone."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gapbench.measures import evaluate
from gapbench.measures.estimators.numerics import weight_copies
from gapbench.measures.estimators.numerics.weight_copies import as_vector, copies_in_a_pass, logits_of_copies
from gapbench.zoo.networks.architectures import resnet
from tiny import Attention, Residual, blobs, trained, view


def convolutions(*layers):
    return lambda: nn.Sequential(*layers, nn.Tanh(), nn.Flatten(), nn.LazyLinear(3))


class SequenceFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.head = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0), nn.Linear(4, 3, bias=False)

    def forward(self, x):
        return self.head(self.block(x.transpose(0, 1)).mean(0))


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.head = nn.Parameter(torch.randn(5, 6)), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(F.linear(x, self.weight).tanh() @ self.weight)


NETWORKS = {
    "signals": (lambda: resnet((2, 13), 3, width=4), (2, 13)),
    "images": (Residual, (2, 6, 6)),
    "uneven": (convolutions(nn.Conv2d(2, 3, 1), nn.Conv2d(3, 4, (3, 2), (2, 1), (0, 2), (1, 3))), (2, 8, 5)),
    "same": (convolutions(nn.Conv1d(2, 3, 1), nn.Conv1d(3, 4, 4, padding="same", bias=False)), (2, 7)),
    "circular": (convolutions(nn.BatchNorm1d(2), nn.Conv1d(2, 4, 3, padding=1, padding_mode="circular")), (2, 7)),
    "volumes": (convolutions(nn.Conv3d(1, 2, 2), nn.Conv3d(2, 2, 2, padding="valid")), (1, 3, 4, 5)),
    "attention": (Attention, (4, 3)),
    "sequence first": (SequenceFirst, (5, 4)),
    "tied": (Tied, (6,)),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", NETWORKS)
def test_logits_and_gradients_are_those_of_each_copy_alone(name):
    build, shape = NETWORKS[name]
    x, y = blobs(12, shape)
    torch.manual_seed(0)
    module = build().eval()
    module(x)
    network = view(module.double(), x, y)
    assert copies_in_a_pass(network, 4) >= 3
    copies = [[(t + 0.3 * torch.randn_like(t)).requires_grad_() for t in network.tensors] for _ in range(3)]
    vectors, x = torch.stack([as_vector(tensors) for tensors in copies]), network.x.unflatten(0, (3, 4))
    together = logits_of_copies(network, vectors, x)
    alone = torch.stack([network.folded(rows, tensors) for rows, tensors in zip(x, copies, strict=True)])
    torch.testing.assert_close(together, alone)
    leaves = [tensor for tensors in copies for tensor in tensors]
    torch.testing.assert_close(*(torch.autograd.grad(logits.sin().sum(), leaves) for logits in (together, alone)))


class Reversing(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(6, 3)

    def forward(self, x):
        return self.layer(x.flip(0)).flip(0)


def test_a_model_that_reorders_its_rows_runs_one_copy_at_a_time():
    assert copies_in_a_pass(view(Reversing(), *blobs()), 4) == 1


@pytest.mark.parametrize("room", [1, 800])
def test_values_do_not_depend_on_how_many_copies_share_a_pass(room, monkeypatch):
    module, x, y, _ = trained("mlp")
    names = ["local_learning_coefficient", "local_inconsistency", "pacbayes_flatness", "pacbayes_mag_flatness"]
    options = {"local_learning_coefficient": {"chains": 3, "steps": 6}}
    together = evaluate(module, x, y, names, options=options, unlabelled=x + 1, budget=0.5)
    monkeypatch.setattr(weight_copies, "_WEIGHT_VALUES", room)
    apart = evaluate(module, x, y, names, options=options, unlabelled=x + 1, budget=0.5)
    assert apart.value.tolist() == pytest.approx(together.value.tolist(), rel=1e-3)
