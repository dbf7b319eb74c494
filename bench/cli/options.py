"""The options that several commands share, and their parsing."""

import ast
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from ...zoo.support.errors import InputError
from ..settings import QUICK_BUDGET, Settings

if TYPE_CHECKING:
    from ...reports import Protocol

Out = Annotated[Path, Option(help="The folder of results and stored models.")]
Format = Annotated[
    Literal["text", "md", "latex", "csv", "json"],
    Option("--format", help="CSV and JSON hold everything, at full precision."),
]
Zoos = Annotated[list[str] | None, Option("--zoo", "--suite", metavar="NAME", help="Only these zoos or suites.")]
Measures = Annotated[
    list[str] | None,
    Option("--measures", "--family", metavar="A,B", help="Names, families or patterns such as 'pacbayes_*'."),
]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", metavar="FILE", help="A Python file with measures of your own.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate the work, its time and its disk; do none.")]
Seed = Annotated[int, Option(help="Fixes the measures' random draws.")]
_BUDGET_HELP = "Scales every default sample count: 0.1 is ten times cheaper."
Budget = Annotated[float, Option(help=_BUDGET_HELP)]
Figures = Annotated[
    Literal["pdf", "svg", "png", "none"], Option(help="The format of the figures saved beside the page.")
]


def _work(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="Where and how to run", **settings)


def _scoring(*names: str, **settings: Any) -> Any:
    return Option(*names, rich_help_panel="Scoring", **settings)


@dataclass(frozen=True)
class WorkOptions:
    out: Out = Path("runs")
    jobs: Annotated[int | None, _work(help="Worker processes. Default: one a core, or one a GPU.")] = None
    threads: Annotated[int | None, _work(help="Threads of each worker.")] = None
    device: Annotated[str, _work(help="cpu, cuda (all GPUs) or cuda:N.")] = "cpu"
    timeout: Annotated[float, _work(help="Seconds that one measure of one model may take.")] = Settings.timeout
    scheduler: Annotated[str | None, _work(metavar="ADDRESS", help="Run on this Dask cluster.")] = None

    def settings(self, **others: Any) -> Settings:
        return Settings(**asdict(self), **others)


@dataclass(frozen=True)
class MeasureOptions:
    measures: Measures = None
    plugin: Plugins = None
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="MEASURE.OPTION=VALUE",
            help="For example region_count.lines=100. Several values, as in lines=8,32, give a column each.",
        ),
    ] = None
    seed: Seed = 0
    budget: Annotated[float | None, Option(help=_BUDGET_HELP)] = None
    quick: Annotated[bool, Option("--quick", help="One measure of each main family, from few samples.")] = False
    features: Annotated[str | None, Option(metavar="MODULE", help="The layer whose output is the features.")] = None

    def settings(self, work: WorkOptions) -> Settings:
        measures, budget = listed(self.measures), 1.0
        if self.quick:
            from ...reports.scores.summary import FAMILIES

            measures = [
                *FAMILIES.values(),
                "train_error",
                "committee_disagreement",
                *(measures or ()),
            ]
            budget = QUICK_BUDGET
        return work.settings(
            measures=measures,
            plugins=self.plugin or (),
            options=measure_options(self.assignments),
            seed=self.seed,
            budget=budget if self.budget is None else self.budget,
            features=self.features,
        )


@dataclass(frozen=True)
class ScoringOptions:
    """Those that apply to any table of values."""

    average_seeds: Annotated[
        bool, _scoring("--average-seeds", help="Score configurations, each the mean of its seeds.")
    ] = False
    log: Annotated[bool, _scoring("--log", help="Take logarithms of positive measures for Pearson and R².")] = False
    common: Annotated[bool, _scoring("--common", help="Keep only the models that every measure has a value for.")] = (
        False
    )
    group_by: Annotated[str | None, _scoring(metavar="AXIS", help="Score each value of this hyperparameter apart.")] = (
        None
    )

    def protocol(self) -> "Protocol":
        from ...reports import Protocol

        return Protocol(**asdict(self))


@dataclass(frozen=True)
class ZooScoringOptions(ScoringOptions):
    target: Annotated[
        str, _scoring(help="What to predict: gap, test_error or loss_gap, or a test set such as shifted.")
    ] = "gap"
    all_models: Annotated[bool, _scoring("--all-models", help="Keep networks with over 1% training error.")] = False
    pool: Annotated[bool, _scoring("--pool", help="Score a zoo's networks and trees together.")] = False


@dataclass(frozen=True)
class TableOptions:
    """What to show of the scores."""

    format: Format = "text"
    scores: Annotated[
        list[str] | None, _scoring(metavar="A,B", help="Scores to show, or 'all'. The first one ranks.")
    ] = None
    top: Annotated[int | None, _scoring(min=0, help="Measures to show besides baselines and plugins; 0 for all.")] = (
        None
    )
    versus: Annotated[
        str | None, _scoring(metavar="MEASURE", help="Is this measure better than each of the others?")
    ] = None
    joint: Annotated[list[str] | None, _scoring(metavar="A,B", help="One regression on these measures together.")] = (
        None
    )
    by_axis: Annotated[bool, _scoring("--by-axis", help="How each measure follows each hyperparameter.")] = False

    @property
    def asks_for_details(self) -> bool:
        asks = bool(self.scores or self.versus or self.joint or self.by_axis)
        return asks or self.top is not None or self.format in ("csv", "json")


def _split(text: str) -> list[str]:
    """At the commas that no brackets or quotes enclose, so that `margin[seed=1,budget=0.1]` and `(1,8)` stay whole."""
    return re.findall(r"""(?:\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\)|"[^"]*"|'[^']*'|[^,])+""", text)


def _value(text: str) -> Any:
    text = text.strip()
    try:
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def listed(values: list[str] | None) -> list[str] | None:
    """Options may be repeated, or hold a list with commas."""
    if not values:
        return None
    if not (names := [part.strip() for value in values for part in _split(value) if part.strip()]):
        raise InputError("an option that takes names was given none")
    return names


def measure_options(assignments: list[str] | None) -> dict[str, dict[str, Any]]:
    if not assignments:
        return {}
    from ...measures import Sweep  # with torch

    options: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        measure, _, option = target.strip().rpartition(".")
        if not (equals and measure and option):
            raise InputError(f"--set takes MEASURE.OPTION=VALUE, as in region_count.lines=100, not '{assignment}'")
        values = [_value(part) for part in _split(text) or [""]]
        options.setdefault(measure, {})[option] = Sweep(*values) if len(values) > 1 else values[0]
    return options


def directions(assignments: list[str] | None) -> dict[str, int]:
    found = {}
    for assignment in listed(assignments) or []:
        name, _, sign = assignment.rpartition("=")
        if not name or sign.strip() not in ("1", "+1", "-1"):
            raise InputError(f"--direction takes COLUMN=1 or COLUMN=-1, not '{assignment}'")
        found[name] = int(sign)
    return found
