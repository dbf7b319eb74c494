"""The questions that a run asks of a set of models, whether a zoo or a user's checkpoints."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ...measures.views.model import Context
from ...zoo.blueprint import Trained
from ...zoo.data.rows import Rows, Sample
from ...zoo.models import SeedGroup
from ...zoo.support.user_code import UserFile
from ..store.folders import ModelInfo


class Loader(NamedTuple):
    """How a worker gets a model. `load` takes the `files`, or the training rows if the model `is_refitted`."""

    load: Callable[..., Trained]
    files: dict[str, Path]
    is_refitted: bool = False


class ModelSet(ABC):
    """
    Attributes:
        manifest: at least `zoo` (its name), `kind`, `version`, `description`, `axes` and `test_size`.
        origin: the files or folders that the user named, which tell it from another set of the same name.
        files: the user's code, which workers must import.
        example: a model to time, if they have no `group` to build one from.
    """

    models: list[ModelInfo]
    manifest: dict[str, Any]
    origin: list[Path]
    files: tuple[UserFile, ...]
    example: Any = None

    @property
    def name(self) -> str:
        return self.manifest["zoo"]

    def check(self, models: list[ModelInfo]) -> None:  # noqa: B027 - checkpoints are checked as they are opened
        """Refuse, before any work, what would keep these models from being trained or measured."""

    def group(self, model: ModelInfo) -> SeedGroup | None:
        """What trains the model; None if it was trained elsewhere."""
        return None

    def trained_together(self) -> list[list[ModelInfo]]:
        """The models of each group, in the order in which it gives them."""
        return []

    def context(self, **settings: Any) -> Context:
        return Context(**settings)

    def size(self, model: ModelInfo, part: str) -> int:
        rows = self.rows(model, part)
        return len(rows) if isinstance(rows, Rows) else self.sample(model).size

    @abstractmethod
    def register(self, model: ModelInfo) -> bool:
        """Store what is known of the model without training. Says whether that makes it a new model."""

    @abstractmethod
    def loader(self, model: ModelInfo) -> Loader: ...

    @abstractmethod
    def rows(self, model: ModelInfo, part: str) -> Any:
        """One part of the data, as `Rows` or as a loader."""

    @abstractmethod
    def sample(self, model: ModelInfo) -> Sample:
        """The training rows that the measures see."""

    @abstractmethod
    def sample_is_whole(self, model: ModelInfo) -> bool:
        """Whether the sample holds all the rows that the training error is counted on."""
