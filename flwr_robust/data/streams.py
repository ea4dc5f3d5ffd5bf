"""Records that have no index: reading one epoch of them, as often as need be, and holding none."""

import dis
import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, time, timedelta
from itertools import chain, cycle, islice
from numbers import Number
from typing import Any

import numpy as np

from flwr_robust.arrays import is_torch, to_numpy
from flwr_robust.data.batch import Batch, collate, parse
from flwr_robust.data.fields import field_keys
from flwr_robust.data.frames import is_table
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.pairs import length_of
from flwr_robust.errors import DataError, SetupError

MAX_RECORDS, MAX_VALUES = 10**7, 10**10
"""A stream with more records, or more input values, is taken to be endless."""
MAX_CELLS = 10**8
"""The limit for a streamed table, the only kind of stream that is held in memory."""
GLANCE = 4
"""How many items are read to tell whether they are batches or single records."""

_CHANNELS = 4
_CELL = str | Number | np.generic | date | time | timedelta | None
_TABLE_ROWS = 4096
_INFINITE_CARDINALITY = -1  # TensorFlow's
_ONE_EPOCH = "have `data` return one epoch, such as islice(batches, steps_per_epoch), or a Dataset"


def rereadable(
    data: TrainingData, load: Callable[[], TrainingData], columns: Columns | None
) -> TrainingData:
    """Return what `load` has returned, in a form that can be read more than once."""
    if isinstance(data, Iterator) and not is_keras(data) and not is_torch(data, "Dataset"):
        return _Reloading(load)
    return _whole_table(data) if _is_streamed_table(data, columns) else data


class _Reloading:
    """A generator can be read only once, so each pass loads its own."""

    def __init__(self, load: Callable[[], TrainingData]) -> None:
        self._load, self._has_items = load, False

    def __iter__(self) -> Iterator[Any]:
        items = _epoch(self._load())
        first = [*islice(items, 1)]
        if self._has_items and not first:
            raise SetupError("`data` returned a generator that was used up; make one in each call")
        self._has_items = bool(first)
        return chain(first, items)


def is_keras(data: TrainingData) -> bool:
    """Whether it is a Sequence of batches. As an iterator, one may go round for ever."""
    return hasattr(data, "on_epoch_end")


def has_index(data: TrainingData) -> bool:
    """Whether its items, be they records or batches, are fetched by their numbers."""
    source = data.dataset if is_torch(data, "DataLoader") else data
    indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return indexed and not is_torch(source, "IterableDataset")


def read_stream(data: TrainingData, batch_size: int, columns: Columns | None) -> Iterator[Batch]:
    """Yield the records, numbered as they come."""
    seen, values = 0, 0
    for raw in _raw_batches(data, batch_size, columns):
        batch = parse(raw, columns)
        yield replace(batch, positions=seen + batch.positions)
        seen, values = seen + len(batch.labels), values + len(batch.labels) * record_size(batch)
        if (seen > MAX_RECORDS or values > MAX_VALUES) and not has_index(data):
            raise _too_long(f"{MAX_RECORDS:,} records or {MAX_VALUES:,} values")


def record_size(batch: Batch) -> int:
    """Return how many values the first record's inputs have."""
    inputs = (batch.inputs, *batch.beside.values()) if batch.labels else ()
    return sum(math.prod(np.shape(each[0])) for each in inputs)


def _raw_batches(data: TrainingData, batch_size: int, columns: Columns | None) -> Iterator[Any]:
    if is_torch(data, "DataLoader"):
        from flwr_robust.data.loaders import stream

        yield from stream(data)
        return
    first = [*islice(rest := _epoch(data), GLANCE)]
    items = chain(first, rest)
    of_records = is_torch(data, "IterableDataset") or hasattr(data, "with_format")
    if are_batches(first, columns) or (
        first and not of_records and batched_targets(first[0], columns) is not None
    ):
        yield from items
    while records := [*islice(items, batch_size)]:
        yield collate(records)


def _epoch(data: TrainingData) -> Iterator[Any]:
    if _is_endless(data):
        raise SetupError(f"the data never end; {_ONE_EPOCH}")
    if is_keras(data):
        count = len(data) if hasattr(data, "__len__") else data.num_batches
        return map(data.__getitem__, range(count))
    if not isinstance(data, Iterable):
        raise DataError(f"a {type(data).__name__} holds no samples; supply (x, y) or a Dataset")
    return iter(data)


def _is_endless(data: TrainingData) -> bool:
    """Whether the data are certain never to end. No item is read."""
    if is_keras(data):
        return not hasattr(data, "__len__") and getattr(data, "num_batches", None) is None
    if inspect.isgenerator(data):  # around `while True`, the compiler leaves no way to return
        steps = {step.opname for step in dis.get_instructions(data.gi_code)}
        return steps.isdisjoint({"RETURN_VALUE", "RETURN_CONST"})
    if hasattr(data, "cardinality"):
        return int(data.cardinality()) == _INFINITE_CARDINALITY
    return isinstance(data, cycle)


def _too_long(limit: str) -> SetupError:
    return SetupError(f"the stream has over {limit}, and may never end; {_ONE_EPOCH}")


def batched_targets(item: Any, columns: Columns | None) -> Any:
    """Return the item's array of targets if it has one for each of its inputs, as a batch does."""
    with suppress(DataError, IndexError, TypeError, ValueError):
        keys = field_keys(item, columns)
        x, y = (item[key] for key in keys)
        if isinstance(x, list | tuple) and all(np.shape(each)[:1] == np.shape(y)[:1] for each in x):
            x = x[0] if hasattr(x[0], "shape") else x  # several inputs, as Keras takes them
        is_text = isinstance(x, str) or (keys[0] == "input_ids" and np.ndim(x[0]) == 0)
        if hasattr(y, "shape") and not is_text and length_of(y) == length_of(x) > 0:
            return y
    return None


def are_batches(items: Iterable[Any], columns: Columns | None) -> bool:
    """Whether the first items, which would usually be records, can only be batches.

    All but the last batch have one size, whereas sentences with their words' tags do not.
    """
    sizes: list[int] = []
    for item in islice(items, GLANCE):
        sizes.append(_batch_size(item, columns, later=bool(sizes)))
        if not sizes[-1]:
            return False
    return bool(sizes) and len({*sizes[:-1]}) <= 1 and sizes[-1] <= sizes[0]


def _batch_size(item: Any, columns: Columns | None, *, later: bool) -> int:
    """Return the item's number of records, or 0 if it could be a single record.

    An image's channels, or a series and its forecast, can look like a small batch.
    """
    with suppress(DataError, IndexError, KeyError, TypeError, ValueError):
        x, y = (item[key] for key in field_keys(item, columns))
        if isinstance(x, str) or (y := to_numpy(y)).ndim != 1 or len(x) != len(y):
            return 0
        axes = 3 if isinstance(x[0], str) or hasattr(x[0], "getbands") else np.ndim(x[0])
        classes = y.dtype.kind != "f" or not (y % 1 > 0).any()
        if axes >= 3 or (axes and classes and (later or len(y) > _CHANNELS)):
            return len(y)
    return 0


def _is_streamed_table(data: TrainingData, columns: Columns | None) -> bool:
    """Whether it is a Hugging Face stream whose rows would be a table if they were a Dataset."""
    if not hasattr(data, "with_format") or hasattr(data, "__len__"):
        return False
    from datasets import Dataset

    rows = [*islice(data.with_format(None), 1)]
    plain = all(isinstance(cell, _CELL) for row in rows for cell in row.values())
    return bool(rows) and plain and is_table(Dataset.from_list(rows), columns)


def _whole_table(data: TrainingData) -> TrainingData:
    """Load a streamed table whole, since a column's type depends on all its cells."""
    import pyarrow as pa

    parts, cells = [], 0
    for part in data.with_format("arrow").iter(_TABLE_ROWS):
        parts.append(part)
        if (cells := cells + part.num_rows * part.num_columns) > MAX_CELLS:
            raise _too_long(f"{MAX_CELLS:,} cells")
    return pa.concat_tables(parts, promote_options="permissive")
