"""A digest of each of a node's records, by which it counts how many have changed since."""

import hashlib
import hmac
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, Self

import numpy as np

from flwr_robust.arrays import is_torch, to_numpy
from flwr_robust.data.augmentation import unaugmented
from flwr_robust.data.batch import Batch
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.sources import Unreadable, is_stream, read
from flwr_robust.schema import Array

_BATCH, _GLANCE = 1024, 8
_IGNORED = -100
"""What the labels of a language model are padded with."""


@dataclass(frozen=True, eq=False)
class Inventory:
    """The digests of the `records`, and of their `targets` alone, in the order of reading.

    They depend on a secret key, so nobody can make up a record that has another's digest.
    """

    records: Array
    targets: Array

    @classmethod
    def of(cls, data: TrainingData, columns: Columns | None, key: bytes) -> Self:
        with unaugmented():
            parts = [_digests(batch, key) for batch in _unpadded(data, columns)]
        digests = np.concatenate([np.zeros((2, 0), np.uint64), *parts], axis=1)
        return cls(*(digests >> np.uint64(32)).astype(np.uint32))

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        return cls(*np.frombuffer(stored, np.uint32).reshape(2, -1))

    def to_bytes(self) -> bytes:
        return self.records.tobytes() + self.targets.tobytes()

    def __len__(self) -> int:
        return len(self.records)

    @property
    def placed_targets(self) -> Array:
        """A digest of each target together with its position."""
        return np.asarray(np.arange(len(self), dtype=np.uint64) << np.uint64(32) | self.targets)

    def fingerprint(self, key: bytes) -> str:
        """Return a digest of all the records, which is the same in any order."""
        return hmac.digest(key, np.sort(self.records).tobytes(), "sha256")[:16].hex()


def shared(before: Array, after: Array) -> int:
    """Return how many digests both hold, counting copies."""
    (a, a_counts), (b, b_counts) = (np.unique(each, return_counts=True) for each in (before, after))
    _, in_a, in_b = np.intersect1d(a, b, assume_unique=True, return_indices=True)
    return int(np.minimum(a_counts[in_a], b_counts[in_b]).sum())


def changes(before: Array, after: Array) -> int:
    """Return how many records were added or else dropped. An altered one is both."""
    return max(len(before), len(after)) - shared(before, after)


def _unpadded(data: TrainingData, columns: Columns | None) -> Iterator[Batch | Unreadable]:
    """Where a collate function could pad a record to its neighbours, give it one at a time."""
    if is_torch(data, "DataLoader") and not is_stream(data):
        from flwr_robust.data.loaders import for_a_glance, has_own_collate, one_by_one

        if has_own_collate(data):
            first = islice(read(for_a_glance(one_by_one(data)), 1, columns), _GLANCE)
            if any(isinstance(record, Batch) for record in first):  # some need several
                data = one_by_one(data)
    return read(data, _BATCH, columns)


def _digests(batch: Batch | Unreadable, key: bytes) -> Array:
    """Return two rows of digests: of the whole records, and of their targets alone."""
    if isinstance(batch, Unreadable) or not batch.labels:
        return np.zeros((2, int(isinstance(batch, Unreadable))), np.uint64)
    of_label = {label: _digest(label, key) for label in set(batch.labels)}
    targets = np.array([*map(of_label.get, batch.labels)], np.uint64)
    for row in batch.flaws:
        targets[row] = _digest(_trimmed(batch.targets[row]), key)
    inputs = [_of_inputs(each, key) for each in (batch, *batch.others().values())]
    return np.stack([np.sum([*inputs, targets], axis=0), targets])


def _of_inputs(batch: Batch, key: bytes) -> Array:
    if batch.is_array:
        return _of_rows(to_numpy(batch.inputs).reshape(len(batch.labels), -1), key)
    return np.array([_of_input(given, key) for given in batch.each_input()], np.uint64)


def _of_input(given: object, key: bytes) -> int:
    """Return what `_of_rows` would, had the batch's other inputs been of the same shape."""
    if isinstance(given, np.ndarray):
        return int(_of_rows(given.reshape(1, -1), key)[0])
    return _digest(given, key)


def _of_rows(rows: Array, key: bytes) -> Array:
    """Multilinear hashing (Lemire and Kaser 2014), to which zeros at a row's end add nothing."""
    with np.errstate(over="ignore"):
        words = np.ascontiguousarray(rows, np.float32).view(np.uint32)
    width = words.shape[1]
    return np.asarray(np.einsum("ij,j->i", words, _multipliers(key, width.bit_length())[:width]))


def _trimmed(target: Any) -> Any:
    """Return a list of labels without the padding at its end."""
    end = len(target) if isinstance(target, list) else 0
    while end and type(target[end - 1]) is int and target[end - 1] == _IGNORED:
        end -= 1
    return target[:end] if isinstance(target, list) else target


def _digest(value: object, key: bytes) -> int:
    is_array = isinstance(value, np.ndarray) and value.dtype != object
    content = np.asarray(value).tobytes() if is_array else str(value).encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8, key=key).digest())


@lru_cache(maxsize=4)
def _multipliers(key: bytes, bits: int) -> Array:
    """Return 2**bits keyed random numbers. Those for fewer bits are a prefix of them."""
    return np.frombuffer(hashlib.shake_256(key).digest(8 << bits), np.uint64)
