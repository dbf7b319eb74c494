"""Which other models a model is compared with, and their outputs on the unlabelled inputs."""

import json
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np
import safetensors.numpy

from ...measures.views.extras import Outputs
from ...zoo.support.fingerprints import digest
from .entries import UNLABELLED, Entry
from .records import Record


def outputs_bytes(outputs: Outputs) -> bytes:
    """The predictions are stored only if they are not the likeliest classes."""
    arrays = outputs._asdict() | {"labels": np.frombuffer(json.dumps(outputs.labels).encode(), np.uint8)}
    if np.array_equal(outputs.predictions, outputs.probabilities.argmax(1)):
        del arrays["predictions"]
    return safetensors.numpy.save(arrays)


def outputs_in(content: bytes) -> Outputs:
    arrays = safetensors.numpy.load(content)
    predictions = arrays.get("predictions", arrays["probabilities"].argmax(1))
    return Outputs(json.loads(arrays["labels"].tobytes()), arrays["probabilities"], arrays["margins"], predictions)


class Company:
    """The models that answered on the unlabelled inputs. Any that failed or diverged is left out.

    Attributes:
        outputs: the hash of each one's stored outputs, by its id.
    """

    def __init__(
        self, entries: list[Entry], record_of: Callable[[str], Record], task_of: Callable[[Entry], Hashable]
    ) -> None:
        self._entries, self._task_of = entries, task_of
        self.outputs: dict[str, str] = {}
        self._groups: dict[Hashable, list[str]] = {}
        for entry in entries:
            record = record_of(entry.id)
            if stored := record.errors.get((record.weights, entry.rows.get(UNLABELLED, "")), {}).get("outputs"):
                self.outputs[entry.id] = stored
                for need in ("siblings", "peers"):
                    self._groups.setdefault(self._group_of(entry, need), []).append(entry.id)

    def _group_of(self, entry: Entry, need: str) -> Hashable:
        if need == "peers":
            return (self._task_of(entry),)
        # Without seeds, two checkpoints of equal settings may as well be two epochs of one run.
        return entry.id if entry.seed is None else (self._task_of(entry), tuple(entry.hparams.items()))

    def members(self, entry: Entry, need: str) -> list[str]:
        """The ids of its `siblings` or its `peers`, with its own."""
        return self._groups.get(self._group_of(entry, need), [])

    def places_of_others(self, entry: Entry, need: str) -> list[int]:
        """Where its `siblings` or its `peers` stand among the `members` that are its peers."""
        others = set(self.members(entry, need)) - {entry.id}
        return [place for place, model in enumerate(self.members(entry, "peers")) if model in others]

    def described(self) -> list[Entry]:
        """The entries, each with the identity of its company."""
        identities = {group: digest(sorted(self.outputs[one] for one in ids)) for group, ids in self._groups.items()}
        return [
            replace(
                entry, company={need: identities.get(self._group_of(entry, need), "") for need in ("siblings", "peers")}
            )
            if UNLABELLED in entry.rows
            else entry
            for entry in self._entries
        ]
