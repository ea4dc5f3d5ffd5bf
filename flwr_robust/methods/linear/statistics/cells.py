"""What the linear method knows of clients: a feature mean for each class that each holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import linalg

from flwr_robust.schema import Array

RIDGE = 0.15
"""The ridge, relative to each feature's variance, when there are as many cells as features."""
FLOOR = 0.5
"""The share of the mean variance added to each, so that no quiet feature is blown up."""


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


@dataclass(frozen=True, eq=False)
class Reference:
    """Class means, and the change of basis in which the spread around them is a unit sphere."""

    means: Array
    whitening: Array
    uncertainty: Array
    """The variance of each class's mean, as a multiple of one sample's."""

    @classmethod
    def fit(
        cls, cells: Cells, say: Array, precision: Array, ordinary: Array, *, rough: bool
    ) -> "Reference":
        """Average cells by their `say`, and whiten by the `ordinary` cells' covariance.

        Among few cells, whitening hides two poisoned clients behind each other. A `rough` fit,
        for use before anyone is suspected, whitens less the fewer cells there are.
        """
        totals = np.bincount(cells.label, say)[cells.label]
        part = (say / np.where(totals > 0, totals, 1)).astype(np.float32)
        means = np.array([part[rows] @ cells.mean[rows] for rows in cells.by_class])
        residuals = cells.mean[ordinary] - means[cells.label[ordinary]]
        whitening = _whitening(residuals * np.sqrt(precision[ordinary, None]), rough)
        return cls(means, whitening, np.bincount(cells.label, part**2 / cells.count))

    def residuals(self, cells: Cells, rows: Array) -> Array:
        """Return these cells' whitened residuals from their classes' means."""
        residuals = cells.mean[rows] - self.means[cells.label[rows]]
        product = linalg.blas.strmm(1, self.whitening, residuals.T, trans_a=1, overwrite_b=1)
        return np.asarray(product.T)  # residuals @ whitening, at half the cost as it is triangular


def _whitening(rows: Array, rough: bool) -> Array:
    """Return W such that rows @ W has a covariance near the identity, and never above it."""
    count, width = max(len(rows), 1), rows.shape[1]
    covariance = rows.T @ rows / count
    variances = covariance.diagonal()
    scarcity = width / count * (1 + 2 * width / count if rough else 1)
    ridge = (variances + FLOOR * variances.mean() + 1e-12) * (RIDGE * scarcity + 1e-3)
    factor = linalg.cholesky(covariance + np.diag(ridge), check_finite=False)
    return np.asarray(linalg.lapack.strtri(factor)[0])
