"""A model as a row of the results."""

from collections.abc import Iterable
from dataclasses import dataclass, field

UNLABELLED = "unlabelled"


@dataclass(frozen=True, kw_only=True)
class Entry:
    """
    Attributes:
        label: what the tables call it.
        hparams: its value on each axis, as text.
        kind: `networks` or `sklearn`.
        rows: the identity of each part of the data that its errors are counted on: `train`, `test`, `test.NAME`
            and `validation`; and that of the `unlabelled` rows.
        company: the identity of its `siblings` and of its `peers`.
        sample: the identity of the training rows that the measures read, if `id` does not depend on all of them.
    """

    id: str
    label: str
    seed: int | None
    hparams: dict[str, str]
    kind: str
    rows: dict[str, str]
    company: dict[str, str] = field(default_factory=dict)
    sample: str = ""

    def given(self, needs: Iterable[str]) -> str:
        """Identifies what a measure with these needs is handed. A loss curve comes with the weights."""
        identities = self.company | {UNLABELLED: self.rows.get(UNLABELLED, "")}
        return " ".join(filter(None, [*map(identities.get, needs), self.sample]))


def part_column(part: str, quantity: str) -> str:
    """The name of a part's column in the result files: `test_error`, or `test_error.NAME` for `test.NAME`."""
    kind, dot, name = part.partition(".")
    return f"{kind}_{quantity}{dot}{name}"
