"""Which other models a model is compared with on the unlabelled rows."""

from collections.abc import Hashable
from dataclasses import replace

from ...zoo.support.fingerprints import digest
from ..store.folders import UNLABELLED, ModelInfo
from ..store.store import Store
from .columns import Request

OTHERS = ("siblings", "peers")


class Peers:
    """The models of a set whose outputs the store holds. Any that failed or diverged is left out.

    Attributes:
        outputs: the hash of each one's outputs, by its id.
    """

    def __init__(self, models: list[ModelInfo], store: Store) -> None:
        self._models = models
        self.outputs: dict[str, str] = {}
        self._groups: dict[Hashable, list[str]] = {}
        for model in models:
            if (record := store.errors(model, UNLABELLED)) and record.outputs:
                self.outputs[model.id] = record.outputs
                for need in OTHERS:
                    self._groups.setdefault(_group_of(model, need), []).append(model.id)
        self._hashes = {group: digest(sorted(self.outputs[one] for one in ids)) for group, ids in self._groups.items()}

    def group(self, model: ModelInfo, need: str) -> list[str]:
        """The ids of its `siblings` or its `peers`, with its own."""
        return self._groups.get(_group_of(model, need), [])

    def keyed(self, columns: list[Request]) -> list[Request]:
        """Hash the unlabelled rows and the other models' outputs into what each value is stored under."""
        return [replace(column, given=self._given(column.needs)) for column in columns]

    def _given(self, needs: list[str]) -> dict[str, str]:
        given = {}
        for model in self._models:
            rows = model.rows.get(UNLABELLED) if UNLABELLED in needs else None
            others = [self._hashes.get(_group_of(model, need)) for need in OTHERS if rows and need in needs]
            if identity := " ".join(filter(None, [rows, *others, model.sample])):
                given[model.id] = identity
            elif UNLABELLED in needs:  # so that it replaces what an earlier run gave
                given[model.id] = ""
        return given


def _group_of(model: ModelInfo, need: str) -> Hashable:
    if need == "peers":
        return (model.task,)
    # Without seeds, two checkpoints of equal settings may as well be two epochs of one run.
    return model.id if model.seed is None else (model.task, tuple(model.hparams.items()))
