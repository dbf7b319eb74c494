"""Spread jobs over this machine's cores or over a Dask cluster."""

import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, contextmanager
from functools import partial

import joblib

from ...zoo.support.errors import InputError
from ..settings import Settings
from .workers import Deliver, Job, WorkerPool

RunJobs = Callable[[Iterable[tuple[Job, Deliver]]], None]


def gpus_for(device: str) -> tuple[str, ...]:
    """The GPUs that `device` means, as CUDA_VISIBLE_DEVICES names them."""
    if device == "cpu":
        return ()
    import torch

    count, number = torch.cuda.device_count(), device.partition(":")[2]
    if int(number or 0) >= count:
        raise InputError(f"the device '{device}' is not available: torch sees {count} GPUs")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))).split(",")[:count]
    return (visible[int(number)],) if number else tuple(visible)


def local_jobs(settings: Settings) -> int:
    cores = max(1, joblib.cpu_count() // (settings.threads or 1))
    return settings.jobs if settings.jobs not in (None, -1) else len(gpus_for(settings.device)) or cores


@contextmanager
def backend(settings: Settings) -> Generator[RunJobs]:
    if settings.scheduler:
        from .cluster import connected, run_on_cluster

        with connected(settings.scheduler) as client:
            yield partial(run_on_cluster, client)
    else:
        with closing(WorkerPool(gpus_for(settings.device))) as pool:
            yield partial(_locally, pool, local_jobs(settings))


def _locally(pool: WorkerPool, count: int, jobs: Iterable[tuple[Job, Deliver]]) -> None:
    """The threads only wait: each job runs in a process of the pool."""
    parallel = joblib.Parallel(count, backend="threading", batch_size=1, pre_dispatch=str(count + 1))  # pyright: ignore
    parallel(joblib.delayed(pool.execute)(job, deliver) for job, deliver in jobs)
