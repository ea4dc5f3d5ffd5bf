"""The one form of every total, sum_j w_j z_j', and the bound on what a record adds to it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flwr_robust.arrays import (
    Values,
    add_at,
    as_type,
    by_class,
    device_of,
    library,
    like,
    squared_lengths,
    take,
    to_device,
    to_numpy,
)
from flwr_robust.protocol.totals import Arrays
from flwr_robust.schema import Array
from flwr_robust.tuning import LONGEST_RECORD

COUNT = 2.0
"""The constant that ends each record's features, so that a total's last column counts records."""


class Sparse(NamedTuple):
    """A matrix of this `shape` that is zero but for `values`, each at its own row and column."""

    rows: Values
    columns: Values
    values: Values
    shape: tuple[int, int]

    def sums(self, groups: Array, count: int, weights: Values | None = None) -> Array:
        """Return the weighted sum of the rows in each of `count` groups."""
        width = self.shape[1]
        cells = to_device(groups, device_of(self.rows))[self.rows] * width + self.columns
        values = self.values if weights is None else self.values * weights[self.rows]
        return to_numpy(add_at(cells, values, count * width)).reshape(count, width)


@dataclass(frozen=True)
class Term:
    """What each record adds to one total, which is the sum of `weights[j]` times `z[j]`.

    The total has a row for each column of `weights`. It has a column for each of `z`, and a last
    one that counts the records: `sums_and_counts` parts them.

    Attributes:
        z: A row of features for each record, as an array or a tensor. Values should be near 1,
            since rows are shortened to 1.3 times the length of a row of ones.
        weights: A row for each record. Over all the terms of a step, it is shortened to length 1.
        by_class: Whether each class gets a total of its own, along a new first axis.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.extend import Term
        >>> brightness = np.array([[0.2], [0.9], [0.4]])
        >>> Term(brightness, weights=np.ones((3, 1))).by_class
        False
    """

    z: Values | Sparse
    weights: Values
    by_class: bool = False


def sensitivity(width: int) -> float:
    """Return how far one record can move totals of features of this width."""
    return math.hypot(LONGEST_RECORD * math.sqrt(width), COUNT)


def shortening(z: Values | Sparse) -> Values:
    """Return the factor that brings each row within the bound on a record's length."""
    if isinstance(z, Sparse):
        squares = like(add_at(z.rows, z.values**2, z.shape[0]), z.values)
    else:
        squares = squared_lengths(z)
    return (squares / (LONGEST_RECORD**2 * z.shape[1])).clip(min=1) ** -0.5


def clipping(*weights: Values) -> Values:
    """Return the factor that brings each record's weights, all together, within length 1."""
    squares: Values = sum(map(squared_lengths, weights))
    return squares.clip(min=1) ** -0.5


def add_up(terms: Mapping[str, Term], labels: Array, classes: int, weight: float) -> Arrays:
    """Return a node's part of each total, in which each record has this `weight`, up to 1."""
    features = [term.z.values if isinstance(term.z, Sparse) else term.z for term in terms.values()]
    device = next(filter(None, map(device_of, features)), None)

    def single(values: Values) -> Values:
        return as_type(to_device(values, device), "float32")

    weights = {name: single(term.weights) for name, term in terms.items()}
    factor, totals = weight * clipping(*weights.values()), {}
    for name, term in terms.items():
        z = term.z if isinstance(term.z, Sparse) else single(term.z)
        groups, count = (labels, classes) if term.by_class else (0 * labels, 1)
        total = _total(z, weights[name] * factor[:, None], groups, count)
        totals[name] = total if term.by_class else total[0]
    return totals


def _total(z: Values | Sparse, weights: Values, groups: Array, count: int) -> Array:
    """Add up each group of records on their device. Only the sums come back from it."""
    xp, shortened = library(weights), weights * shortening(z)[:, None]
    total, members = np.zeros((count, weights.shape[1], z.shape[1] + 1), "f"), by_class(groups)
    if not members:
        return total
    counts = [take(weights, rows).sum(axis=0) for rows in members.values()]
    total[[*members], :, -1] = COUNT * to_numpy(xp.stack(counts))
    if isinstance(z, Sparse):
        total[..., :-1] = np.stack([z.sums(groups, count, each) for each in shortened.T], axis=1)
    elif len(members) == 1:
        total[[*members], :, :-1] = to_numpy(shortened.T @ z)
    else:
        sums = [take(shortened, rows).T @ take(z, rows) for rows in members.values()]
        total[[*members], :, :-1] = to_numpy(xp.stack(sums))
    return total


def sums_and_counts(total: Array) -> tuple[Array, Array]:
    """Part a total into the weighted sums of the records' features, and the sums of their weights.

    Args:
        total: A total of some `Term`, as a check's `learn` receives it.

    Example:
        >>> import numpy as np
        >>> from flwr_robust.extend import sums_and_counts
        >>> sums, counts = sums_and_counts(np.array([[30.0, 200.0]]))
        >>> (sums / counts).tolist()
        [[0.3]]
    """
    return total[..., :-1], total[..., -1] / COUNT
