"""The built-in data sets, as (train, test) pairs of (inputs, labels)."""

import gzip
import os
import pickle
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from sys import stderr
from typing import Any

import numpy as np
import platformdirs
import safetensors.numpy
import scipy

from ..seeding import seeded_globals
from ..support.errors import describe
from ..support.files import write_atomically
from .downloads import MissingDataError

Arrays = tuple[np.ndarray, np.ndarray]
Pair = tuple[Arrays, Arrays]

_IDX_FILES = tuple(f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1"))
_CIFAR10_FILES = (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch")
_DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def data_home() -> Path:
    return Path(os.environ.get("GAPBENCH_DATA") or platformdirs.user_cache_dir("gapbench"))


@dataclass(frozen=True)
class Location:
    root: Path
    download: bool

    def files(self, title: str, folder: str, names: tuple[str, ...], *elsewhere: Path) -> list[Path]:
        """The named files, gzipped or not, from the first folder that has them all. torchvision fetches them."""
        places = [self.root / folder, self.root, *elsewhere]
        choices = [[place / (name + suffix) for name in names] for place in places for suffix in ("", ".gz")]
        if found := next((paths for paths in choices if all(map(Path.is_file, paths))), None):
            return found
        advice = f"Put {', '.join(names)} in {places[0]}, or name their folder as the data's `root`"
        if not self.download:
            raise MissingDataError(f"{title} is not here. {advice}")
        from torchvision import datasets

        try:
            with redirect_stdout(stderr):
                for split in [{"split": "train"}, {"split": "test"}] if title == "SVHN" else [{}]:
                    getattr(datasets, title)(self.root, download=True, **split)
        except Exception as error:
            raise MissingDataError(f"{title} could not be downloaded. {advice}. {describe(error)[:120]}") from error
        return choices[0]


def _mnist1d(location: Location) -> Pair:
    """Greydanus and Kobak's generator. Its size changes every row, so there is one pool of 20,000."""
    path = location.root / "mnist1d.safetensors"
    try:
        pool = safetensors.numpy.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError):
        from mnist1d.data import get_dataset_args, make_dataset

        settings: Any = get_dataset_args()
        settings.num_samples, settings.train_split = 20_000, 0.5
        with seeded_globals("mnist1d"):
            made = make_dataset(settings)
        pool = {key: made[key][:, None].astype(np.float32) for key in ("x", "x_test")}
        pool |= {key: made[key].astype(np.int64) for key in ("y", "y_test")}
        write_atomically(path, safetensors.numpy.save(pool))
    return (pool["x"], pool["y"]), (pool["x_test"], pool["y_test"])


def _digits(location: Location) -> Pair:
    from sklearn.datasets import load_digits

    digits: Any = load_digits()
    x, y = (digits.images[:, None] / 16).astype(np.float32), digits.target
    train, test = np.split(np.random.default_rng(0).permutation(len(y)), [1000])
    return (x[train], y[train]), (x[test], y[test])


def _waveform(location: Location) -> Pair:
    """Breiman et al. 1984: each class mixes two of three triangular waves, under unit Gaussian noise."""
    generator = np.random.RandomState(0)  # numpy promises that its draws never change
    waves = np.maximum(6 - np.abs(np.arange(1, 22) - np.array([[11], [15], [7]])), 0)
    y, share = generator.randint(3, size=20_000), generator.uniform(size=(20_000, 1))
    first, second = np.array([[0, 1], [0, 2], [1, 2]])[y].T
    x = share * waves[first] + (1 - share) * waves[second] + generator.normal(size=(20_000, 21))
    x = ((x - x.mean()) / x.std())[:, None].astype(np.float32)
    return (x[:10_000], y[:10_000]), (x[10_000:], y[10_000:])


def _content(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def _idx(paths: list[Path]) -> Pair:
    def read(content: bytes) -> np.ndarray:
        shape = np.frombuffer(content, ">i4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist())

    x, y, x_test, y_test = (read(_content(path)) for path in paths)
    return (x[:, None], y), (x_test[:, None], y_test)


class _ArraysOnly(pickle.Unpickler):
    """CIFAR's files are pickles. torchvision trusts them by checksum; this reads any copy, and runs no code."""

    def find_class(self, module: str, name: str) -> Any:
        array_parts = ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")
        is_array_part = module.partition(".")[0] == "numpy" and name in array_parts
        if not is_array_part and f"{module}.{name}" != "_codecs.encode":
            raise pickle.UnpicklingError(f"{module}.{name} is not part of a CIFAR batch")
        return super().find_class(module, name)


def _cifar(paths: list[Path], label_key: str) -> Pair:
    def read(path: Path) -> Arrays:
        with path.open("rb") as file:
            batch = _ArraysOnly(file, encoding="latin1").load()
        batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in batch.items()}
        return batch["data"].reshape(-1, 3, 32, 32), np.asarray(batch[label_key])

    *train, test = map(read, paths)
    return (np.concatenate([x for x, _ in train]), np.concatenate([y for _, y in train])), test


def _svhn(paths: list[Path]) -> Pair:
    def read(path: Path) -> Arrays:
        content = scipy.io.loadmat(path)
        return content["X"].transpose(3, 2, 0, 1), content["y"].ravel() % 10  # the digit 0 is stored as 10

    return read(paths[0]), read(paths[1])


BUILT_IN: dict[str, Callable[[Location], Pair]] = {
    "mnist1d": _mnist1d,
    "waveform": _waveform,
    "digits": _digits,
    "mnist": lambda at: _idx(at.files("MNIST", "MNIST/raw", _IDX_FILES)),
    "fashion_mnist": lambda at: _idx(at.files("FashionMNIST", "FashionMNIST/raw", _IDX_FILES, _DEBIAN_FASHION_MNIST)),
    "cifar10": lambda at: _cifar(at.files("CIFAR10", "cifar-10-batches-py", _CIFAR10_FILES), "labels"),
    "cifar100": lambda at: _cifar(at.files("CIFAR100", "cifar-100-python", ("train", "test")), "fine_labels"),
    "svhn": lambda at: _svhn(at.files("SVHN", "", ("train_32x32.mat", "test_32x32.mat"))),
}

# (training rows, input shape, classes) of what may be absent, so that a run can be sized before downloading.
SIZES = {
    "mnist": (60_000, (1, 28, 28), 10),
    "fashion_mnist": (60_000, (1, 28, 28), 10),
    "cifar10": (50_000, (3, 32, 32), 10),
    "cifar100": (50_000, (3, 32, 32), 100),
    "svhn": (73_257, (3, 32, 32), 10),
    "./imagenet": (1_281_167, (3, 224, 224), 1000),
}
