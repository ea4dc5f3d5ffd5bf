"""Measuring every cell against a reference, and along directions, learnt from other clients.

With hundreds of features any client can be made to stand out along a direction that was chosen
by looking at it. So clients are dealt into folds, and each fold is measured by the others.
"""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from flwr_robust.screening.arrays import Array
from flwr_robust.screening.linear.cells import Cells
from flwr_robust.screening.linear.reference import Reference
from flwr_robust.screening.linear.splits import DIRECTIONS, odd_end, split_directions

FOLDS = 5
FEW = 12
"""Up to this many clients, each is a fold of its own."""


@dataclass(frozen=True, eq=False)
class Projections:
    """The measurements of each cell whose class at least two other clients hold."""

    client: Array
    label: Array
    trust: Array
    """From 1 for an ordinary member of the panel down to 0 for a guest, who has no say."""
    vote: Array
    size: Array
    """The cell's count, less an allowance for the uncertainty of its class's mean."""
    distance: Array
    """The squared length of its residual."""
    toward: Array
    """Its residual along the line to each other class's mean."""
    split: Array
    """Its residual along each of its class's split directions, the odd end being positive."""


def project(cells: Cells, trust: Array) -> Projections:
    """Measure all cells. `trust` has an entry for each client."""
    fold = _deal(cells.keys, trust > 0)[cells.client]
    trust = trust[cells.client]
    member, ordinary = trust > 0, trust == 1
    # A client has one vote in a class, and less if it has poured its samples into it.
    vote = member * np.minimum(1, np.median(cells.share[member]) / cells.share)
    precision = (1 / (1 / cells.count + 0.25 / np.median(cells.count[member]))).astype(np.float32)

    size, distance = np.zeros((2, len(fold)))
    toward = np.zeros((len(fold), len(cells.by_class)), np.float32)
    split = np.zeros((len(fold), DIRECTIONS))
    for held_out in (fold == number for number in np.unique(fold)):
        learning = member & ~held_out
        basis = learning & ordinary
        reference = Reference.fit(cells, learning * precision * vote * trust, precision, basis)
        means, known = reference.means, np.bincount(cells.label, learning) >= 2
        gaps = cdist(means, means)
        nearness = np.divide(known, gaps, out=np.zeros_like(gaps), where=gaps > 1e-6)

        for label in np.flatnonzero(known):
            rows = cells.by_class[label]
            own, learn, vouch = held_out[rows], learning[rows], member[rows]
            if not own.any():
                continue
            residuals, tested = reference.residuals[rows], rows[own]
            along = residuals @ means.T
            along = (along - along[:, [label]]) * nearness[label]

            size[tested] = 1 / (1 / cells.count[tested] + reference.uncertainty[label])
            distance[tested] = np.sum(residuals[own] ** 2, axis=1)
            # The mean's own error lies in both the residual and the line to any other class.
            error = distance[tested] * size[tested] * reference.uncertainty[label]
            toward[tested] = along[own] - error[:, None] * nearness[label]

            if learn.sum() > DIRECTIONS:
                scaled = residuals[learn] * np.sqrt(precision[rows[learn], None])
                directions = split_directions(scaled, basis[rows[learn]], basis.sum())
                voters = rows[vouch]
                votes = vote[voters] * np.where(ordinary[voters], 1, 0.2)
                for index, position in enumerate(directions @ residuals.T):
                    sign = odd_end(position[vouch], votes, along[vouch], precision[voters])
                    split[tested, index] = sign * position[own]

    columns = (cells.client, cells.label, trust, vote, size, distance, toward, split)
    return Projections(*(column[size > 0] for column in columns))


def _deal(keys: Array, member: Array) -> Array:
    """Deal clients into folds by their data, so that copies of one data set share a fold."""
    distinct = np.unique(keys[member])
    folds = len(distinct) if len(distinct) <= FEW else FOLDS
    return np.asarray(np.searchsorted(distinct, keys) % folds)
