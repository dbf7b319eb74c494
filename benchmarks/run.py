"""Time gapbench against its peers: `python benchmarks/run.py [RACE…]`. Run nothing else meanwhile."""

import argparse
import importlib
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
# The plain versions of the published protocols are the tests' references.
sys.path.append(str(HERE.parent / "tests"))

from race import RACES  # noqa: E402


def load_races():
    for path in sorted(HERE.glob("race_*.py")):
        importlib.import_module(path.stem)


def run_side(name, side):
    """Median seconds, answers and peak megabytes of one side, in a process of its own."""
    import pandas  # noqa: F401 - imports are not part of any race
    import scipy.sparse.csgraph  # noqa: F401

    from gapbench.measures import registered

    registered()
    load_races()
    race = RACES[name]()
    seconds, answers = [], []
    for seed in range(race.repeats if side == "ours" else race.peer_repeats):
        start = time.perf_counter()
        answers.append(getattr(race, side)(seed))
        seconds.append(time.perf_counter() - start)
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1024 if sys.platform == "darwin" else 1)
    return statistics.median(seconds), answers, kilobytes / 1024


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
    return race.work, race.peer_name, race.goal, race.error(our_answers), race.error(peer_answers)


def main():
    load_races()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help=", ".join(RACES))
    print("| Work | Peer | Peer s | Our s | Ratio | Goal | Peer error | Our error | Peer MB | Our MB |")
    print("|---|---|--:|--:|--:|---|--:|--:|--:|--:|")
    for name in parser.parse_args().races or RACES:
        (ours, our_answers, our_mb), (peer, peer_answers, peer_mb) = (
            in_new_process(run_side, name, side) for side in ("ours", "peer")
        )
        work, peer_name, goal, our_error, peer_error = in_new_process(judge, name, our_answers, peer_answers)
        verdict = "met" if peer / ours >= goal else "**missed**"
        print(
            f"| {work} | {peer_name} | {peer:.3g} | {ours:.3g} | {peer / ours:.1f}× | {goal:g}×, {verdict} "
            f"| {peer_error:.2g} | {our_error:.2g} | {peer_mb:.0f} | {our_mb:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
