"""Whole arrays of inputs and of targets, from which records are sliced."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from flwr_robust.arrays import is_tensor
from flwr_robust.data.fields import all_keys
from flwr_robust.data.frames import as_pandas, as_table
from flwr_robust.data.options import Columns
from flwr_robust.data.tables import Table
from flwr_robust.errors import DataError


def as_pair(data: Sequence[Any], columns: Columns | None, *, separately: bool) -> Sequence[Any]:
    """Return inputs and targets that can be sliced. Read `separately`, no table is encoded."""
    if len(data) < 2 or any(hasattr(part, "batch_sampler") for part in data):
        raise DataError("a tuple must be (x, y); of several loaders, supply the training one")
    if len(data) > 2 and len({length_of(_sliceable(part)) for part in data}) > 1 and not columns:
        raise DataError("a tuple must be (x, y); supply only the training data")
    *places, target = all_keys(data, columns)
    x = as_pandas(data[places[0]]) if len(places) == 1 else [data[place] for place in places]
    y = _sliceable(as_pandas(data[target]))
    if isinstance(x, list | tuple) and len(x) != length_of(y) and all(map(_is_array, x)):
        x = dict(enumerate(x))  # several inputs, as Keras takes them
    x = _sliceable(x if separately else as_table(x))
    if not (length := length_of(x)) == length_of(y) >= 0:
        shapes = [tuple(getattr(part, "shape", [length_of(part)])) for part in (x, y)]
        raise DataError(f"the data are misshapen: x is {shapes[0]} but y is {shapes[1]}")
    return (x, y) if length else ([], [])


def _is_array(part: Any) -> bool:
    return len(getattr(part, "shape", ())) > 0


def _sliceable(part: Any) -> Any:
    """Return the part in a form that slices. Lists stay, as one odd item would retype an array."""
    if isinstance(part, Table):
        return part
    if isinstance(part, Mapping):  # as a tokenizer returns
        return {key: _sliceable(values) for key, values in part.items()}
    if hasattr(part, "tocsr"):
        return part.tocsr()
    if is_tensor(part) or isinstance(part, list | tuple):
        return part
    return (
        list(part) if isinstance(part, Sequence) and not isinstance(part, str) else np.asarray(part)
    )


def length_of(part: Any) -> int:
    """Return how many records a part holds, or -1 if it is one value."""
    if isinstance(part, Mapping):
        return min(map(length_of, part.values()), default=-1)
    shape = part.shape if hasattr(part, "shape") else (len(part),)
    return int(shape[0]) if len(shape) else -1


def is_uniform(x: Any) -> bool:
    """Whether all inputs have one shape and type, so that slicing them together is harmless."""
    return is_tensor(x) or (isinstance(x, np.ndarray) and x.dtype.kind in "biuf")


def slices(parts: Sequence[Any], chunks: list[list[int]]) -> Iterator[Any]:
    def cut(part: Any, rows: slice) -> Any:
        if isinstance(part, dict):
            return type(part)({key: values[rows] for key, values in part.items()})
        return part[rows]

    return ([cut(part, slice(chunk[0], chunk[-1] + 1)) for part in parts] for chunk in chunks)
