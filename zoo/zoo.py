"""A zoo spec joined to its data."""

from functools import cached_property

import numpy as np

from .data.checks import refuse_non_finite_rows
from .data.encoding import HARDLY_REPEAT, Encoded
from .data.images import has_channels_last
from .data.pools import make_pools
from .data.sources import Data, open_data
from .data.splits import Split, make_split
from .models import SeedGroup, seed_groups
from .spec import ZooSpec
from .support.errors import InputError
from .support.names import listing
from .support.user_code import UserFile


class Zoo:
    """Opening one reads its data and reports every setting that the data cannot meet."""

    def __init__(self, spec: ZooSpec, data: Data | None = None) -> None:
        """`data` stands in for the spec's own."""
        self.spec = spec
        self.data = data or open_data(spec.data, spec.folder)
        self.pools = make_pools(self.data, spec.data)
        settings = dict.fromkeys(configuration.split for configuration in spec.configurations)
        self.splits = {one: make_split(self.pools, one) for one in settings}
        self.groups = [group for c in spec.configurations for group in seed_groups(c, self.splits[c.split])]
        ids = [member.id for group in self.groups for member in group.members]
        if len(set(ids)) < len(ids):
            raise InputError(
                f"zoo '{spec.name}' lists the same model twice: two grids or two values of an axis overlap"
            )

    def split_of(self, group: SeedGroup) -> Split:
        return self.splits[group.configuration.split]

    @cached_property
    def files(self) -> tuple[UserFile, ...]:
        return tuple({*self.data.files, *(file for c in self.spec.configurations for file in c.files)})

    @property
    def notes(self) -> list[str]:
        """What was passed over in the data, or encoded in an unusual way."""
        sources = [split.train.source for split in self.splits.values()]
        encodings = [rows.encoding for rows in sources if isinstance(rows, Encoded)]
        notes = [*self.data.notes, *self.pools.notes]
        for encoding in encodings:
            notes += [f"The column '{name}' is left out, since {HARDLY_REPEAT}." for name in encoding.left_out]
            if encoding.binary:
                notes.append(f"To save memory, the words of {listing(encoding.binary, 4)} are coded in binary digits.")
        return list(dict.fromkeys(notes))

    @cached_property
    def overlaps(self) -> dict[str, int]:
        """For each test set that was not split off, the most of its rows that any model also trains on."""
        hashes = self.pools.hashes

        def overlap(part: str, split: Split) -> int:
            return int(np.isin(hashes[part][split.parts[part].index], hashes["train"][split.train.index]).sum())

        tests = [part for part in hashes if part.startswith("test")]
        return {part: max(overlap(part, split) for split in self.splits.values()) for part in tests}

    def check(self, groups: list[SeedGroup]) -> list[object]:
        """Find what would stop these models, before any is trained. Returns one untrained model of each kind."""
        networks = [group for group in groups if group.is_network]
        for split in {id(split): split for split in map(self.split_of, networks)}.values():
            for part, rows in split.parts.items():
                if part != "test.shifted":
                    refuse_non_finite_rows(rows.source, "training" if part == "train" else part, rows.index)
        shape = self.groups[0].blueprint.input_shape
        if has_channels_last(shape) and not self.spec.data.channels and any(g.needs_layout for g in networks):
            raise InputError(
                f"inputs of the shape {shape} look like images with their channels last. "
                'Under [data], set channels = "last", or "first" if they are meant as they are'
            )
        distinct = {
            repr((g.configuration.factory.name, g.configuration.arguments, g.configuration.procedure.identity)): g
            for g in groups
        }
        return [group.checked_model(self.split_of(group).example) for group in distinct.values()]
