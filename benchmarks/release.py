"""Run release 0.1.0, from this clone's history, in a process of its own."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import subjects
import torch
from race import Timed

COMMIT = "0acbd4e"
HERE = Path(__file__).parent


def extract(paths, folder):
    """Write the release's files under `folder`/gapbench."""
    archive = ["git", "archive", "--prefix=gapbench/", COMMIT, *paths]
    content = subprocess.run(archive, cwd=HERE.parent, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(content)) as files:
        files.extractall(folder, filter="data")


@contextmanager
def release_environment():
    """The variables under which `import gapbench` gives the release."""
    with tempfile.TemporaryDirectory() as folder:
        extract(["bench", "measures", "reports", "zoo"], folder)
        Path(folder, "gapbench", "__init__.py").touch()
        yield os.environ | {"PYTHONPATH": folder}


def time_catalogue(subject, answer, names=(), environment=None, seed=0):
    with tempfile.NamedTemporaryFile(suffix=".pt") as file:
        torch.save(getattr(subjects, subject)(), file.name)
        command = [sys.executable, HERE / "timed_catalogue.py", file.name, answer, str(seed), *names]
        subprocess.run(command, env=environment, check=True)


def read_answer(path):
    answer = json.loads(path.read_text())
    return Timed(answer["seconds"], pd.DataFrame(answer["table"]))


def release_answer(subject):
    """It takes up to 40 minutes, so it is kept beside the subjects. Delete the file to time the release again."""
    answer = subjects.KEPT / f"{subject}_release.json"
    if not answer.exists():
        with release_environment() as environment:
            time_catalogue(subject, answer, environment=environment)
    return read_answer(answer)
