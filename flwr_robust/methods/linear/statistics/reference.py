"""What ordinary data look like: a mean for each class, and the spread around those means."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from flwr_robust.methods.linear.statistics.cells import Cells
from flwr_robust.schema import Array

RIDGE = 0.15
"""The ridge, relative to each feature's variance, when there are as many cells as features."""
FLOOR = 0.5
"""The share of the mean variance added to each, so that no quiet feature is blown up."""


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
