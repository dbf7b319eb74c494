"""Run the walk-throughs, and record what their commands print: `python docs/walkthroughs.py [FOLDER]`.

They run in FOLDER, in order, which takes about five minutes unless it already holds the default suite in `runs`.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

PAGES = [Path(__file__).with_name(name) for name in ("compare-measures.md", "add-a-measure.md", "pick-a-checkpoint.md")]
_STEP = re.compile(r"```(python|sh)\n(.*?)```\n(\n```text\n.*?```\n)?", re.DOTALL)
_PROGRAMS = {"bench": [sys.executable, "-m", "gapbench.bench"], "python": [sys.executable]}

Run = Callable[[list[str], Path], str]
"""Runs a command's words in a folder, and returns what it printed."""


def run_program(words: list[str], folder: Path) -> str:
    done = subprocess.run([*_PROGRAMS[words[0]], *words[1:]], cwd=folder, capture_output=True, encoding="utf-8")
    if done.returncode:
        raise RuntimeError(f"`{shlex.join(words)}` failed:\n{done.stderr}")
    return done.stdout


def _output_of(line: str, folder: Path, run: Run) -> str:
    command, _, target = line.partition(" > ")
    output = run(shlex.split(command, comments=True), folder)
    if not target:
        return output
    (folder / target).write_text(output, "utf-8")
    return ""


def replayed(page: Path, folder: Path, run: Run = run_program) -> str:
    """The page with fresh output. A Python block is saved under the name in its first line; a shell block is run."""

    def step(found: re.Match[str]) -> str:
        language, code, shown = found.groups()
        if language == "python":
            (folder / code.partition("\n")[0].removeprefix("# ")).write_text(code, "utf-8")
            return found[0]
        output = "".join(_output_of(line, folder, run) for line in code.splitlines())
        return f"```sh\n{code}```\n" + (f"\n```text\n{output.strip()}\n```\n" if shown else "")

    return _STEP.sub(step, page.read_text("utf-8"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for page in PAGES:
            page.write_text(replayed(page, Path(sys.argv[1] if sys.argv[1:] else scratch)), "utf-8")
