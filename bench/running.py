"""`bench run`: open zoos, and hand them to the engine."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..zoo.support.errors import InputError
from ..zoo.support.suites import SUITES
from .finished_runs import note_as_finished, outcome_if_finished
from .outcome import OnResults, Outcome
from .settings import Settings

if TYPE_CHECKING:
    from ..zoo.spec import ZooSpec

type Zoos = str | Path | ZooSpec | Sequence[str | Path | ZooSpec]


def run(
    zoos: Zoos = "default",
    settings: Settings | None = None,
    on_results: OnResults | None = None,
) -> Outcome:
    """Train what is missing, measure what is missing, and write each zoo's result files.

    Args:
        zoos: built-in zoos, suites or TOML files.
        settings: the measures, and where and how to run.
        on_results: called as each zoo finishes, with its results and the names of the measures asked for.
    """
    settings = settings or Settings()
    if outcome := outcome_if_finished(_listed(zoos), settings):
        if on_results:
            for results in outcome.results:
                on_results(results, outcome.measures)
        return outcome
    # These take seconds to import.
    from ..zoo.zoo import Zoo
    from .engine.columns import columns_for
    from .engine.runner import open_runner
    from .model_sets.zoos import ZooModels
    from .store.store import Store

    specs = specs_for(zoos)
    columns, plugins = columns_for(settings)
    opened = [Zoo(spec) for spec in specs]
    with open_runner(Store(settings.out), settings) as runner:
        outcome = runner.run([ZooModels(zoo, runner.store, settings) for zoo in opened], columns, plugins, on_results)
        if all(column.function.built_in for column in columns):
            note_as_finished(_listed(zoos), settings, outcome)
    return outcome


def _listed(zoos: Zoos) -> list:
    return list(zoos) if isinstance(zoos, Sequence) and not isinstance(zoos, str) else [zoos]


def specs_for(zoos: Zoos) -> list["ZooSpec"]:
    from ..zoo.spec import ZooSpec, read_zoo

    expanded = [one for zoo in _listed(zoos) for one in (SUITES.get(zoo, [zoo]) if isinstance(zoo, str) else [zoo])]
    specs: dict[str, ZooSpec] = {}
    for spec in (zoo if isinstance(zoo, ZooSpec) else read_zoo(zoo) for zoo in expanded):
        first = specs.setdefault(spec.name.casefold(), spec)
        if (first.source, first.folder.resolve()) != (spec.source, spec.folder.resolve()):
            raise InputError(f"two different zoos are named '{spec.name}': give one another `name`")
    return list(specs.values())
