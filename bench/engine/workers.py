"""Run a job in a worker process, so that a crash or a hang costs one step of it and nothing else."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Deliver = Callable[[int, Any], None]
"""Receives the number of a step and its outcome."""

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)
_START_SECONDS = 300


@dataclass(frozen=True, kw_only=True)
class Job:
    """Plain bytes and paths, so that a Dask worker can pass it on without importing torch or the user's code.

    Attributes:
        files: the user's code, to import first.
        task: a function from the number of the first step and the inputs to an iterator over the steps' outcomes.
        resumable: whether the steps after a lost one can still be done.
        timeout: the seconds that a step may take, apart from the first `untimed_steps`.
    """

    files: bytes
    task: bytes
    inputs: dict[str, Path] = field(default_factory=dict)
    steps: int = 1
    resumable: bool = False
    timeout: float | None = None
    untimed_steps: int = 0
    threads: int = 1
    has_plugins: bool = False
    search_path: tuple[str, ...] = ()

    def time_for(self, step: int, extra: float = 0) -> float | None:
        return None if self.timeout is None or step < self.untimed_steps else self.timeout + extra


class SpoiledProcess(Exception):
    """A task raises it between two steps, to have the rest done by a new process."""


class Failure(NamedTuple):
    """The outcome of a step that gave none."""

    reason: str


class _Worker:
    def __init__(self, job: Job, gpu: str | None) -> None:
        self.kind = job.threads, job.has_plugins
        environment = dict(os.environ) | dict.fromkeys(_THREAD_VARIABLES, str(job.threads))
        environment |= {} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}
        # -P keeps the current folder's files from hiding libraries. In its own session, Ctrl-C does not reach it.
        command = [sys.executable, "-P", "-m", f"{__package__}.worker"]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)
        self._replies: queue.SimpleQueue = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._replies.put(pickle.load(self.process.stdout))
        self._replies.put(("died", None))

    def send(self, request: tuple[Any, ...]) -> None:
        assert self.process.stdin
        with suppress(OSError, ValueError):  # if it has died, its reply says so
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()

    def receive(self, timeout: float | None) -> tuple[str, Any]:
        try:
            return self._replies.get(timeout=timeout and min(timeout, threading.TIMEOUT_MAX))
        except queue.Empty:
            return "hung", None

    def stop(self) -> int:
        assert self.process.stdin
        if self.process.returncode is None and sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)  # with whatever a plugin started
        self.process.kill()
        with suppress(OSError):
            self.process.stdin.close()
        return self.process.wait()


class WorkerPool:
    """Worker processes, started when first needed. Each thread that calls `execute` borrows one."""

    def __init__(self, gpus: tuple[str, ...] = ()) -> None:
        self._gpus = gpus or (None,)
        self._workers: dict[int, _Worker] = {}
        self._busy: set[int] = set()
        self._lock = threading.Lock()
        self._closed = False

    @contextmanager
    def _borrowed(self, job: Job) -> Generator[_Worker]:
        with self._lock:
            self._check_open()
            slot = min(set(range(len(self._busy) + 1)) - self._busy)
            worker = self._workers.get(slot)
            if worker is None or worker.process.poll() is not None or worker.kind != (job.threads, job.has_plugins):
                if worker:
                    worker.stop()
                worker = self._workers[slot] = _Worker(job, self._gpus[slot % len(self._gpus)])
            self._busy.add(slot)
        try:
            yield worker
        except BaseException:
            worker.stop()
            raise
        finally:
            with self._lock:
                self._busy.discard(slot)

    def _check_open(self) -> None:
        if self._closed:
            raise InterruptedError("the run was stopped")

    def execute(self, job: Job, deliver: Deliver) -> None:
        """Call `deliver(step, outcome)` for each step, as soon as it is known."""
        step, retried = 0, -1
        while step < job.steps:
            with self._borrowed(job) as worker:
                worker.send((job.search_path, job.files, job.task, job.inputs, step))
                kind, content = worker.receive(job.time_for(step, _START_SECONDS))
                started = kind == "ready"
                while kind in ("ready", "step"):
                    if kind == "step":
                        deliver(step, content)
                        step += 1
                    kind, content = worker.receive(job.time_for(step))
                status = 0 if kind in ("done", "failed") else worker.stop()
            self._check_open()
            if kind == "done":  # perhaps early, if there was no point in the other steps
                return
            if kind == "spoiled":
                continue
            # A kill may have come from outside, as when memory runs out, so it gets a second chance.
            if kind == "died" and status == -9 and retried != step:
                retried = step
                continue
            last = min(step + 1, job.steps) if started and job.resumable else job.steps
            for lost in range(step, last):
                deliver(lost, Failure(_reason(kind, content, status, job)))
            step = last

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers.values():
                worker.stop()


def _reason(kind: str, content: Any, status: int, job: Job) -> str:
    if kind == "hung":
        return f"it timed out after {job.timeout:g} s; --timeout sets the limit"
    if kind == "died":
        return f"its process died: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}"
    return content
