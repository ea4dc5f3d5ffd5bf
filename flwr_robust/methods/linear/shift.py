"""Telling which sites' inputs differ from the others', without looking at their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from flwr_robust.methods.linear.fitting import Groups
from flwr_robust.methods.linear.messages import Tally
from flwr_robust.schema import Array
from flwr_robust.verdict import Task

LEAST_SHIFT = 0.1
"""The least shift worth a note, in standard deviations of a feature."""
UNUSUAL = 2.0
"""It must also be this many times both the median client's shift and its own sampling error."""
MOST_TOLERANCE = 4.0
"""The most by which unusual inputs can multiply a client's least effects."""


@dataclass(frozen=True, eq=False)
class UsualInputs:
    """Mean content, each feature's spread, and the directions that a mix of classes explains."""

    centre: Array
    spread: Array
    class_axes: Array
    median_shift: float = 0.0
    cancels: bool = False
    """Whether features compare parts of one record. A site's shift then cancels within them."""

    @classmethod
    def fit(cls, groups: Groups, replies: Sequence[Tally], task: Task) -> "UsualInputs":
        class_means, error = groups.class_means(groups.weight, int(groups.label.max()) + 1)
        residuals = groups.values - class_means[groups.label]
        variance = groups.weight @ residuals**2 / np.sum(groups.weight / groups.count)
        spread = np.sqrt(variance + 0.1 * variance.mean() + 1e-12)
        held = class_means[error > 0] / spread
        axes = np.linalg.svd(held - held.mean(axis=0), full_matrices=False)[2]
        axes = axes[: min(len(held) - 1, len(spread) // 2)]
        usual = cls(np.median([reply.content for reply in replies], axis=0), spread, axes)
        cancels = task in ("segmentation", "generation")
        shifts = _less_error(*usual._distances(replies))
        return replace(usual, median_shift=float(np.median(shifts)), cancels=cancels)

    def compare(self, replies: Sequence[Tally]) -> tuple[Array, Array]:
        """Return whose inputs differ, and the factor on each client's least effects.

        The classifier errs more on inputs that differ. So each `LEAST_SHIFT` adds one to the
        factor: of the client's shift if it differs, or else of the median one.
        """
        distances, variances = self._distances(replies)
        usual = np.sqrt(self.median_shift**2 + variances)
        differs = distances > np.maximum(LEAST_SHIFT, UNUSUAL * usual)
        own = np.maximum(_less_error(distances, variances), LEAST_SHIFT)
        shifts = np.where(differs, own, self.median_shift)
        return differs, np.minimum(1 + shifts / LEAST_SHIFT, 1 if self.cancels else MOST_TOLERANCE)

    def _distances(self, replies: Sequence[Tally]) -> tuple[Array, Array]:
        """Return how far each client's inputs lie from the usual, and the sampling variance."""
        offsets = (np.array([reply.content for reply in replies]) - self.centre) / self.spread
        offsets -= offsets @ self.class_axes.T @ self.class_axes
        free = len(self.spread) - len(self.class_axes)
        sizes = np.array([reply.counts for reply in replies]).sum(axis=1)
        return np.sqrt(np.einsum("ij,ij->i", offsets, offsets) / free), 1 / np.maximum(sizes, 1)


def _less_error(distances: Array, variances: Array) -> Array:
    return np.asarray(np.sqrt(np.maximum(distances**2 - variances, 0)))
