"""Run jobs on a Dask cluster, whose workers need no disk in common with this process."""

import logging
import tempfile
from asyncio import CancelledError
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...zoo.support.errors import InputError, describe
from ..messages import say
from .workers import Deliver, Job, WorkerPool

_POOL_OF_THIS_DASK_WORKER = WorkerPool()
_JOBS_A_THREAD = 2
_SECONDS_BETWEEN_COUNTS = 1


class _Sent(NamedTuple):
    deliver: Deliver
    paths: list[Path]


def connected(address: str) -> Any:
    try:
        from dask.distributed import Client
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask: install gapbench with its extra, as in pip install '.[dask]'"
        ) from error
    # It would log a traceback for each job that a lost scheduler takes with it.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL + 1)
    try:
        return Client(address, timeout=15)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {describe(error)}") from error


def run_on_cluster(client: Any, jobs: Iterable[tuple[Job, Deliver]]) -> None:
    try:
        _keep_busy(client, jobs)
    except (Exception, CancelledError) as error:
        if client.status == "running" and not isinstance(error, CancelledError) and _answers(client):
            raise
        raise ConnectionError("the Dask scheduler no longer answers") from error


def _answers(client: Any) -> bool:
    return client.scheduler_comm is not None and not client.scheduler_comm.closed()


def _keep_busy(client: Any, jobs: Iterable[tuple[Job, Deliver]]) -> None:
    """Keep every thread busy, also those of workers that join later, without sending all the models at once."""
    from dask.distributed import wait

    waiting, running, contents, had_workers = iter(jobs), dict[Any, _Sent](), dict[Path, Any](), True
    while True:
        threads = sum(client.nthreads().values())
        if had_workers and not threads:
            say("No Dask worker is connected. Waiting for one to join")
        had_workers, room = bool(threads), _JOBS_A_THREAD * max(1, threads)
        while len(running) < room and (following := next(waiting, None)):
            job, deliver = following
            # As a task's result, an input is sent once for all the jobs that share it, and outlives a lost worker.
            for path in set(job.inputs.values()) - contents.keys():
                contents[path] = client.submit(bytes, path.read_bytes(), pure=False)
            inputs = [contents[path] for path in job.inputs.values()]
            running[client.submit(_on_dask_worker, job, *inputs, pure=False)] = _Sent(deliver, [*job.inputs.values()])
        if not running:
            return
        needed = {path for sent in running.values() for path in sent.paths}
        contents = {path: future for path, future in contents.items() if path in needed}
        with suppress(TimeoutError):
            wait(list(running), _SECONDS_BETWEEN_COUNTS, return_when="FIRST_COMPLETED")
        for future in [future for future in running if future.done()]:
            deliver = running.pop(future).deliver
            for step, outcome in future.result():
                deliver(step, outcome)


def _on_dask_worker(job: Job, *contents: bytes) -> list[tuple[int, Any]]:
    outcomes: list[tuple[int, Any]] = []
    with tempfile.TemporaryDirectory(prefix="gapbench-") as folder:
        inputs = {name: Path(folder, name) for name in job.inputs}
        for path, content in zip(inputs.values(), contents, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        _POOL_OF_THIS_DASK_WORKER.execute(replace(job, inputs=inputs), lambda *outcome: outcomes.append(outcome))
    return outcomes
