"""Reading `.npz` files, which hold arrays `x` and `y`."""

import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from flwr_robust.data.sources import read_batches
from flwr_robust.errors import DataError
from flwr_robust.offline.readers.options import blaming, require_size
from flwr_robust.schema import Array

_REMEDY = "save it with numpy.savez(path, x=x, y=y)"
# No real data shrink this much, other than small arrays that are nearly constant.
_BOMB_RATIO, _BOMB_BYTES = 200, 2**26


@dataclass(frozen=True, eq=False)
class Arrays:
    """Samples as numbers, and their labels as text."""

    x: Array
    labels: Array

    def take(self, indices: Array) -> Self:
        return type(self)(self.x[indices], self.labels[indices])


@dataclass(frozen=True)
class AsSaved:
    """The layout of arrays, which need none."""

    notes: tuple[str, ...] = ()

    @classmethod
    def agree(cls, clients: Collection[Arrays], _: object) -> Self:
        return cls()

    def encode(self, arrays: Arrays) -> tuple[Arrays, list[str]]:
        return arrays, []


def read_npz(path: Path, prefix: str = "") -> Arrays:
    """Read the arrays `{prefix}x` and `{prefix}y`. Nothing is ever unpickled."""
    if path.stat().st_size == 0:
        raise DataError("the file is empty")
    with blaming("the file is cut short, damaged or not an .npz file", _REMEDY):
        with zipfile.ZipFile(path) as archive:
            x, y = (_read_array(archive, prefix + name) for name in "xy")
        if x.dtype == np.longdouble:  # which torch lacks
            x = x.astype(np.float64)
        for _, labels in read_batches((x, y), batch_size=max(y.size, 1), columns=None):
            return Arrays(x, labels.astype(str))
    raise DataError("the data are empty")


def has_test_split(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return "test_x.npy" in archive.namelist()


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    if f"{name}.npy" not in archive.namelist():
        held = ", ".join(each.removesuffix(".npy")[:30] for each in archive.namelist()[:5])
        raise DataError(f"the array {name} is missing, among {held or 'none'}; {_REMEDY}")
    member = archive.getinfo(f"{name}.npy")
    require_size(member.file_size)
    # Only these two methods are unpacked bit by bit, and so never past the declared size.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError(f"{name} is compressed in a way that NumPy never uses; {_REMEDY}")
    if member.file_size > max(_BOMB_BYTES, _BOMB_RATIO * member.compress_size):
        raise DataError(
            f"{name} unpacks from {member.compress_size:,} to {member.file_size:,} bytes, like a "
            f"zip bomb; if it is sound, {_REMEDY}"
        )
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise DataError(f"{name} holds pickled objects, which are never loaded; save numbers or text")
