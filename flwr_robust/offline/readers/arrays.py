"""Samples as arrays, and the `.npz` files that hold them as `x` and `y`."""

import os
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from flwr_robust.data.batch import parse
from flwr_robust.data.options import Inputs
from flwr_robust.errors import DataError
from flwr_robust.offline.readers.options import ReadOptions, blaming, require_unpacked, some
from flwr_robust.schema import Array

_REMEDY = "save it with numpy.savez(path, x=x, y=y)"
_NEEDS = {
    "text": "a row of integers for each sample",
    "series": "a row of numbers for each sample",
    "images": "a height and a width for each sample",
}


@dataclass(frozen=True, eq=False)
class Origins:
    """Where each sample came from. `origins[i]` is text, such as `leeds.csv, line 7`."""

    prefix: str
    places: Array
    taken: Array | None = None

    @property
    def rows(self) -> Array:
        """Each sample's position in its client's own data, those left out included."""
        return np.arange(len(self.places)) if self.taken is None else self.taken

    def __getitem__(self, sample: int) -> str:
        return f"{self.prefix}{self.places[sample]}"

    def take(self, indices: Array) -> Self:
        return type(self)(self.prefix, self.places[indices], self.rows[indices])

    def __str__(self) -> str:
        return self.prefix + some(self.places)


def file_name(path: Path | str) -> str:
    """Return a file's name, escaping any bytes that are not UTF-8, which JSON cannot hold."""
    name = path.name if isinstance(path, Path) else path
    return os.fsencode(name).decode(errors="backslashreplace")


@dataclass(frozen=True, eq=False)
class Arrays:
    """Samples as numbers or text, and their labels as text. Other targets stay as they are."""

    x: Array
    labels: Array
    origins: Origins

    @property
    def is_text(self) -> bool:
        return self.x.dtype.kind in "OU"

    def take(self, indices: Array) -> Self:
        return type(self)(self.x[indices], self.labels[indices], self.origins.take(indices))


@dataclass(frozen=True)
class AsSaved:
    """The layout of `.npz` files. It changes nothing, and only checks them against `--inputs`."""

    inputs: Inputs | None
    notes: tuple[str, ...] = ()

    @classmethod
    def agree(cls, clients: Collection[Arrays], options: ReadOptions) -> Self:
        return cls(options.inputs)

    def encode(self, arrays: Arrays) -> tuple[Arrays, list[str]]:
        x, is_text = arrays.x, arrays.is_text
        if self.inputs == "text":
            fits = is_text or (x.ndim == 2 and x.dtype.kind in "iu")
        else:
            fits = not is_text and x.ndim >= (3 if self.inputs == "images" else 2)
        if self.inputs and not fits:
            raise DataError(
                f"x is {x.dtype} of shape {x.shape}, but --inputs {self.inputs} takes "
                f"{_NEEDS[self.inputs]}; save it so, or drop the option"
            )
        return arrays, []


def read_npz(path: Path, notes: list[str], prefix: str = "") -> Arrays:
    """Read the arrays `{prefix}x` and `{prefix}y`. Nothing is ever unpickled."""
    if path.stat().st_size == 0:
        raise DataError("the file is empty")
    with blaming("the file is cut short, damaged or not an .npz file", _REMEDY):
        with zipfile.ZipFile(path) as archive:
            x, y = (_read_array(archive, prefix + name) for name in "xy")
        if x.dtype == np.longdouble:  # which torch lacks
            x = x.astype(np.float64)
        if x.ndim == 0 or x.shape[:1] != y.shape[:1]:
            raise DataError(f"the data are misshapen: x is {x.shape} but y is {y.shape}")
        origins, rows = Origins(f"{file_name(path)}, index ", np.arange(len(y))), np.arange(len(y))
        if y.dtype.kind == "f":
            rows = rows[~np.isnan(y).any(axis=tuple(range(1, y.ndim)))]
        if len(rows):
            if len(rows) < len(y):
                absent = origins.take(np.setdiff1d(origins.places, rows))
                notes.append(f"samples without a label are left out: {absent}")
                x, y, origins = x[rows], y[rows], origins.take(rows)
            read = parse((rows, y), None)
            return Arrays(x, y if read.flaws else np.array(read.labels), origins)
    raise DataError("the data are empty" + ": no sample has a label" * bool(len(y)))


def has_test_split(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return "test_x.npy" in archive.namelist()


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    if f"{name}.npy" not in archive.namelist():
        held = some([each.removesuffix(".npy") for each in archive.namelist()])
        raise DataError(f"the array {name} is missing, among {held or 'none'}; {_REMEDY}")
    member = archive.getinfo(f"{name}.npy")
    require_unpacked([member], name, _REMEDY)
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise DataError(f"{name} holds pickled objects, which are never loaded; save numbers or text")
