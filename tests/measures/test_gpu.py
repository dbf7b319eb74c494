import pytest
import torch
from torch import nn

from gapbench.bench import Settings, run
from gapbench.measures import evaluate
from gapbench.measures.guard import isolated
from gapbench.zoo.data.rows import Rows
from gapbench.zoo.training.loop import Training, train
from tiny import ARCHITECTURES, blobs, disagreeing, trained, view

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_values_match_the_cpus(name):
    module, x, y, init = trained(name)
    cpu, gpu = (evaluate(module, x, y, init=init, budget=0.1, device=device) for device in ("cpu", "cuda"))
    assert gpu.status.to_dict() == cpu.status.to_dict()
    assert disagreeing(cpu, gpu) == []


def test_a_zoo_trains(tmp_path):
    outcome = run("smoke", Settings(["region_count"], out=tmp_path, device="cuda"))
    (results,) = outcome.results
    assert not outcome.failures and (results.table.train_error[results.models.kind == "networks"] <= 0.01).all()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTM(3, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.cell(x)[0][:, -1])


def test_a_recurrent_network_trains_with_a_penalty_on_its_slopes_and_is_measured():
    x, y = blobs(shape=(4, 3))
    settings = Training(epochs=30, lr=0.1, gc_penalty=0.01)
    (shot,) = train(Recurrent, settings, Rows(x, y), (0,), device="cuda")
    assert shot.losses[-1] < shot.losses[0] / 2
    module = Recurrent().eval()
    module.load_state_dict(shot.state)
    cpu, gpu = (evaluate(module, x, y, budget=0.1, device=device) for device in ("cpu", "cuda"))
    assert gpu.reason.to_dict() == cpu.reason.to_dict() and disagreeing(cpu, gpu) == []


def test_attention_takes_the_largest_pass():
    module, x, y, _ = trained("attention")
    with isolated(0, "test"):
        network = view(module, x, y, device="cuda")
        many = x[torch.arange(2**17) % len(x)]
        torch.testing.assert_close(network.scores(many)[-len(x) :], network.scores(many[-len(x) :]), atol=1e-4, rtol=0)
