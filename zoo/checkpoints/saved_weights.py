"""The way from a checkpoint's files to its module. It can travel to any worker."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from ..blueprint import Blueprint, Trained
from ..networks.hugging_face import classifier_from, with_adapter
from ..networks.packing import Packing, Unpacking
from ..seeding import seeded_globals
from ..storage.state_dicts import load_weights
from ..support.errors import InputError
from ..support.reads import file_version
from .contents import read_checkpoint, read_tensors


@dataclass(frozen=True)
class SavedWeights:
    """The files of one checkpoint, and what makes their module.

    Attributes:
        versions: of the files, as they were when the checkpoint was found.
        blueprint: the user's function. Without one, the `config` of a Hugging Face folder makes the module.
        adapter: the settings of an adapter, if the files hold only that.
        key: the entry of the file that holds the weights.
    """

    name: str
    versions: dict[Path, tuple[int, ...]]
    blueprint: Blueprint | None
    config: str | None
    adapter: str | None
    key: str | None

    def load(self, paths: list[Path], untrained: nn.Module | None = None) -> tuple[nn.Module, Mapping[str, Tensor]]:
        """The module and its weights. `untrained` spares building one."""
        with seeded_globals("checkpoint"):
            if self.blueprint and (untrained is None or self.adapter):
                untrained = self.blueprint.build()
            if self.adapter:
                module = with_adapter(untrained, self.adapter, read_tensors(paths, self.name), self.name)
                state = module.state_dict()
            elif untrained is None:
                module = classifier_from(self.config or "", read_tensors(paths, self.name), self.name)
                state = module.state_dict()
            else:
                module, state = untrained, read_checkpoint(paths, self.name, untrained, self.key)
                load_weights(module, state, self.name)
        if any(path in self.versions and file_version(path) != self.versions[path] for path in paths):
            raise InputError(f"{self.name} changed during the run")
        return module, state


@dataclass(frozen=True)
class SavedModel:
    """`packing` is that of the inputs, if they are sentences."""

    final: SavedWeights
    init: SavedWeights | None
    packing: Packing | None

    @property
    def files(self) -> dict[str, Path]:
        roles = {"final": self.final, "init": self.init}
        return {f"{role}/{path.name}": path for role, saved in roles.items() if saved for path in saved.versions}

    def load(self, files: Mapping[str, Path]) -> Trained:
        """From its `files`, wherever they now lie."""
        final, init = ([files[name] for name in self.files if name.startswith(role)] for role in ("final", "init"))
        # Copied, because what is read is only mapped from a file that its owner may write again.
        initial = self.init and {name: tensor.clone() for name, tensor in self.init.load(init)[1].items()}
        module = self.final.load(final)[0]
        return Trained(Unpacking(module, self.packing) if self.packing else module, initial)
