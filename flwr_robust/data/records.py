"""Recognising a node's records when they are loaded again, and leaving some of them out."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from flwr_robust.arrays import is_tensor, is_torch, to_numpy
from flwr_robust.data.augmentation import unaugmented
from flwr_robust.data.batch import Batch
from flwr_robust.data.frames import is_dmatrix, is_table
from flwr_robust.data.likeness import TRAITS, traits
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.sources import Unreadable, is_pair, is_stream, read
from flwr_robust.data.tables import Categories
from flwr_robust.labels import MISSING
from flwr_robust.schema import MAX_LABEL_LENGTH, MAX_MAGNITUDE, Array
from flwr_robust.verdict import Task

UNCLEANABLE = (
    "records cannot be left out of a stream, ready-made batches or a QuantileDMatrix; have `data` "
    "return the arrays, table or Dataset that those are made of, and pass that to `cleaned`"
)

_BATCH = 256
_GLANCE = 128
"""How many records are read to judge whether two passes give the same."""
_MOST_MISSED = 0.25
"""The share of a shuffled stream's records that one pass may leave out, as `drop_last` does."""


@dataclass(frozen=True, eq=False)
class Records:
    """Each record's index, label, digest and `traits`.

    A record is `broken` if no model could train on it, and `unclassed` if its target is not a
    class. Its label is then the target as text, or empty for a mask.
    """

    positions: Array
    labels: list[str]
    digests: Array
    traits: Array
    broken: Array
    unclassed: Array

    @classmethod
    def of(cls, data: TrainingData, columns: Columns | None, most: int | None = None) -> "Records":
        rows = list(islice(_rows(data, columns, most or _BATCH), most))
        positions, labels, digests, moments, *flags = zip(*rows, strict=True) if rows else [()] * 6
        return cls(
            np.array(positions, int),
            [*labels],
            np.array(digests, np.uint64),
            np.reshape(moments, (-1, TRAITS)),
            *(np.array(flag, bool) for flag in flags),
        )

    @classmethod
    def first(cls, data: TrainingData, columns: Columns | None) -> "Records":
        """Return the first few."""
        if is_torch(data, "DataLoader"):
            from flwr_robust.data.loaders import for_a_glance

            data = for_a_glance(data)
        return cls.of(data, columns, _GLANCE)

    def unusable(self, task: Task) -> Array:
        """Return whether each record is of no use for this task."""
        return self.broken | (self.unclassed & (task == "classification"))


def _rows(
    data: TrainingData, columns: Columns | None, batch_size: int
) -> Iterator[tuple[int, str, int, Array, bool, bool]]:
    for batch in read(data, batch_size, columns):
        if isinstance(batch, Unreadable):
            yield batch.position, MISSING, 0, np.zeros(TRAITS), True, False
            continue
        if not batch.labels:
            continue
        contents, sound = zip(*map(_contents, (batch, *batch.others().values())), strict=True)
        rows = zip(
            batch.positions.tolist(),
            map(b"".join, zip(*contents, strict=True)),
            np.all(sound, axis=0).tolist(),
            traits(batch),
            strict=True,
        )
        for row, (position, content, is_sound, moments) in enumerate(rows):
            label, target, unclassed = batch.labels[row], batch.targets[row], row in batch.flaws
            broken = not is_sound or (label == MISSING and not unclassed)
            digest = _digest(content + _bytes(target if unclassed else label))
            if unclassed:
                label = "" if isinstance(target, np.ndarray) else str(target)
            yield position, label[:MAX_LABEL_LENGTH], digest, moments, broken, unclassed


def _contents(batch: Batch) -> tuple[list[bytes], Any]:
    """Return each record's main input as bytes, and whether a model could train on its values."""

    def are_sound(values: Array) -> Array:
        return np.asarray((np.abs(values) <= MAX_MAGNITUDE) | (batch.gappy and np.isnan(values)))

    if batch.is_array:
        rows = to_numpy(batch.inputs).astype(float, order="C").reshape(len(batch.labels), -1)
        return [row.tobytes() for row in rows], are_sound(rows).all(axis=1)
    inputs = batch.each_input()
    sound = [isinstance(each, str) or are_sound(each.astype(float)).all() for each in inputs]
    return [*map(_bytes, inputs)], sound


def _bytes(value: object) -> bytes:
    if isinstance(value, np.ndarray):
        return value.astype(float).tobytes()
    return str(value).encode(errors="replace")


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def label_order(labels: Iterable[object]) -> int:
    """Return a digest of which records share a label, however the labels are spelt."""
    codes: dict[str, int] = {}
    return _digest(repr([codes.setdefault(str(label), len(codes)) for label in labels]).encode())


def label_digest(labels: list[str]) -> int:
    """Return a digest of the labels as they are spelt, in order."""
    return _digest(_bytes(labels))


def table_columns(data: TrainingData) -> Iterator[list[Any]] | None:
    """Return the plain columns of a DataFrame or a Hugging Face Dataset, or else None."""
    if hasattr(data, "iloc"):
        return (column.tolist() for _, column in data.items())
    if hasattr(data, "with_format"):
        columns = data.with_format("arrow")[:].columns
        return (column.to_pylist() for column in columns if not column.type.num_fields)
    return None


def reads_alike(data: TrainingData, columns: Columns | None) -> bool:
    """Whether each pass yields the same records in the same order, to judge by the first few."""
    return is_pair(data) or np.array_equal(
        Records.first(data, columns).digests, Records.first(data, columns).digests
    )


def is_augmented(data: TrainingData, columns: Columns | None) -> bool:
    """Whether the same records read differently each time."""
    if is_pair(data):
        return False
    first, second = (Records.first(data, columns).digests for _ in range(2))
    if np.isin(first, second).all():
        return False
    if not is_stream(data, columns):
        return True
    missed = set(first.tolist())  # it may only be shuffled
    tolerated = _MOST_MISSED * len(missed)
    for _, _, digest, *_ in _rows(data, columns, _BATCH):
        missed.discard(digest)
        if len(missed) <= tolerated:
            return False
    return True


def can_unaugment(data: TrainingData, columns: Columns | None) -> bool:
    """Whether `unaugmented` records read the same each time, and keep their sizes and labels."""
    with unaugmented():
        if is_augmented(data, columns):
            return False
        plain = Records.first(data, columns)
    given = Records.first(data, columns)
    sizes = [each.traits[:, 0].tolist() for each in (plain, given)]
    if is_stream(data, columns):  # whose order may vary
        return set(sizes[0]) == set(sizes[1])
    return sizes[0] == sizes[1] and plain.labels == given.labels


def is_addressable(data: TrainingData, columns: Columns | None) -> bool:
    """Whether records have numbers, by which some can be left out."""
    if is_stream(data, columns):
        return False
    if is_torch(data, "DataLoader"):
        from flwr_robust.data.loaders import indices

        return indices(data).dtype.kind in "iu"
    return True


def can_clean(data: TrainingData, columns: Columns | None) -> bool:
    """Whether `without` works on these data. It is tried, since a QuantileDMatrix fails late."""
    if not is_addressable(data, columns):
        return False
    try:
        without(data, np.zeros(0, int))
    except Exception:  # each library has its own kind
        return False
    return True


def some_of(
    data: TrainingData, columns: Columns | None, order: Array, size: int
) -> TrainingData | None:
    """Return the records at the first `size` places of `order`, a permutation of them all.

    Return None if all must be read: they are arrays or a table, which are as quickly read whole,
    they have no index, or their number has changed.
    """
    if is_pair(data) or is_table(data, columns) or not is_addressable(data, columns):
        return None
    if is_torch(data, "DataLoader"):
        from flwr_robust.data.loaders import for_a_glance, indices

        data, positions = for_a_glance(data), indices(data)
    else:
        positions = np.arange(len(data))
    return without(data, positions[order[size:]]) if len(positions) == len(order) > size else None


def without(data: TrainingData, positions: Array) -> TrainingData:
    """Return the same kind of thing, less the records at these positions. `data` stays whole."""
    if is_pair(data):
        parts = (_part_without(part, positions) for part in data)
        return getattr(data, "_make", type(data))(parts)
    if is_torch(data, "DataLoader"):
        from flwr_robust.data.loaders import loader_without

        return loader_without(data, positions, partial(without, positions=positions))
    return _part_without(data, positions)


def _part_without(data: Any, positions: Array) -> Any:
    if isinstance(data, Mapping) and 0 not in data:  # columns, and not records by their numbers
        columns = {k: v if np.isscalar(v) else _part_without(v, positions) for k, v in data.items()}
        return type(data)(columns) if isinstance(data, MutableMapping) else columns  # type: ignore[call-arg]
    if is_dmatrix(data):
        return data.slice(np.delete(np.arange(data.num_row()), positions))
    if hasattr(data, "tocsr"):
        return data.tocsr()[np.delete(np.arange(data.shape[0]), positions)].asformat(data.format)
    kept = np.delete(np.arange(len(data)), positions)
    if isinstance(data, np.ndarray) or is_tensor(data):
        return data[kept]
    if isinstance(data, Categories):
        return replace(data, codes=data.codes[kept])
    if hasattr(data, "iloc"):
        return data.iloc[kept]
    if hasattr(data, "with_format"):
        return data.select(kept, keep_in_memory=True)
    if hasattr(data, "to_pandas"):  # Arrow's, or Polars'
        return data.take(kept) if hasattr(data, "take") else data[kept]
    if hasattr(data, "dtype") and hasattr(data, "ndim"):  # JAX, TensorFlow and MLX take these too
        return np.asarray(data)[kept]
    if isinstance(data, list | tuple) or not sys.modules.get("torch"):
        return [data[index] for index in kept.tolist()]
    return sys.modules["torch"].utils.data.Subset(data, kept.tolist())
