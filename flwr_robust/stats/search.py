"""The search for a small cluster of records that share a direction which other classes lack.

It repeats V = sum_j phi(t_j) z_j, where t_j is record j's position along V without its own term.
With phi(t) = t that is a power iteration, and with `pull` a projection pursuit.
"""

import numpy as np

from flwr_robust.schema import Array
from flwr_robust.tuning import HOLDER, PURSUIT

_PRIOR_RECORDS = 10


def pull(positions: Array) -> Array:
    """Return phi: nothing for the bulk, and no more than 1 for any outlier."""
    start, end = PURSUIT
    return np.asarray(((positions - start) / (end - start)).clip(0, 1) ** 2)


def on_either_side(positions: Array) -> Array:
    """Return one class's positions, with those far below the rest of it turned positive.

    A patch is bright on a dark image and dark on a bright one. The class itself may lie below the
    other classes, so that side is measured from its median as well.
    """
    ordered, count = np.sort(positions, axis=0), (positions <= HOLDER).sum(axis=0)
    middle = np.array([count - 1, count]).clip(0) // 2
    median = ordered[middle, np.arange(positions.shape[1])].mean(axis=0)
    return np.asarray(np.maximum(positions, np.minimum(median, 0) - positions))


def with_site_mean(positions: Array) -> Array:
    """Add to each position the standardised sum of its site's others, which shows a faint shift."""
    others = positions.sum(axis=0) - positions
    return np.asarray((positions + others / np.sqrt(max(len(positions) - 1, 1))) / np.sqrt(2))


def spread(positions: Array, counted: Array, usual: Array | float = 1) -> Array:
    """Return the root mean square of the `counted` positions along the first axis.

    Its square is drawn towards the `usual` one, as if by ten more records.
    """
    squares = (counted * positions**2).sum(axis=0) + _PRIOR_RECORDS * usual
    return np.asarray(np.sqrt(squares / (counted.sum(axis=0) + _PRIOR_RECORDS)))


def site_offsets(gram: Array, counts: Array) -> Array:
    """Return M such that row c of M @ S is what a site's classes other than c have in common.

    S has a row of sums for each class, and `gram` is S S'. Their mean is shrunk to the share of
    its square that the products of different classes bear out, so one class's trigger adds nothing.
    """
    outside = 1 - np.eye(len(counts))
    size, square = np.maximum(outside @ counts, 1), ((outside @ gram) * outside).sum(axis=1)
    shared = (square - outside @ gram.diagonal()) / np.maximum(size**2 - outside @ counts**2, 1)
    shrunk = (shared * size**2 / np.maximum(square, 1e-9)).clip(0, 1)
    return np.asarray(outside * (shrunk / size)[:, None])


def orthonormalising(rows: Array) -> Array:
    """Return M such that the rows of M @ rows are orthonormal, the leading direction first."""
    squares, vectors = np.linalg.eigh(rows.astype(float) @ rows.T.astype(float))
    return np.asarray((vectors / np.sqrt(squares.clip(1e-9))).T[::-1])


def leading_directions(image: Array, noise: float, scale: float) -> tuple[Array, Array]:
    """Return a covariance S's leading directions, and by what share whitening shortens each.

    `image` is `scale` x Q S, for orthonormal rows Q, with this noise in each entry: one step of
    the randomised range finder (Halko, Martinsson and Tropp 2011). What the noise adds to its
    singular values is taken off, and directions are never lengthened.
    """
    mixing = orthonormalising(image)
    squares = 1 / (mixing**2).sum(axis=1) - noise**2 * (image.shape[1] + len(image))
    variances = np.sqrt(squares.clip(0)) / scale
    return mixing @ image, 1 - np.maximum(variances, 1) ** -0.5


def distinct(directions: Array) -> Array:
    """Return which unit directions are not nearly an earlier one."""
    return np.asarray(~np.triu(directions @ directions.T > 0.9, 1).any(axis=0))
