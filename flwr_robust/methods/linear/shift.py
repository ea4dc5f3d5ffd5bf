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
        return replace(usual, median_shift=float(np.median(usual.shifts(replies))), cancels=cancels)

    def shifts(self, replies: Sequence[Tally]) -> Array:
        """Return how far each client's inputs lie from the usual, less their sampling error."""
        means, sizes = _means_and_sizes(replies)
        return np.asarray(np.sqrt(np.maximum(self._distances(means) ** 2 - 1 / sizes, 0)))

    def differ(self, replies: Sequence[Tally]) -> Array:
        means, sizes = _means_and_sizes(replies)
        usual = np.sqrt(self.median_shift**2 + 1 / sizes)
        return np.asarray(self._distances(means) > np.maximum(LEAST_SHIFT, UNUSUAL * usual))

    def tolerance(self, replies: Sequence[Tally]) -> Array:
        """Return the factor on each client's least effects, as the classifier errs more on inputs
        that differ. Each `LEAST_SHIFT` adds one: the client's if it differs, or else the median."""
        own = np.maximum(self.shifts(replies), LEAST_SHIFT)
        shift = np.where(self.differ(replies), own, self.median_shift)
        return np.asarray(
            np.minimum(1 + shift / LEAST_SHIFT, 1 if self.cancels else MOST_TOLERANCE)
        )

    def _distances(self, means: Array) -> Array:
        offsets = (means - self.centre) / self.spread
        offsets -= offsets @ self.class_axes.T @ self.class_axes
        free = len(self.spread) - len(self.class_axes)
        return np.asarray(np.sqrt(np.sum(offsets**2, axis=1) / free))


def _means_and_sizes(replies: Sequence[Tally]) -> tuple[Array, Array]:
    sizes = np.array([reply.counts.sum() for reply in replies])
    return np.array([reply.content for reply in replies]), np.maximum(sizes, 1)
