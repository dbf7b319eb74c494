"""What to measure, and where and how to run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..zoo.support.errors import InputError

QUICK_BUDGET = 0.02


@dataclass(frozen=True)
class Settings:
    """
    Attributes:
        measures: names, patterns, families or functions. By default, every registered measure.
        plugins: Python files to import first. Their measures are always run.
        options: for example `{"region_count": {"lines": 100}}`.
        seed: fixes the measures' random draws. Training seeds belong to the zoo.
        budget: scales every default sample count.
        features: the submodule whose output is a network's features.
        out: the folder of results and of the store.
        jobs: worker processes. By default one a core, or one a GPU.
        threads: threads of each worker.
        device: `cpu`, `cuda` (all GPUs) or `cuda:N`.
        timeout: the seconds that one measure of one model may take.
        scheduler: the address of a Dask scheduler, whose workers then do the work.
    """

    measures: Sequence[str | Callable[..., Any]] | None = None
    plugins: Sequence[Path | str] = ()
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    seed: int = 0
    budget: float = 1.0
    features: str | None = None
    out: Path | str = "runs"
    jobs: int | None = None
    threads: int | None = None
    device: str = "cpu"
    timeout: float = 3600
    scheduler: str | None = None

    def __post_init__(self) -> None:
        for name in ("jobs", "threads", "timeout"):
            if (value := getattr(self, name)) is not None and not value > 0 and (name, value) != ("jobs", -1):
                raise InputError(f"{name} must be positive, not {value}")
        kind, _, number = self.device.partition(":")
        if self.device != "cpu" and (kind != "cuda" or not (number or "0").isdigit()):
            raise InputError(f"the device must be cpu, cuda or cuda:N, not '{self.device}'")
