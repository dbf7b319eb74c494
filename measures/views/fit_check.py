"""Whether checkpoints know their training data. If none does, it was most likely read in the wrong way."""

import math

import torch

from ...zoo.support.errors import InputError
from .network import Network

_LEAST_SUSPECT_ERROR = 0.25
_ROWS_TRIED = (128, 1024, 65_536)


class FitCheck:
    def __init__(self, *, is_waived: bool) -> None:
        self._has_passed = is_waived
        self._errors: list[float] = []
        self._blind_error = 0.0

    def look_at(self, network: Network) -> None:
        """It takes more rows only while the error is too near the limit to tell."""
        if self._has_passed:
            return
        self._blind_error = 1 - int(torch.bincount(network.y).max()) / len(network.y)
        limit, error = max(_LEAST_SUSPECT_ERROR, self._blind_error / 2), 0.0
        for count in _ROWS_TRIED:
            rows = network.sample(count)
            error = float((network.predict(network.x[rows]) != network.y[rows]).double().mean())
            if len(rows) == len(network.y) or abs(error - limit) > 4 * math.sqrt(limit * (1 - limit) / len(rows)):
                break
        self._errors.append(error)
        self._has_passed = error <= limit

    def conclude(self) -> None:
        if self._errors and not self._has_passed:
            raise InputError(
                f"no checkpoint knows its training data: the lowest error on it is {min(self._errors):.2f}, and always "
                f"guessing the commonest class gives {self._blind_error:.2f}. The data is probably not read as it was "
                "in training. Check the order of the classes (`--classes`), the order of a table's columns, the "
                "normalisation (`--normalize`) and the tokenizer (`--tokenizer`). If the models really fit this badly, "
                "give `--allow-underfit`"
            )
