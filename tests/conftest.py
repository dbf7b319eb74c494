import gc
import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from gapbench.bench.engine import runner, tasks
from gapbench.measures import registry

# Tiny models gain nothing from threads, and test processes run side by side.
torch.set_num_threads(1)


def pytest_collection_finish():
    """Collecting garbage is slow over all the libraries' objects."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _forget_plugins():
    """Measures that a test registers do not outlive it."""
    before = registry.registered()
    yield
    registry._registered.clear()
    registry._registered.update(before)


@pytest.fixture
def in_process(monkeypatch):
    """Do the runner's jobs in this process, which spares a test the seconds that a worker takes to start."""

    def run_jobs(jobs):
        for job, deliver in jobs:
            for file in pickle.loads(job.files):
                file.load()
            for step, outcome in enumerate(pickle.loads(job.task)(0, job.inputs)):
                deliver(step, outcome)

    @contextmanager
    def backend(settings):
        tasks._read_by_plugin.clear()
        yield run_jobs

    monkeypatch.setattr(runner, "backend", backend)


@pytest.fixture
def bench(tmp_path):
    """Run the real command in a scratch folder, and check its exit status."""

    def run(*arguments, status=0, **environment):
        command = [sys.executable, "-m", "gapbench.bench", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, encoding="utf-8", env=os.environ | environment
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def published():
    """Other people's results, which are not part of this repository."""
    if not (folder := os.environ.get("GAPBENCH_PUBLISHED")):
        pytest.skip("GAPBENCH_PUBLISHED does not name a folder of published tables")
    return Path(folder)
