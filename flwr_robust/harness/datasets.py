"""Central data sets, as compact NumPy arrays that processes can share."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from flwr_robust.errors import DataError
from flwr_robust.harness.options import look_up

Inputs = NDArray[Any]
Labels = NDArray[np.int64]

DEFAULT_DATA_DIR = Path("data")
MAX_CLASSES = 1000
_HELD_OUT = 0.165  # leaves 1,500 of the 1,797 digits for training
_WRITERS_FILE = "QMNIST/raw/qmnist-train-labels-idx2-int"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Images are uint8 (samples, channels, height, width), and labels count from zero."""

    train_x: Inputs
    train_y: Labels
    test_x: Inputs
    test_y: Labels
    writers: Labels | None = None
    """Who made each training sample, where that is known."""

    @property
    def num_classes(self) -> int:
        return int(max(self.train_y.max(), self.test_y.max())) + 1


def to_float(x: Inputs) -> NDArray[np.float32]:
    """A float32 copy of the inputs, with bytes scaled to [0, 1]."""
    values = x.astype(np.float32)
    return values / np.float32(255) if x.dtype == np.uint8 else values


@lru_cache(maxsize=2)
def load_dataset(name: str, data_dir: str | Path = DEFAULT_DATA_DIR) -> Dataset:
    """Load a built-in data set, an `.npz` file, or what the user's `module:function` returns."""
    if name.endswith(".npz"):
        return _from_file(Path(name))
    return look_up("dataset", name, DATASETS)(Path(data_dir).expanduser())


def _digits(_: Path) -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.round(digits.images[:, None] * 255 / 16).astype(np.uint8)
    return _hold_out(images, digits.target.astype(np.int64))


def _digits_table(root: Path) -> Dataset:
    """Digits as 64 columns, each with its own offset and a unit between 1e-4 and 1e4."""
    images, rng = _digits(root), np.random.default_rng(0)
    offsets, units = rng.normal(0, 10, size=64), 10 ** rng.uniform(-4, 4, size=64)

    def table(x: Inputs) -> Inputs:
        return ((to_float(x).reshape(-1, 64) + offsets) * units).astype(np.float32)

    return replace(images, train_x=table(images.train_x), test_x=table(images.test_x))


def _torchvision(name: str, root: Path) -> Dataset:
    from torchvision import datasets

    def split(*, train: bool) -> tuple[Inputs, Labels]:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            loaded = getattr(datasets, name)(root, train=train, download=True)
        x = np.asarray(loaded.data)
        x = x[:, None] if x.ndim == 3 else np.moveaxis(x, -1, 1)
        return np.ascontiguousarray(x), np.asarray(loaded.targets).astype(np.int64)

    try:
        return Dataset(*split(train=True), *split(train=False))
    except (OSError, RuntimeError, ValueError) as error:
        layout = "cifar-10-batches-py/" if name == "CIFAR10" else f"{name}/raw/"
        raise DataError(
            f"{name} cannot be read from {root} or downloaded. "
            f"Put torchvision's {layout} in a folder and pass that as --data-dir."
        ) from error


def _writers(root: Path) -> Dataset:
    """MNIST with each image's writer, from QMNIST (Yadav and Bottou, 2019)."""
    mnist, path = _torchvision("MNIST", root), root / _WRITERS_FILE
    try:
        rows = np.fromfile(path, dtype=">i4", offset=12).reshape(len(mnist.train_y), 8)
    except (OSError, ValueError) as error:
        raise DataError(
            f"{path} is missing or damaged. Get it from github.com/facebookresearch/qmnist."
        ) from error
    return replace(mnist, writers=rows[:, 2].astype(np.int64))


def _cifar10(root: Path) -> Dataset:
    for folder in (root, *sorted(root.glob("cifar*"))):
        if (folder / "train").is_dir() and (folder / "test").is_dir():
            return Dataset(*_image_folder(folder / "train"), *_image_folder(folder / "test"))
    return _torchvision("CIFAR10", root)


def _image_folder(folder: Path) -> tuple[Inputs, Labels]:
    from torchvision.datasets import ImageFolder

    try:
        images = ImageFolder(folder)
        x = np.stack([np.moveaxis(np.asarray(image), -1, 0) for image, _ in images])
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot read {folder} ({error}). It needs one folder a class, of equally sized images."
        ) from error
    return np.ascontiguousarray(x), np.array(images.targets, dtype=np.int64)


def _from_file(path: Path) -> Dataset:
    """Arrays `x` and `y`. Without `test_x` and `test_y`, a sixth is held out for testing."""
    try:
        with np.load(path, allow_pickle=False) as file:
            prefixes = ("", "test_") if "test_x" in file else ("",)
            xs, ys = ([file[prefix + key] for prefix in prefixes] for key in "xy")
        x, y = np.concatenate(xs), np.concatenate(ys)
    except (BadZipFile, EOFError, KeyError, OSError, TypeError, ValueError) as error:
        raise DataError(
            f"Cannot read {path} ({error}). Save it with numpy.savez(path, x=x, y=y)."
        ) from error
    if x.dtype.kind not in "biuf" or x.ndim < 2 or not np.isfinite(x).all():
        raise DataError(f"x in {path} must hold finite numbers, one row or image a sample.")
    if y.ndim != 1 or [len(part) for part in xs] != [len(part) for part in ys]:
        raise DataError(f"y in {path} must hold one label for each sample of x.")
    classes, labels = np.unique(y, return_inverse=True)
    if (y.dtype.kind == "f" and (y % 1).any()) or not 2 <= len(classes) <= MAX_CLASSES:
        raise DataError(
            f"y in {path} must name 2 to {MAX_CLASSES} classes. Bin regression targets first."
        )
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[3] <= 4 < x.shape[1]:
        x = np.ascontiguousarray(np.moveaxis(x, -1, 1))
    if len(xs) == 1:
        return _hold_out(x, labels)
    cut = len(xs[0])
    return Dataset(x[:cut], labels[:cut], x[cut:], labels[cut:])


def _hold_out(x: Inputs, y: Labels) -> Dataset:
    order = np.random.default_rng(0).permutation(len(y))
    test, train = np.split(order, [int(np.ceil(_HELD_OUT * len(y)))])
    return Dataset(x[train], y[train], x[test], y[test])


DATASETS: dict[str, Callable[[Path], Dataset]] = {
    "digits": _digits,
    "digits-table": _digits_table,
    "mnist": partial(_torchvision, "MNIST"),
    "fashion-mnist": partial(_torchvision, "FashionMNIST"),
    "cifar10": _cifar10,
    "writers": _writers,
}
