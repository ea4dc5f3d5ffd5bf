"""Vetting training and evaluation replies, so that one bad reply cannot end or spoil a round."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from logging import WARNING
from typing import Any

import numpy as np
from flwr.common.logger import log

from flwr_robust.screening.arrays import Array


@dataclass(frozen=True)
class Update:
    """A reply of either API, in outline."""

    node: str
    arrays: Mapping[str, bytes]
    """Each in NumPy's file format, as Flower sends them."""
    numbers: Sequence[float]
    """What must be finite besides the arrays."""
    form: Hashable = None
    """What else the strategy needs to be alike in all replies."""
    flaw: str | None = None


def vet(updates: Sequence[Update], sent: Mapping[str, bytes]) -> list[bool]:
    """Return whether each update is sound, and log why the others are dropped.

    The right shapes are those of most replies, since apps may return part of the model. The
    model that was `sent` has a vote too, and wins a tie.
    """
    flaws: dict[int, str] = {}
    shapes: dict[int, Hashable] = {}
    for index, update in enumerate(updates):
        try:
            arrays = {key: view(data) for key, data in update.arrays.items()}
        except ValueError:
            flaws[index] = "its arrays cannot be read"
            continue
        if update.flaw:
            flaws[index] = update.flaw
        elif not all(map(math.isfinite, update.numbers)) or not all(map(_finite, arrays.values())):
            flaws[index] = "it holds non-finite values"
        else:
            shapes[index] = _shapes(arrays)

    model = [_shapes({key: view(data) for key, data in sent.items()})] if sent else []
    usual = _commonest([*model, *shapes.values()])
    flaws |= {index: "its arrays are misshapen" for index in shapes if shapes[index] != usual}
    forms = {index: updates[index].form for index in shapes if index not in flaws}
    usual = _commonest(list(forms.values()))
    flaws |= {
        i: "its records or metrics are unlike the others'" for i in forms if forms[i] != usual
    }

    for index, flaw in flaws.items():
        log(WARNING, "Dropped the reply of node %s: %s", updates[index].node, flaw)
    return [index not in flaws for index in range(len(updates))]


def view(data: bytes) -> Array:
    """Read a serialised numeric array without copying it. Raise ValueError for anything else."""
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, fortran, dtype = _header(data[:start])
    return np.frombuffer(data, dtype, offset=start).reshape(shape, order="F" if fortran else "C")


def like(average: Array, original: Array) -> Array:
    """Give an integer buffer, such as BatchNorm's counter, its type back after averaging."""
    if original.dtype.kind in "biu" and average.dtype.kind == "f":
        return np.asarray(np.rint(average), dtype=original.dtype)
    return average


@lru_cache(maxsize=4096)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse a header once for all replies: it costs more than checking a small array."""
    stream = BytesIO(header)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biufc":
        raise ValueError(f"{dtype} is not numeric")
    return shape, fortran, dtype


def _finite(array: Array) -> bool:
    return bool(np.isfinite(array).all())


def _shapes(arrays: Mapping[str, Array]) -> Hashable:
    return frozenset((key, array.shape, array.dtype.kind == "c") for key, array in arrays.items())


def _commonest(values: Sequence[Hashable]) -> Hashable:
    return Counter(values).most_common(1)[0][0] if values else None
