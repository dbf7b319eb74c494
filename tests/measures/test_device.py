"""The device path without a GPU, on the stand-in of accelerator.py. The test runs this file in a new process."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from gapbench.measures import evaluate
from gapbench.zoo.data.rows import Rows
from gapbench.zoo.networks.architectures import SMALL
from gapbench.zoo.training.loop import Training, train
from tiny import blobs, disagreeing, trained


def measures_agree_and_data_stays(name):
    module, x, y, init = trained(name)
    cpu = evaluate(module, x, y, init=init, budget=0.03)
    with accelerator():
        remote = evaluate(module, x, y, init=init, budget=0.03, device="mock:0")
    assert remote.reason.to_dict() == cpu.reason.to_dict()
    assert disagreeing(cpu, remote) == []

    with accelerator() as counts:
        evaluate(module, x, y, ["local_complexity", "cross_polytope_crossings"], device="mock:0")
    assert x.numel() <= counts["up"] < 3 * x.numel() + 10_000, counts


def training_never_waits_within_an_epoch(name):
    def run(device, batch_size):
        settings = Training(epochs=2, batch_size=batch_size, crop=1, flip=True, mixup=0.5, gc_penalty=0.01)
        build = lambda: SMALL[name]((1, 8), 3, width=4)  # noqa: E731
        shots = train(build, settings, Rows(*blobs(24, (1, 8))), (0, 1), stack=True, device=device)
        return [shot.state for shot in shots]

    waits = []
    for batch_size in (4, 12):
        with accelerator() as counts:
            states = run("mock:0", batch_size)
        waits.append(counts["waits"])
    assert waits[0] == waits[1] > 0, waits
    torch.testing.assert_close(states, run("cpu", 12), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("check", "name"),
    [
        (measures_agree_and_data_stays, "residual"),
        (training_never_waits_within_an_epoch, "resnet"),
        pytest.param(measures_agree_and_data_stays, "mlp", marks=pytest.mark.slow),
        pytest.param(measures_agree_and_data_stays, "attention", marks=pytest.mark.slow),
        pytest.param(training_never_waits_within_an_epoch, "mlp", marks=pytest.mark.slow),
    ],
)
def test_on_a_second_device(check, name):
    tests = Path(__file__).parent.parent
    code = f"import runpy, sys; sys.path[:0] = {[str(tests), str(tests / 'measures')]}; "
    code += f"runpy.run_path({__file__!r}, run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code, check.__name__, name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    from accelerator import accelerator

    torch.set_num_threads(1)
    check, name = sys.argv[1:]
    globals()[check](name)
