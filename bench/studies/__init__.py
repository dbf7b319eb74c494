"""`bench study`: each paper's experiment, at a size that fits a CPU. A study is zoos, measures and figures."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from ...zoo.support.errors import InputError
from ...zoo.support.names import unknown
from ..settings import Settings

if TYPE_CHECKING:
    from .evidence import Findings


class Study(NamedTuple):
    module: str
    """Its `study(context)` returns the findings."""
    title: str
    takes_a_zoo: bool = False


STUDIES = {
    "regions": Study("regions_and_gap", "Region count against the gap, in 1 to 5 dimensions (Li et al. 2025)", True),
    "early": Study("early", "Does the count early in training foretell the final gap? (Li et al. 2025)"),
    "stability": Study("stability", "Learning rate, curvature and count in a two-layer network (Li et al. 2025)"),
    "local-complexity": Study("local_complexity", "Local complexity through training (Patel and Montúfar 2025)"),
    "collapse": Study("complexity_and_collapse", "Geometric complexity and neural collapse (Munn et al. 2024)", True),
    "transfer": Study("transfer", "Geometric complexity and few-shot transfer (Munn et al. 2024)", True),
    "width": Study("width", "Test error and norms as one hidden layer widens (Neyshabur et al. 2015)"),
    "invariance": Study("invariance", "Which measures move when the function does not? (Li et al. 2025)"),
    "combine": Study("combine", "Can a few cheap measures together beat the best one, on a zoo they never saw?"),
}


def run_study(
    name: str,
    settings: Settings | None = None,
    *,
    data: str | None = None,
    train_size: int | None = None,
    seeds: int | None = None,
    suite: str = "default",
    zoo: str | None = None,
) -> "Findings":
    """Run a study, and write its CSV and PNG files under `studies/NAME` of the output folder.

    Args:
        data: a data set to use in place of the study's own; `train_size` and `seeds` likewise.
        suite: the zoos that `combine` fits and holds out.
        zoo: a zoo of networks to study in place of `resnet`, for `regions`, `collapse` and `transfer`. Its data and
            its fixed settings also serve for the networks that they train besides.
    """
    if name not in STUDIES:
        raise unknown("study", name, STUDIES)
    if zoo and not STUDIES[name].takes_a_zoo:
        raise InputError(f"the study '{name}' trains networks of its own, and takes no zoo")
    from ..engine.runner import open_runner
    from ..store.store import Store
    from .evidence import Findings
    from .study_context import StudyContext

    settings = settings or Settings()
    with open_runner(Store(settings.out), settings) as runner:
        context = StudyContext(
            name, settings, runner, data=data, train_size=train_size, seeds=seeds, suite=suite, zoo=zoo
        )
        found = import_module(f".{STUDIES[name].module}", __name__).study(context)
    findings = Findings(STUDIES[name].title, found, context.folder, context.failures)
    context.save("findings", findings.table())
    return findings
