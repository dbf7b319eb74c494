"""Images as rows: arrays of bytes, and folders with a subfolder for each class."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..support.errors import InputError
from ..support.fingerprints import digest
from .checks import matched_labels
from .rows import DatasetRows, Rows, as_tensor

Moments = tuple[np.ndarray, np.ndarray]
"""The mean and the standard deviation of each channel, for pixels in [0, 1]."""

IMAGENET: Moments = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
UNIT: Moments = np.zeros(1), np.ones(1)
IMAGES_HASHED = 20_000
_COMPRESSED = (".jpg", ".jpeg", ".png", ".webp")
_BYTES_COMPARED = 4096


class Pixels(Rows):
    """Images kept as bytes and standardised when they are read."""

    can_hold_nan = False

    def __init__(self, raw: Rows, moments: Moments) -> None:
        self.raw, self.y = raw, raw.labels
        self.mean, self.std = (torch.tensor(part, dtype=torch.float32) for part in moments)

    def take(self, index: np.ndarray) -> tuple[Tensor, np.ndarray]:
        x, y = self.raw.take(index)
        along_channels = (-1,) + (1,) * (x.ndim - 2)
        return (x / 255 - self.mean.reshape(along_channels)) / self.std.reshape(along_channels), y

    def digest(self, index: np.ndarray) -> str:
        return digest(self.raw.digest(index), self.mean.tolist(), self.std.tolist())


class ChannelsMoved(Rows):
    """Images that were saved with their channels last, read with them first as torch takes them."""

    def __init__(self, source: Rows) -> None:
        self.source, self.y = source, source.labels

    def take(self, index: np.ndarray) -> tuple[Tensor, np.ndarray]:
        x, y = self.source.take(index)
        return x.movedim(-1, 1).contiguous(), y


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether one input's shape looks like (height, width, channels)."""
    return len(shape) == 3 and shape[2] <= 4 < shape[0]


def channel_moments(x: np.ndarray) -> Moments:
    counts = np.stack([torch.bincount(as_tensor(channel).flatten(), minlength=256) for channel in x.swapaxes(0, 1)])
    shares, levels = counts / counts.sum(1, keepdims=True), np.arange(256) / 255
    return shares @ levels, np.sqrt(shares @ levels**2 - (shares @ levels) ** 2)


class ImageFiles(DatasetRows):
    """Reading all of ImageNet would take as long as an epoch.

    An edit of a compressed image all but surely changes its size and the bytes in its middle, so those stand for it.
    """

    can_hold_nan = False

    @cached_property
    def _paths(self) -> list[Path]:
        return [Path(path) for path, _ in self.dataset.samples]

    def digest(self, index: np.ndarray) -> str:
        paths, content = [self._paths[row] for row in index], hashlib.sha256()
        for place, path in enumerate(paths):
            if place % (1 + len(paths) // IMAGES_HASHED) == 0 or not _is_compressed(path):
                content.update(path.read_bytes())
        return digest(repr(self.dataset.transform), content.hexdigest(), [path.stat().st_size for path in paths])

    def file_hashes(self) -> np.ndarray:
        return np.array([_file_hash(path) for path in self._paths], np.int64)


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _COMPRESSED


def _file_hash(path: Path) -> int:
    if not _is_compressed(path):
        return hash(path.read_bytes())
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, size - _BYTES_COMPARED) // 2)
        return hash((size, file.read(_BYTES_COMPARED)))


def _is_image(name: str) -> bool:
    from torchvision.datasets.folder import IMG_EXTENSIONS

    return name.lower().endswith(IMG_EXTENSIONS) and not Path(name).name.startswith(".")


def image_folder(path: Path, size: int | None, moments: Moments, like: Any = None) -> Rows:
    """A folder a class. A test folder takes the numbering of its training folder, `like`."""
    own = sorted(child.name for child in path.iterdir() if child.is_dir() and not child.name.startswith((".", "__")))
    if not own:
        raise InputError(f"{path} must hold a folder for each training class, but has none")
    classes = getattr(getattr(like, "dataset", None), "classes", own)
    matched = matched_labels(np.array(own), np.array(classes), path.name)
    return _images_in(
        path, size, moments, classes, {name: classes.index(one) for name, one in zip(own, matched, strict=True)}
    )


def unlabelled_images(path: Path, size: int | None, moments: Moments) -> Rows:
    """All the images in a folder and its subfolders."""
    return _images_in(path, size, moments, [""], {"": 0})


def _images_in(path: Path, size: int | None, moments: Moments, classes: list[str], numbers: dict[str, int]) -> Rows:
    from torchvision import datasets, transforms

    class Folder(datasets.ImageFolder):
        def find_classes(self, directory: Any) -> tuple[list[str], dict[str, int]]:
            return classes, numbers

    steps: list[Any] = [transforms.ToTensor(), transforms.Normalize(*(part.tolist() for part in moments))]
    if size:
        steps = [transforms.Resize(size), transforms.CenterCrop(size), *steps]
    try:
        return ImageFiles(Folder(path, transforms.Compose(steps), is_valid_file=_is_image))
    except FileNotFoundError as error:
        raise InputError(f"{path}: {error}") from error
