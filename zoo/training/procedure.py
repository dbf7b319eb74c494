"""The parts of training that a user can bring: an optimizer, a training step and pretrained weights."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..checkpoints.contents import read_checkpoint
from ..storage.state_dicts import load_weights
from ..support.errors import InputError
from ..support.reads import file_digest
from ..support.user_code import UserFile, UserFunction

_GIVEN = ("parameters", "params", "model", "optimizer", "loss")


@dataclass(frozen=True, kw_only=True)
class Procedure:
    """
    Attributes:
        optimizer: takes the parameters, and returns a torch optimizer.
        step: takes the model, the optimizer and a function that gives the batch's loss; it updates the weights.
        arguments: the grid's values for the other parameters of those two.
    """

    optimizer: UserFunction | None = None
    step: UserFunction | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    pretrained: Path | None = None

    @classmethod
    def take_from(cls, settings: dict[str, Any], folder: Path, reserved: Iterable[str]) -> "Procedure":
        """Removes its own keys from a grid's `settings`, apart from those `reserved` for the built-in loop."""
        functions = {}
        for key in ("optimizer", "step"):
            if key == "step" and key in settings and settings[key] is None:
                del settings[key]
            elif key in settings and (key == "step" or ".py:" in str(settings[key])):
                functions[key] = UserFunction.parse(str(settings.pop(key)), folder)
        asked = {name for user in functions.values() for name in _parameters_of(user)} - {*_GIVEN, *reserved}
        arguments = {name: settings.pop(name) for name in sorted(asked & settings.keys())}
        if (pretrained := settings.pop("pretrained", None)) is not None:
            pretrained = (folder / Path(str(pretrained)).expanduser()).absolute()
            if not pretrained.is_file():
                raise InputError(f"pretrained: no such file: {pretrained}")
        return cls(**functions, arguments=arguments, pretrained=pretrained)

    @property
    def files(self) -> tuple[UserFile, ...]:
        return tuple(user.file for user in (self.optimizer, self.step) if user)

    @property
    def is_built_in(self) -> bool:
        return not (self.optimizer or self.step or self.pretrained)

    @property
    def identity(self) -> tuple[Any, ...]:
        code = [
            user and (user.identity, sorted(user.file.read_at_import.values())) for user in (self.optimizer, self.step)
        ]
        return *code, self.arguments, self.pretrained and file_digest(self.pretrained)

    def _call(self, user: UserFunction, *given: Any, **offered: Any) -> Any:
        asked = _parameters_of(user)
        return user.function(
            *given, **{name: value for name, value in (offered | self.arguments).items() if name in asked}
        )

    def make_optimizer(self, parameters: list[nn.Parameter], **settings: Any) -> torch.optim.Optimizer:
        assert self.optimizer
        return self._call(self.optimizer, parameters, **settings)

    def take_step(self, model: nn.Module, optimizer: torch.optim.Optimizer, loss: Callable[[], Tensor]) -> None:
        if self.step:
            self._call(self.step, model, optimizer, loss)
        else:
            loss().backward()
            optimizer.step()

    def load_pretrained(self, module: nn.Module) -> None:
        """The last layer stays as it was built if the file's has another number of classes."""
        if self.pretrained:
            head = [*module.named_parameters()][-1][0].rpartition(".")[0]
            own = {name: tensor for name, tensor in module.state_dict().items() if name.rpartition(".")[0] == head}
            state = read_checkpoint([self.pretrained], str(self.pretrained), module, replacements=own)
            load_weights(module, state, str(self.pretrained))


def _parameters_of(user: UserFunction) -> list[str]:
    return list(inspect.signature(user.function).parameters)
