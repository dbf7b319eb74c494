"""What Hugging Face folders say about themselves: their architecture, their tokenizer and their labels."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..networks.hugging_face import output_names, output_names_of_base
from ..support.errors import InputError, describe
from .files import ADAPTER_CONFIG, Checkpoint

_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "sentencepiece.bpe.model")
_BASE = "base_model_name_or_path"


def _json_in(path: Path, *left_out: str) -> dict[str, Any]:
    try:
        return {key: value for key, value in json.loads(path.read_bytes()).items() if key not in left_out}
    except (ValueError, AttributeError) as error:
        raise InputError(f"{path} cannot be read: {describe(error)}") from error


def config_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Without the entries that only say where and when it was saved."""
    if not (checkpoint.path / "config.json").is_file():
        raise InputError(
            f"{checkpoint.path} is not a Hugging Face model's folder: give `--model FILE.py:function`, which returns "
            "the untrained module"
        )
    return _json_in(checkpoint.path / "config.json", "_name_or_path", "transformers_version")


def adapter_of(checkpoint: Checkpoint) -> str | None:
    """Its settings as JSON, if it is an adapter's folder. A base model's relative path is looked for above it too."""
    if not checkpoint.is_adapter:
        return None
    settings = _json_in(checkpoint.path / ADAPTER_CONFIG)
    places = [folder / settings[_BASE] for folder in (Path.cwd(), *checkpoint.path.parents) if settings.get(_BASE)]
    settings[_BASE] = next((str(place) for place in places if (place / "config.json").is_file()), settings.get(_BASE))
    return json.dumps(settings, sort_keys=True)


def class_names_in(checkpoints: Iterable[Checkpoint]) -> list[list[str]]:
    """Each order in which the models name their outputs. A folder that cannot say fails later, and alone."""
    orders, faults = [], []
    for checkpoint in checkpoints:
        try:
            adapter = adapter_of(checkpoint)
            config = None if adapter else config_of(checkpoint)
            orders.append(output_names(config.get("id2label")) if config else output_names_of_base(adapter or ""))
        except InputError as fault:
            faults.append(fault)
    if not orders:
        raise faults[0]
    distinct = [list(order) for order in dict.fromkeys(map(tuple, filter(None, orders)))]
    if other := next((order for order in distinct if sorted(order) != sorted(distinct[0])), None):
        raise InputError(f"the models have different classes, {distinct[0]} and {other}: measure them separately")
    return distinct


def saved_tokenizer(checkpoints: Iterable[Checkpoint]) -> str | None:
    """The one that was saved with the models. A `Trainer` may leave it one folder up, and peft with the base model."""
    folders: dict[bytes, Path] = {}
    base = None
    for checkpoint in checkpoints:
        places = (checkpoint.path, checkpoint.path.parent)
        if files := [place / name for place in places for name in _VOCABULARIES if (place / name).is_file()]:
            folders.setdefault(_vocabulary_in(files[0]), files[0].parent)
        with suppress(InputError):
            base = base or json.loads(adapter_of(checkpoint) or "{}").get(_BASE)
    if len(folders) > 1:
        first, second, *_ = folders.values()
        raise InputError(
            f"{first} and {second} have different tokenizers. Measure them in separate runs, or if one tokenizer "
            "serves both, name it with `--tokenizer`"
        )
    return next(map(str, folders.values()), base)


def _vocabulary_in(path: Path) -> bytes:
    """`tokenizer.json` also records how the last batch was padded and cut, which is no difference."""
    if path.suffix != ".json":
        return path.read_bytes()
    left_out = ("padding", "truncation") if path.name == "tokenizer.json" else ()
    return json.dumps(_json_in(path, *left_out), sort_keys=True).encode()
