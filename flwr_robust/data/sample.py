"""The records of a node that take part in totals and scores, and how much each counts."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np

from flwr_robust.arrays import (
    Values,
    as_type,
    cached_parts,
    device_of,
    empty_like,
    is_tensor,
    library,
    take,
    to_device,
    to_numpy,
)
from flwr_robust.errors import SetupError
from flwr_robust.schema import Array

Parts: TypeAlias = Iterable[tuple[Array, Values, Array]]
"""Batches of records: their positions in the node's data, their inputs and their classes."""

MOST_RECORDS = 10_000
"""A larger node is judged by a sample of this size."""
_KEPT_VALUES = 2**25
"""Inputs up to this size stay in memory. Larger ones are read again for each view."""
_SHUFFLED = (
    "the records are too many to hold, and come in another order on each pass; have `data` return "
    "them without shuffling"
)


@dataclass(frozen=True, eq=False)
class Sample:
    """Some `rows` of what `read` yields, with their positions, classes and inputs' digests."""

    read: Callable[[], Parts]
    rows: Array
    positions: Array
    labels: Array
    digests: Array

    @classmethod
    def of(cls, read: Callable[[], Parts]) -> Sample:
        """Read all the records once."""
        read, kept, size = partial(_repeatable, read), [], 0
        positions, labels, digests = ([np.zeros(0, np.int64)] for _ in range(3))
        for part in read():
            positions.append(part[0])
            labels.append(to_numpy(part[2]))
            digests.append(_digests(part[1]))
            if (size := size + math.prod(part[1].shape)) <= _KEPT_VALUES:
                kept.append(part)
        columns = [np.concatenate(each) for each in (positions, labels, digests)]
        again = read if size > _KEPT_VALUES else lambda: kept
        return cls(again, np.arange(len(columns[0])), *columns)

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, chosen: Array) -> Sample:
        """Return the records that a mask, or ascending indices, select."""
        names = "rows", "positions", "labels", "digests"
        return replace(self, **{name: getattr(self, name)[chosen] for name in names})

    def through(self, view: Callable[[Values], Values]) -> Sample:
        """Return all the records with other inputs, which `view` makes of theirs."""
        return Sample.of(
            lambda: ((at, view(inputs), classes) for at, inputs, classes in self.read())
        )

    def blocks(self) -> list[Sample]:
        """Deal the records into samples that fit. Each is like the whole, in any order."""
        order = np.lexsort([self.labels, self.digests])
        count = max(-(-len(self) // MOST_RECORDS), 1)
        return [self.only(np.sort(order[start::count])) for start in range(count)]

    def batches(self) -> Iterator[Values]:
        """Yield the inputs, in order."""
        start = 0
        for _, inputs, labels in self.read():
            first, last = np.searchsorted(self.rows, [start, start + len(inputs)])
            if (to_numpy(labels)[self.rows[first:last] - start] != self.labels[first:last]).any():
                raise SetupError(_SHUFFLED)
            if last - first == len(inputs):
                yield inputs
            elif last > first:
                yield take(inputs, self.rows[first:last] - start)
            start += len(inputs)

    def view(self, features: Callable[[Values], Values]) -> Values:
        """Return a row of `features` for each record, on the inputs' device."""
        rows, start = None, 0
        for inputs in self.batches():
            for part in (features(inputs[some]) for some in cached_parts(inputs)):
                if rows is None:
                    rows = empty_like(part, (len(self), *part.shape[1:]))
                rows[start : (start := start + len(part))] = part
        return rows

    def distinct(self) -> Sample:
        """Return the records without their copies, since noise hides only one of each.

        Equal inputs under several labels are different people in a coarse table, and all stay.
        """
        _, first, group = np.unique(self.digests, return_index=True, return_inverse=True)
        mixed = np.bincount(group, self.labels != self.labels[first][group]) > 0
        return self.only(mixed[group] | (first[group] == np.arange(len(self))))

    def weight(self, cap: float) -> float:
        """Return what each record weighs, so that together they weigh at most `cap`."""
        return min(1, cap / max(len(self), 1))


@contextmanager
def random_state_kept() -> Iterator[None]:
    """Put the global generators back afterwards, so that reading changes nothing of training."""
    torch = sys.modules.get("torch")
    states = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch:
            torch.set_rng_state(states[2])


def _repeatable(read: Callable[[], Parts]) -> Parts:
    """Seed random augmentation, so that a node can take its own terms out of a total again."""
    with random_state_kept():
        random.seed(0)
        np.random.seed(0)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(0)
        yield from read()


def _digests(inputs: Values) -> Array:
    """A whole number for each input, the same on any device and in any batch."""
    xp, flat = library(inputs), inputs.reshape(len(inputs), -1)
    multipliers, digests = to_device(_multipliers(flat.shape[1]), device_of(inputs)), []
    for part in cached_parts(flat):
        bits = as_type((as_type(flat[part], "float32") + 0.0).view(xp.int32), "int64")  # -0 is 0
        digests.append((bits * multipliers).sum(axis=1) if is_tensor(bits) else bits @ multipliers)
    return to_numpy(xp.concatenate(digests))


@lru_cache(maxsize=4)
def _multipliers(width: int) -> Array:
    return np.random.RandomState(0).randint(2**62, size=width, dtype=np.int64) | 1
