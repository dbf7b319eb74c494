"""Time gapbench against its peers: `python benchmarks/run.py [RACE…]`. Run nothing else meanwhile."""

import argparse
import importlib
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

HERE = Path(__file__).parent
# The plain versions of the published protocols are the tests' references.
sys.path.append(str(HERE.parent / "tests"))

from race import RACES, Timed  # noqa: E402
from tables import keep_row  # noqa: E402


def load_races():
    for path in sorted(HERE.glob("race_*.py")):
        importlib.import_module(path.stem)


def run_side(name, side):
    """The median seconds and the answers of one side, in a process of its own."""
    import pandas  # noqa: F401 - imports are not part of any race
    import scipy.sparse.csgraph  # noqa: F401

    from gapbench.measures import registered

    registered()
    load_races()
    race = RACES[name]()
    seconds, answers = [], []
    for seed in range(race.repeats if side == "ours" else race.peer_repeats):
        start = time.perf_counter()
        answer = getattr(race, side)(seed)
        timed = answer if isinstance(answer, Timed) else Timed(time.perf_counter() - start, answer)
        seconds.append(timed.seconds)
        answers.append(timed.answer)
    return statistics.median(seconds), answers


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        finally:
            pool.submit(stop_workers)


def stop_workers():
    """A process waits for joblib's idle workers before it exits."""
    for child in multiprocessing.active_children():
        child.terminate()


def judge(name, our_answers, peer_answers):
    load_races()
    race = RACES[name]()
    race.details(our_answers[0], peer_answers[0])
    return race.work, race.peer_name, race.goal, race.error(our_answers), race.error(peer_answers)


def main():
    load_races()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help=", ".join(RACES))
    for name in parser.parse_args().races or RACES:
        (ours, our_answers), (peer, peer_answers) = (in_new_process(run_side, name, side) for side in ("ours", "peer"))
        work, peer_name, goal, our_error, peer_error = in_new_process(judge, name, our_answers, peer_answers)
        row = {
            "work": work,
            "peer": peer_name,
            "processor": torch.backends.cpu.get_cpu_capability(),
            "peer s": figure(peer),
            "our s": figure(ours),
            "ratio": f"{figure(peer / ours)}×",
            "goal": f"{goal:.3g}×, {'met' if peer / ours >= goal else 'missed'}",
            "peer error": error_text(peer_error),
            "our error": error_text(our_error),
        }
        keep_row("races", row)


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def error_text(error):
    if error is None:
        return ""
    return f"{error:.2%}" if error >= 1e-4 else f"{error:.0e}".replace("0e+00", "0")


if __name__ == "__main__":
    main()
