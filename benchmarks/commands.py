"""Time every command, start-up included: `python benchmarks/commands.py [FOLDER]`.

It runs the default suite from nothing, unless FOLDER holds one from an earlier call.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

SCORE = "score {} --hparams a,b,c,d --test-size 10000 --format csv"
# Each is timed five times, and the median is shown.
REPEATED = ["run --all", "table", "table --format csv", "--help", "list"]
ONCE = ["report", "check", SCORE.format("5000.csv"), SCORE.format("50000.csv"), "study invariance"]


def time_command(arguments, folder):
    """Seconds, and the peak megabytes of its largest process."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        command = [sys.executable, "-m", "gapbench.bench", *arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.exit(f"bench {arguments[0]} failed:\n{log.read().decode()}")
    return seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def write_table(path, models):
    """20 measures of a grid with four axes and ten seeds."""
    generator = np.random.default_rng(0)
    axes = np.indices((5, 5, 5, models // 1250, 10)).reshape(5, -1)[:4].T
    gap = (axes / axes.max(0)).mean(1) / 4 + 0.01 * generator.normal(size=models)
    measures = {f"m{i}": gap + 0.01 * (i + 1) * generator.normal(size=models) for i in range(20)}
    pd.DataFrame(axes, columns=list("abcd")).assign(gap=gap.round(4), **measures).to_csv(path, index=False)


def main(folder):
    def show(command, repeats=1, note=""):
        seconds, megabytes = zip(*(time_command(command.split(), folder) for _ in range(repeats)), strict=True)
        print(f"| `bench {command}`{note} | {statistics.median(seconds):.3g} | {max(megabytes):.0f} |", flush=True)

    for models in (5000, 50_000):
        write_table(folder / f"{models}.csv", models)
    print("| Command | Seconds | Peak MB |\n|---|--:|--:|")
    if not (folder / "runs").exists():
        show("run --all --dry-run")
        show("run --all", note=", from nothing")
    for command in REPEATED:
        show(command, 5, ", with nothing to do" * command.startswith("run"))
    for command in ONCE:
        show(command)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
