"""The directions along which the clients of one class disagree, and which end is the odd one."""

import numpy as np
from scipy import linalg

from flwr_robust.schema import Array

DIRECTIONS = 2
LONGEST = 1.5
"""A residual longer than this many medians is shortened, lest it choose a direction alone."""
HANDICAP = 3
"""The most that an end's spread may scale its votes by."""


def split_directions(rows: Array, whitened_by: Array, total: int) -> Array:
    """Return the directions in which most is shared among one class's residuals.

    This is the paper's variance maximisation, which for a linear discriminator is an
    eigenproblem. Variance is measured against that of the *other* classes, or poison would
    whiten itself away: of the `total` rows behind the whitening, Woodbury's identity takes out
    those that are this class's, `rows[whitened_by]`.
    """
    gram = rows @ rows.T
    own = gram[whitened_by]
    others = np.float32(1.001 * total) * np.eye(len(own), dtype=np.float32) - own[:, whitened_by]
    undo = linalg.cho_solve(linalg.cho_factor(others), own)
    gram += own.T @ undo

    lengths = np.sqrt(gram.diagonal()) + 1e-12
    damping = np.minimum(1, LONGEST * np.median(lengths) / lengths)[:, None]
    shared = damping * gram * damping.T
    np.fill_diagonal(shared, 0)  # what a client has alone is not a direction
    top = (len(rows) - DIRECTIONS, len(rows) - 1)
    mix = damping * linalg.eigh(shared, subset_by_index=top)[1][:, ::-1]

    mix /= np.sqrt(np.sum(mix * (gram @ mix), axis=0)) + 1e-12
    mix[whitened_by] += undo @ mix
    return np.asarray(mix.T @ rows)


def odd_end(position: Array, votes: Array, toward: Array, precision: Array) -> int:
    """Return 1 if the cells with a high `position` are the odd ones, and -1 otherwise.

    The end with fewer votes is odd. But poison can outnumber a class's honest holders, by
    relabelling many classes as one. It is then a mixture, which shows as spread `toward` the
    other classes, so an end's votes count for less the wider it is spread.
    """
    high = position > np.average(position, weights=votes)

    def spread(end: Array) -> float:
        deviations = toward[end] - np.average(toward[end], axis=0, weights=precision[end])
        return float(precision[end] @ np.sum(deviations**2, axis=1) / (end.sum() - 1)) + 1e-12

    measurable = min(high.sum(), (~high).sum()) > 4
    handicap = np.clip(spread(high) / spread(~high), 1 / HANDICAP, HANDICAP) if measurable else 1
    return 1 if votes[high].sum() <= handicap * votes[~high].sum() else -1
