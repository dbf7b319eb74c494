import pytest
import torch

from gapbench.bench import Settings, run
from gapbench.measures import evaluate
from tiny import ARCHITECTURES, disagreeing, trained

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
