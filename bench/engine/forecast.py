"""How long the missing work will take, and what would shorten it."""

from collections import Counter
from dataclasses import dataclass, field

from ..cache.entries import Entry
from ..cache.keys import Column
from ..cache.ledger import Ledger, Missing
from ..model_sets.collection import Collection
from ..settings import QUICK_BUDGET, Settings
from .backends import local_jobs
from .costs import measure_seconds
from .progress import duration

TRAINING, ERRORS = "training", "counting errors"
LONG_SECONDS = 60
_BYTES_A_VALUE = 450
_COSTLIEST = 3


@dataclass
class Forecast:
    """
    Attributes:
        seconds: on the clock, by the name of a measure, `TRAINING` or `ERRORS`.
    """

    models: int = 0
    to_train: int = 0
    values: int = 0
    bytes: int = 0
    seconds: dict[str, float] = field(default_factory=dict)


def step_seconds(collection: Collection, entry: Entry, missing: Missing) -> list[float]:
    """For each step of measuring one model: its errors on the parts of the data, and then the columns."""
    pace = collection.pace(entry)
    parts = [pace.row * collection.size(entry, part) for part in missing.parts]
    return parts + measure_seconds(missing.columns, pace, collection.size(entry, "train"))


def forecast_of(collection: Collection, ledger: Ledger, columns: list[Column], settings: Settings) -> Forecast:
    forecast = Forecast(models=len(collection.entries))
    pending = [(entry, missing) for entry in collection.entries if (missing := ledger.missing(entry, columns))]
    at_once = min(len(pending), local_jobs(settings))
    for entry, missing in pending:
        names = [ERRORS] * len(missing.parts) + [column.name for column in missing.columns]
        steps = list(zip(names, step_seconds(collection, entry, missing), strict=True))
        if collection.needs_fitting(entry, ledger):
            steps.append((TRAINING, collection.training_seconds(entry)))
            forecast.to_train += 1
            forecast.bytes += 8 * collection.pace(entry).parameters  # its weights before and after training
        for name, step in steps:
            forecast.seconds[name] = forecast.seconds.get(name, 0.0) + step / at_once
        forecast.values += len(missing.columns)
    forecast.bytes += _BYTES_A_VALUE * forecast.values
    return forecast


def advice(forecasts: list[Forecast], budget: float) -> list[str]:
    """Sentences on the time that the work will take, on what costs most, and on the options that would shorten it."""
    seconds = sum((Counter(forecast.seconds) for forecast in forecasts), Counter[str]())
    if not (total := seconds.total()):
        return ["There is nothing to do."]
    fixed = {name: seconds.pop(name) for name in (TRAINING, ERRORS) if name in seconds}
    large = [f"{name} takes {duration(part)}" for name, part in fixed.items() if part > total / 10]
    sentences = [f"This will take about {duration(total)}" + (f", of which {' and '.join(large)}." if large else ".")]
    if seconds.total() > total / 5:
        costliest = [f"{name} ({duration(part)})" for name, part in seconds.most_common(_COSTLIEST)]
        sentences.append(f"The measures that cost most are {', '.join(costliest)}.")
        quick = "--quick runs one measure of each main family, " if budget > QUICK_BUDGET else ""
        fewer = f"--budget {budget / 10:g} draws a tenth of the samples"
        sentences.append(f"To shorten it, {quick}--measures picks some of them, and {fewer}.")
    return sentences
