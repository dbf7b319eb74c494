"""The 79 measures of release 0.1.0 and its default suite, against that release; and the command against Python."""

import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import subjects
import torch
from commands import RESNET, time_command
from race import Race, Timed, race
from release import read_answer, release_answer, release_environment, time_catalogue
from tables import keep_row

from gapbench.measures import evaluate

NAME = "release 0.1.0"


def relative_errors(table):
    return (table.stderr / table.value).abs().drop("noise")


def against_release(subject, work, goal):
    def ours(_):
        with tempfile.TemporaryDirectory() as folder:
            time_catalogue(subject, answer := Path(folder, "answer.json"), release_answer(subject).answer.index)
            return read_answer(answer)

    def error(answers):
        """The median over the measures that have one."""
        errors = relative_errors(answers[0])
        return errors[errors > 0].median()

    def details(our_table, their_table):
        """The slowest measures, and any whose error is above both 2% and a fifth more than the release's."""
        our_errors, their_errors = relative_errors(our_table), relative_errors(their_table)
        too_rough = our_errors.index[our_errors > np.maximum(0.02, 1.2 * their_errors)]
        for name in dict.fromkeys([*our_table.seconds.nlargest(6).index, *too_rough]):
            row = {"measure": name, "release s": f"{their_table.seconds[name]:.1f}"}
            row |= {"our s": f"{our_table.seconds[name]:.1f}", "release error": f"{their_errors[name]:.1%}"}
            row |= {"our error": f"{our_errors[name]:.1%}", "error allowed": "no" if name in too_rough else "yes"}
            keep_row(
                subject, row | {"value over the release's": f"{our_table.value[name] / their_table.value[name]:.3f}"}
            )

    return Race(work, NAME, goal, ours, lambda _: release_answer(subject), error, repeats=1, details=details)


@race
def resnet20():
    return against_release("resnet20", "79 measures, ResNet-20, 5,000 rows", 3)


@race
def resnet18():
    return against_release("resnet18", "79 measures, ResNet-18, 1,000 rows", 8)


@race
def sharpness():
    """The release's error bars for these were too small, so both sides are judged against a search on all the rows."""
    names, (module, x, y, _) = ["worst_case_sharpness", "adaptive_sharpness"], subjects.resnet20()

    def side(seed, environment=None):
        with tempfile.TemporaryDirectory() as folder:
            time_catalogue("resnet20", answer := Path(folder, "answer.json"), names, environment, seed)
            return read_answer(answer)

    def peer(seed):
        with release_environment() as environment:
            return side(seed, environment)

    @cache
    def truth():
        return evaluate(module, x, y, names, options={"sharpness": {"rows": len(x)}}).value

    def error(answers):
        return float(np.sqrt(np.mean([(answer.value / truth() - 1) ** 2 for answer in answers])))

    return Race("The two sharpnesses, ResNet-20, 5,000 rows", NAME, 1, side, peer, error, repeats=4, peer_repeats=4)


@race
def default_suite():
    """With 19 more measures than the release has. Our run is kept beside the subjects, for commands.py."""

    def ours(_):
        shutil.rmtree(folder := subjects.KEPT / "default_suite", ignore_errors=True)
        folder.mkdir(parents=True)
        return Timed(time_command(["run", "--all"], folder), None)

    def peer(_):
        with release_environment() as environment, tempfile.TemporaryDirectory() as folder:
            return Timed(time_command(["run", "--all"], folder, environment), None)

    return Race("The default suite, from nothing", NAME, 1 / 1.3, ours, peer, lambda _: None, repeats=1)


@race
def command_line():
    """`margin` needs only the pass over all rows, so any further measure brings the ratio nearer to 1."""
    module, *_ = subjects.resnet18()
    x, y = subjects.training_rows("cifar10", 50_000)

    def command(_):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            np.savez(folder / "data.npz", x=x, y=y)
            torch.save(module.state_dict(), folder / "final.pt")
            (folder / "net.py").write_text(RESNET)
            start = time.perf_counter()
            time_command("measure final.pt --model net.py:make --data data.npz --measures margin".split(), folder)
            return Timed(time.perf_counter() - start, None)

    def function(_):
        evaluate(module, x, y, ["margin"])

    work = "bench measure, the margin of ResNet-18 on 50,000 rows"
    return Race(work, "our own evaluate", 1 / 1.1, command, function, lambda _: None, repeats=1)
