"""What the runner needs to know of a set of models, whether a zoo or a user's checkpoints."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...zoo.data.rows import Sample
from ...zoo.support.user_code import UserFile
from ..cache.company import Company
from ..cache.entries import Entry
from ..cache.keys import Column
from ..cache.ledger import Ledger
from ..cache.store import Fact
from ..engine.pace import Pace
from ..engine.parcels import Outbox, Parcels
from ..engine.tasks import Loader

Task = Callable[[int, Parcels], Iterator[Fact | None]]


class TrainingTask(NamedTuple):
    """A task whose steps give these models, and the rows that it trains on."""

    entries: list[Entry]
    task: Task
    parcels: dict[str, Path]


class Collection(ABC):
    """
    Attributes:
        manifest: at least `zoo` (its name), `kind`, `version`, `description`, `axes` and `test_size`.
        origin: the files or folders that the user named, which tell it from another set of the same name.
        files: the user's code, which workers must import.
    """

    entries: list[Entry]
    manifest: dict[str, Any]
    origin: list[Path]
    files: tuple[UserFile, ...]

    @property
    def name(self) -> str:
        return self.manifest["zoo"]

    def task_of(self, entry: Entry) -> Hashable:
        """Models are peers if this is equal, which it is if they answer one question about the same rows."""
        return None

    def meet_company(self, ledger: Ledger) -> None:
        """Give each entry the identity of its siblings and its peers, as the store now has them."""
        self.entries = Company(self.entries, ledger.record, self.task_of).described()

    def prepare(self, ledger: Ledger, columns: list[Column]) -> None:
        """Bring what the ledger counts as missing up to date, and check that it can be made. Nothing is written."""
        ledger.note_reads(self.entries, columns)
        self.meet_company(ledger)
        self.check([entry for entry in self.entries if ledger.missing(entry, columns)])

    @abstractmethod
    def register(self, ledger: Ledger) -> int:
        """Record the models that need no training and are not known yet, and say how many they are."""

    def check(self, entries: list[Entry]) -> None:  # noqa: B027 - checkpoints are checked as they are found
        """Refuse, before any work, what would keep these models from being made or measured."""

    def needs_training(self, entry: Entry, ledger: Ledger) -> bool:
        """Whether the model is new, or its file is gone or damaged."""
        return False

    def needs_fitting(self, entry: Entry, ledger: Ledger) -> bool:
        """Like `needs_training`, but also for a classifier that is fitted again whenever it is measured."""
        return False

    def training_seconds(self, entry: Entry) -> float:
        """Roughly."""
        return 0.0

    @abstractmethod
    def pace(self, entry: Entry) -> Pace:
        """How fast the model is, or one like it."""

    @abstractmethod
    def size(self, entry: Entry, part: str) -> int:
        """The number of rows in one part of the data."""

    def trainings(self, entries: list[Entry], device: str, outbox: Outbox) -> Iterator[TrainingTask]:
        """Tasks that make these models, and perhaps others."""
        return iter(())

    def describe_model(self, entry: Entry, ledger: Ledger) -> None:  # noqa: B027 - checkpoints have no card
        """Store what it takes to open a model without its set."""

    @abstractmethod
    def loader(self, entry: Entry, ledger: Ledger, outbox: Outbox) -> tuple[Loader, dict[str, Path]]:
        """A function that gives a worker the model, and the parcels that it reads."""

    @abstractmethod
    def sample(self, entry: Entry) -> Sample:
        """The training rows that the measures see."""

    @abstractmethod
    def sample_is_whole(self, entry: Entry) -> bool:
        """Whether the sample holds all the rows that the training error is counted on."""

    @abstractmethod
    def rows(self, entry: Entry, part: str) -> Any:
        """One part of the data, ready to be sent to a worker."""
