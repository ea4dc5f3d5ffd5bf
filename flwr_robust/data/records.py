"""Recognising a node's records when they are loaded again, and leaving some of them out."""

import hashlib
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    Subset,
)

from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.sampling import indices, is_indexed
from flwr_robust.data.sources import Unreadable, read
from flwr_robust.labels import MISSING
from flwr_robust.schema import MAX_MAGNITUDE, Array

_BATCH = 256


@dataclass(frozen=True, eq=False)
class Records:
    """Each record's index, label and digest, and whether no model could train on it."""

    positions: Array
    labels: list[str]
    digests: Array
    broken: Array

    @classmethod
    def of(cls, data: TrainingData, columns: Columns | None, most: int | None = None) -> "Records":
        rows = list(islice(_rows(data, columns), most))
        positions, labels, digests, broken = zip(*rows, strict=True) if rows else [()] * 4
        return cls(
            np.array(positions, int),
            [*labels],
            np.array(digests, np.uint64),
            np.array(broken, bool),
        )

    @property
    def content(self) -> int:
        """A digest of them all that is the same in any order."""
        return int(self.digests.sum())


def _rows(data: TrainingData, columns: Columns | None) -> Iterator[tuple[int, str, int, bool]]:
    for batch in read(data, _BATCH, columns):
        if isinstance(batch, Unreadable):
            yield batch.position, MISSING, 0, True
            continue
        inputs = batch.inputs.cpu().double().flatten(1).numpy()
        sound = (np.abs(inputs) <= MAX_MAGNITUDE).all(axis=1)
        for position, label, row, ok in zip(
            batch.positions, batch.labels, inputs, sound, strict=True
        ):
            yield (
                position,
                label,
                _digest(row.tobytes() + label.encode()),
                label == MISSING or not ok,
            )


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def label_order(labels: Iterable[object]) -> int:
    """Return a digest of which records share a label, however the labels are spelt."""
    codes: dict[str, int] = {}
    return _digest(repr([codes.setdefault(str(label), len(codes)) for label in labels]).encode())


def table_columns(data: TrainingData) -> Iterator[list[Any]] | None:
    """Return the plain columns of a DataFrame or a Hugging Face Dataset, or else None."""
    if hasattr(data, "iloc"):
        return (column.tolist() for _, column in data.items())
    if hasattr(data, "with_format"):
        columns = data.with_format("arrow")[:].columns
        return (column.to_pylist() for column in columns if not column.type.num_fields)
    return None


def is_augmented(data: TrainingData, columns: Columns | None) -> bool:
    """Whether the same records read differently each time."""
    first, second = (Records.of(data, columns, _BATCH) for _ in range(2))
    return first.content != second.content


def is_addressable(data: TrainingData) -> bool:
    """Whether records have numbers, by which some can be left out."""
    if isinstance(data, DataLoader):
        return is_indexed(data) and indices(data).dtype.kind in "iu"
    return not isinstance(data, IterableDataset)


def without(data: TrainingData, positions: Array) -> TrainingData:
    """Return the same kind of thing, less the records at these positions. `data` stays whole."""
    if isinstance(data, tuple):
        return getattr(data, "_make", tuple)(without(part, positions) for part in data)
    if isinstance(data, DataLoader):
        return _loader_without(data, positions)
    kept = np.delete(np.arange(len(data)), positions)
    if isinstance(data, np.ndarray | torch.Tensor):
        return data[kept]
    if isinstance(data, list):
        return [data[index] for index in kept]
    if hasattr(data, "iloc"):
        return data.iloc[kept]
    if hasattr(data, "with_format"):
        return data.select(kept, keep_in_memory=True)
    return Subset(data, kept.tolist())


def _loader_without(loader: DataLoader[Any], positions: Array) -> DataLoader[Any]:
    """A copy keeps the class and every setting, which building a new loader could not."""
    sampler: Any = loader.sampler
    batches: Any = loader.batch_sampler
    dataset, dropped = loader.dataset, frozenset(positions.tolist())
    if loader.batch_size is None and batches is not None:
        batches = _Skipping(batches, dropped)
    elif batches is None:
        sampler = _Skipping(sampler, dropped)
    else:
        if type(sampler) in (SequentialSampler, RandomSampler) and sampler.data_source is dataset:
            sampler = copy(sampler)
            sampler.data_source = dataset = without(dataset, positions)
        else:
            sampler = _Skipping(sampler, dropped)
        batches = BatchSampler(sampler, batches.batch_size, loader.drop_last)
    twin = copy(loader)
    # A loader guards these against assignment, and keeps persistent workers in `_iterator`.
    vars(twin).update(dataset=dataset, sampler=sampler, batch_sampler=batches, _iterator=None)
    return twin


@dataclass(frozen=True)
class _Skipping:
    """A sampler of indices, or of lists of them, that passes over some."""

    sampler: Iterable[Any]
    dropped: frozenset[int]

    def __iter__(self) -> Iterator[Any]:
        for drawn in self.sampler:
            kept = [index for index in np.ravel(drawn).tolist() if index not in self.dropped]
            if kept:
                yield kept if np.ndim(drawn) else kept[0]

    def __len__(self) -> int:
        """Exact unless the sampler draws with replacement, when it is one epoch's length."""
        return sum(1 for _ in self)

    def __getattr__(self, name: str) -> Any:
        """Pass on such calls as `set_epoch`."""
        return getattr(object.__getattribute__(self, "sampler"), name)
