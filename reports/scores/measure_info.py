"""What a table knows of a measure."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from ...zoo.support.fingerprints import digest
from ...zoo.support.names import selects, settings_text
from ...zoo.support.reasons import Cause, Reason
from ..known_measures import known_measures

NOT_RUN = Reason(Cause.MISSING, "not run")


@dataclass(frozen=True)
class MeasureInfo:
    """
    Attributes:
        measure: the function behind the column; empty for a column of a user's own table.
        title: its name in a paper.
        settings: the options, budget, seed and feature layer that are not at their defaults, as text.
        options: each option with its value, as text.
        version: equal for two columns only if their code and all their settings are.
        estimates: `gap` or `test_error`, if its value is on that scale.
        needs: what it sees besides one model and its training set.
        is_fixed_by_rows: whether its standard error is only that of the unlabelled rows, which no seed changes.
        missing: why some models have no value.
        derived: whether it is another column, per training example.
    """

    direction: int = 1
    family: str = ""
    summary: str = ""
    _: KW_ONLY
    measure: str = ""
    title: str = ""
    definition: str = ""
    settings: str = ""
    options: tuple[str, ...] = ()
    budget: float = 1.0
    version: str = ""
    estimates: str | None = None
    needs: tuple[str, ...] = ()
    is_fixed_by_rows: bool = False
    seconds: float = np.nan
    missing: Reason = NOT_RUN
    derived: bool = False

    @classmethod
    def of_column(cls, column: Mapping[str, Any]) -> "MeasureInfo":
        """From a column's description in a manifest. One from format 1 has no title and no definition."""
        known = known_measures().get(column["measure"], {})
        return cls(
            column["direction"],
            column["family"],
            column["summary"],
            measure=column["measure"],
            title=column.get("title") or known.get("title") or column["measure"].replace("_", " ").capitalize(),
            definition=column.get("definition") or known.get("definition") or column["summary"],
            settings=column.get("settings", ""),
            options=tuple(settings_text({name: value}) for name, value in column.get("options", {}).items()),
            budget=column.get("budget", 1.0),
            version=digest(column.get("key")),
            estimates=column.get("estimates"),
            needs=tuple(column.get("needs", ())),
            is_fixed_by_rows="unlabelled" in column.get("needs", ()) and not column.get("counts"),
        )

    @property
    def needs_text(self) -> str:
        needs = [need for need in self.needs if need != "unlabelled" or not {"siblings", "peers"} & {*self.needs}]
        return ", ".join(needs) or "training set"


def matching(patterns: Iterable[str], measures: dict[str, MeasureInfo], *, with_variants: bool = True) -> list[str]:
    """The measures that names, families or patterns such as `pacbayes_*` stand for.

    `with_variants`, a name also stands for its runs with other settings, and may spell out a default in brackets.
    """
    wanted = list(patterns)

    def forms(name: str, info: MeasureInfo) -> set[str]:
        if not with_variants:
            return {name}
        measure, ending = name.removesuffix("/m").partition("[")[0], "/m" if name.endswith("/m") else ""
        settings = [info.settings] if info.settings else info.options
        spelt_out = {f"{measure}[{text}]{ending}" for text in settings}
        return {name, measure + ending} | spelt_out.intersection(wanted)

    return [
        name
        for name, info in measures.items()
        if any(selects(pattern, form, info.family) for pattern in wanted for form in forms(name, info))
    ]
