"""Text classifiers and tokenizers from the `transformers` library, which is an extra. No remote code is run."""

import json
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..support.errors import InputError, describe
from ..support.names import listing
from .architectures import Shape
from .packing import Packing, Unpacking

PREFIX = "transformers:"


@contextmanager
def _library(source: str | Path) -> Generator[Any]:
    try:
        import transformers  # pyright: ignore[reportMissingImports]
    except ImportError as error:
        raise InputError("text models need transformers: install gapbench with its extra, '.[text]'") from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except (OSError, ValueError, KeyError) as error:
        raise InputError(
            f"'{source}' could not be loaded. Without a network, run `hf download` for it on another machine, and copy "
            f"it into the Hugging Face cache or name its folder. {describe(error)[:200]}"
        ) from error


def _located(source: str | Path) -> dict[str, Any]:
    """`NAME@COMMIT` pins a model of the hub."""
    name, _, revision = (source, "", "") if Path(source).is_dir() else str(source).partition("@")
    return {"pretrained_model_name_or_path": name, "revision": revision or None, "trust_remote_code": False}


def tokenized(sentences: Sequence[str], source: str | Path, max_length: int | None = None) -> Tensor:
    """Packed ids and masks, padded to `max_length`, or else to the longest sentence that the model can take."""
    with _library(source) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(**_located(source))
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        padding = "max_length" if max_length else "longest"
        tokens = tokenizer(
            list(sentences), padding=padding, truncation=True, max_length=max_length, return_tensors="pt"
        )
    return Packing.of_text(tokens["input_ids"].shape[1]).pack(tokens)


def output_names(id2label: Any) -> list[str] | None:
    """The name of each output, unless a config only numbers them."""
    if not isinstance(id2label, Mapping):
        return None
    names = [str(id2label[output]) for output in sorted(id2label, key=int)]
    return None if names == [f"LABEL_{output}" for output in range(len(names))] else names


def output_names_of(module: Any) -> list[str] | None:
    return output_names(getattr(getattr(module, "config", None), "id2label", None))


def classifier_from(config: str, weights: Mapping[str, Tensor], name: str) -> nn.Module:
    """A saved classifier. The library knows the names that its older versions gave the weights."""
    settings = json.loads(config)
    with _library(name) as transformers:
        if settings["model_type"] not in transformers.CONFIG_MAPPING:
            raise InputError(f"transformers does not know the '{settings['model_type']}' in {name}: give `--model`")
        parsed = transformers.CONFIG_MAPPING[settings["model_type"]].from_dict(settings)
        if type(parsed) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
            raise InputError(f"{name} is not a text classifier: give `--model FILE.py:function`")
        kind = transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING[type(parsed)]
        copies = {key: tensor.clone() for key, tensor in weights.items()}
        module, report = kind.from_pretrained(
            None, config=parsed, state_dict=copies, output_loading_info=True, ignore_mismatched_sizes=True
        )
    # The library would fill these with random values, and go on.
    if lacking := sorted({*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])}):
        raise InputError(f"{name} is not a trained classifier: it has no weights for {listing(lacking, 4)}")
    return _with_padding(module)


def _with_padding(module: Any) -> nn.Module:
    """A model such as GPT-2 has no token for padding. `tokenized` then pads with the one that ends a text."""
    if getattr(module.config, "pad_token_id", None) is None:
        module.config.pad_token_id = getattr(module.config, "eos_token_id", None)
    return module


def pretrained_classifier(source: str, input_shape: Shape, classes: int) -> nn.Module:
    """A pretrained encoder under a new head."""
    with _library(source) as transformers:
        module = transformers.AutoModelForSequenceClassification.from_pretrained(
            **_located(source), num_labels=classes, ignore_mismatched_sizes=True, dtype=torch.float32
        )
    return Unpacking(_with_padding(module), Packing.of_text(input_shape[0] // 2))


def downloaded(name: str) -> Path:
    """The folder of a model on the Hub, with its settings, its tokenizer and one copy of its weights."""
    with _library(name):
        from huggingface_hub import snapshot_download  # pyright: ignore[reportMissingImports]

        repository, _, revision = name.partition("@")
        try:
            for weights in ("*.safetensors", "*model*.bin"):
                patterns = ["*.json", "*.txt", "*.model", weights]
                files: dict[str, Any] = {"allow_patterns": patterns, "ignore_patterns": ["*/*"]}
                folder = Path(snapshot_download(repository, revision=revision or None, **files))
                if any(folder.glob(weights)):
                    return folder
        except (OSError, ValueError) as error:
            reason = describe(error)[:120]
            raise InputError(f"no such checkpoint: {name} is not a file, a folder or on the Hub. {reason}") from error
    raise InputError(f"{name} on the Hub has no weights for torch")


def output_names_of_base(adapter: str) -> list[str] | None:
    """Of the model that an adapter's settings name."""
    base = _base_of(json.loads(adapter))
    with _library(base) as transformers:
        return output_names(transformers.AutoConfig.from_pretrained(**_located(base)).id2label)


def _base_of(settings: dict[str, Any]) -> str:
    if not (base := settings.get("base_model_name_or_path")):
        raise InputError("the adapter does not name its base model: give `--model FILE.py:function`, which returns it")
    return f"{base}@{settings['revision']}" if settings.get("revision") else base


def with_adapter(base: Any, adapter: str, weights: Mapping[str, Tensor], name: str) -> nn.Module:
    """The `base` model, or else the one that the adapter's settings name, with the adapter merged into it."""
    try:
        import peft  # pyright: ignore[reportMissingImports]
    except ImportError as error:
        raise InputError(
            f"{name} is an adapter, which needs peft: install gapbench with its extra, '.[text]'"
        ) from error
    settings = json.loads(adapter)
    if base is None:
        base = _base_under(weights, _base_of(settings), name)
    try:
        if not isinstance(model := base, peft.PeftModel):
            model = peft.get_peft_model(
                base, peft.PeftConfig.from_peft_type(**settings | {"base_model_name_or_path": None})
            )
        expected = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        strangers = peft.set_peft_model_state_dict(model, dict(weights)).unexpected_keys
        if unmatched := sorted({*strangers, *expected.keys() - weights.keys()}):
            raise ValueError(f"these weights do not match: {listing(unmatched, 4)}")
        return model.merge_and_unload()
    except (ValueError, RuntimeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"the adapter {name} cannot be merged into its base model. {describe(error)}") from error


def _base_under(weights: Mapping[str, Tensor], source: str, name: str) -> nn.Module:
    """An adapter does not say how many classes it has, but it holds its head."""
    heads = [tensor for key, tensor in weights.items() if re.search(r"\.(classifier|out_proj|score)\.weight$", key)]
    with _library(source) as transformers:
        config = transformers.AutoConfig.from_pretrained(**_located(source))
        if heads and len(heads[-1]) != config.num_labels:
            config.num_labels = len(heads[-1])
        module, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            **_located(source), config=config, ignore_mismatched_sizes=True, output_loading_info=True
        )
    random = {*report["missing_keys"], *(key[0] for key in report["mismatched_keys"])}
    if lacking := sorted(key for key in random if f"base_model.model.{key}" not in weights):
        raise InputError(f"{name} is not a trained classifier: it has no weights for {listing(lacking, 4)}")
    return _with_padding(module)
