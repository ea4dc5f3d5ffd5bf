"""Reading the forms in which apps keep their training data: each record once, in index order."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from flwr_robust.arrays import is_torch
from flwr_robust.data.batch import Batch, collate, parse
from flwr_robust.data.frames import is_table, split_table
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.pairs import as_pair, is_uniform, length_of, slices
from flwr_robust.data.streams import (
    GLANCE,
    are_batches,
    batched_targets,
    has_index,
    is_keras,
    read_stream,
    record_size,
)
from flwr_robust.errors import DataError, ScreeningError, UnfitDataError, explain, fault_of

_Fetch: TypeAlias = Callable[[list[Any]], Iterator[Any]]
"""Given lists of indices, returns a raw batch for each. An error in one does not end the rest."""

MAX_VALUES = 2**21
"""The most input values in a batch of several records, so that large images need little memory."""

_STALLED = "DataLoader timed out", "DataLoader worker"
"""How torch's errors begin when a worker hangs or dies. Reading cannot go on after those."""


@dataclass(frozen=True)
class Unreadable:
    """A record that could not be loaded, or holds no input and label."""

    position: int
    error: Exception

    def refusal(self) -> Exception:
        cause = explain(self.error)
        if isinstance(self.error, DataError):
            return UnfitDataError(f"in record {self.position}, {cause}", fault_of(self.error))
        return ScreeningError(  # the error may be temporary, so the node is asked again
            f"record {self.position} cannot be read ({cause[:150]}); repair or drop it"
        )


def is_pair(data: TrainingData) -> bool:
    """Whether the data are whole arrays: a tuple, or a list [x, y] that is not two records."""
    if type(data) is list and len(data) == 2:
        return not any(isinstance(part, tuple | Mapping) for part in data)
    return isinstance(data, tuple)


def is_stream(data: TrainingData, columns: Columns | None = None) -> bool:
    """Whether records cannot be fetched by index: the data are an iterable, or made of batches."""
    if is_torch(data, "DataLoader"):
        from flwr_robust.data.loaders import is_indexed

        return not is_indexed(data)
    if is_pair(data) or is_table(data, columns):
        return False
    if type(data) is list:  # of batches, unless the targets are one-hot labels of single records
        targets = [batched_targets(item, columns) for item in data[:GLANCE]]
        plain = [np.asarray(each) for each in targets if each is not None and np.ndim(each) == 1]
        return 0 < len(plain) == len(targets) and not all(
            np.isin(each, (0, 1)).all() and each.sum() == 1 for each in plain
        )
    if is_keras(data) or not has_index(data):
        return True
    with suppress(Exception):  # an unreadable record is reported in its turn
        return hasattr(data, "with_format") and are_batches(data, columns)  # as after `batch`
    return False


def is_separable(data: TrainingData) -> bool:
    """Whether each record is sure to be read once and alone. It looks at no record."""
    if is_torch(data, "DataLoader"):
        from flwr_robust.data.loaders import declared_indices

        return not is_stream(data) and declared_indices(data) is not None
    if isinstance(data, Mapping) and is_table(data, None):  # all its records decide how it is read
        return False
    return is_pair(data) or is_table(data, None) or (has_index(data) and not is_keras(data))


def read(
    data: TrainingData, batch_size: int, columns: Columns | None, *, separately: bool = False
) -> Iterator[Batch | Unreadable]:
    """Yield every record, in batches of at most `MAX_VALUES` values.

    With `separately`, no record can affect how another is read, as padding to the longest would.
    """
    if not separately and is_stream(data, columns):
        batches: Iterator[Batch | Unreadable] = read_stream(data, batch_size, columns)
    else:
        batches = _read_indexed(data, batch_size, columns, separately)
    for batch in batches:
        if isinstance(batch, Unreadable) or len(batch.labels) <= (size := _room(batch)):
            yield batch
            continue
        parts = np.arange(len(batch.labels)) // size
        yield from (batch.only((parts == part).tolist()) for part in range(parts[-1] + 1))


def _room(batch: Batch) -> int:
    """Return how many such records a batch has room for."""
    return max(1, MAX_VALUES // max(record_size(batch), 1))


def _read_indexed(
    data: TrainingData, batch_size: int, columns: Columns | None, separately: bool
) -> Iterator[Batch | Unreadable]:
    fetch: _Fetch
    if is_table(data, columns):
        data, columns = split_table(data, columns), None
    if is_pair(data):
        parts, columns = as_pair(data, columns, separately=separately), None
        order, fetch = np.arange(length_of(parts[1])), partial(slices, parts)
        if separately and not is_uniform(parts[0]):
            batch_size = 1
    elif is_torch(data, "DataLoader"):
        from flwr_robust.data import loaders

        order, fetch = loaders.indices(data), partial(loaders.fetch, data)
        batch_size = 1 if separately else data.batch_size or batch_size
    else:
        order, fetch = np.arange(len(data)), partial(map, partial(_gather, data))
        if separately:
            batch_size = 1
        else:
            with suppress(Exception):  # an unreadable record is reported in its turn
                batch_size = min(batch_size, _room(parse(_gather(data, [0]), columns)))

    keys = order.tolist()
    places = order if order.dtype.kind in "iu" else np.arange(len(order))  # keys may be words

    def batches(starts: range, size: int) -> Iterator[tuple[range, Batch | Unreadable]]:
        spans = [range(start, min(start + size, starts.stop)) for start in starts[::size]]
        raw = fetch([keys[span.start : span.stop] for span in spans])
        for span in spans:
            try:
                yield span, parse(next(raw), columns)
            except Exception as error:  # the user's code may raise anything
                if str(error).startswith(_STALLED):
                    raise
                yield span, Unreadable(int(places[span.start]), error)

    for span, batch in batches(range(len(keys)), batch_size):
        if isinstance(batch, Batch) and len(batch.labels) == len(span):
            yield replace(batch, positions=places[span.start : span.stop])
            continue
        # The batch failed or changed its length. Read its records one by one to find the cause.
        for one, record in batches(span, 1) if len(span) > 1 else [(span, batch)]:
            if isinstance(record, Batch):  # a collate function may make any number of rows of it
                rows = len(record.labels)
                record = replace(record, positions=np.full(rows, places[one.start]))
                if rows:
                    yield record.only([row == 0 or not separately for row in range(rows)])
            elif isinstance(
                batch, Unreadable
            ):  # else the collate function drops it, in training too
                yield record


def _gather(data: TrainingData, indices: list[int]) -> Any:
    together = getattr(data, "__getitems__", None)
    return collate(together(indices) if together else [data[index] for index in indices])
