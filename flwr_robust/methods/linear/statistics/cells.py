"""What the linear method knows of clients: a feature mean for each class that each holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from flwr_robust.schema import Array

WIDTH = 512
"""The number of features. A sample's features have a norm of at most one."""


class Summary(Protocol):
    """One client's class indices, with a count and a row of feature sums for each."""

    @property
    def classes(self) -> Array: ...
    @property
    def counts(self) -> Array: ...
    @property
    def sums(self) -> Array: ...


def rows_by_class(label: Array) -> list[Array]:
    """Return the rows of class 0, of class 1, and so on."""
    return np.split(np.argsort(label, kind="stable"), np.cumsum(np.bincount(label))[:-1])


@dataclass(frozen=True, eq=False)
class Cells:
    """A row for each cell: one client's samples of one class. Clients are numbered from zero."""

    client: Array
    label: Array
    count: Array
    mean: Array

    @classmethod
    def of(cls, summaries: Sequence[Summary]) -> "Cells":
        client = np.repeat(np.arange(len(summaries)), [len(s.classes) for s in summaries])
        label = np.concatenate([s.classes for s in summaries]).astype(int)
        count = np.concatenate([s.counts for s in summaries]).astype(float)
        sums = np.concatenate([s.sums for s in summaries], dtype=np.float32)
        return cls(client, label, count, sums / count[:, None].astype(np.float32))

    def __add__(self, other: "Cells") -> "Cells":
        return Cells(
            np.concatenate([self.client, other.client + self.clients]),
            np.concatenate([self.label, other.label]),
            np.concatenate([self.count, other.count]),
            np.concatenate([self.mean, other.mean]),
        )

    @property
    def clients(self) -> int:
        return int(self.client[-1]) + 1

    @cached_property
    def by_class(self) -> list[Array]:
        return rows_by_class(self.label)

    @cached_property
    def share(self) -> Array:
        """Each cell's share of its client's samples."""
        return np.asarray(self.count / np.bincount(self.client, self.count)[self.client])

    @cached_property
    def keys(self) -> Array:
        """A number for each client that depends on its features alone, to sort and deal by."""
        lengths = np.einsum("ij,ij->i", self.mean, self.mean).astype(float)
        return np.bincount(self.client, self.share * lengths)
