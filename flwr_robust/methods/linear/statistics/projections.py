"""Measuring every cell against a reference, and along directions, learnt from other clients.

With hundreds of features any client can be made to stand out along a direction that was chosen
by looking at it. So clients are dealt into folds, and each fold is measured by the others.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from flwr_robust.methods.linear.statistics.calibration import precisions
from flwr_robust.methods.linear.statistics.cells import Cells, Reference, rows_by_class
from flwr_robust.schema import Array

FOLDS = 3
FEW = 10
"""Up to this many clients, each is a fold of its own."""
DIRECTIONS = 2
LONGEST = 1.5
"""A residual longer than this many medians is shortened, lest it choose a direction alone."""
HANDICAP = 3
"""The most that an end's spread may scale its votes by."""


@dataclass(frozen=True, eq=False)
class Projections:
    """The measurements of each cell whose class at least two other clients hold."""

    clients: int
    client: Array
    label: Array
    trust: Array
    """From 1 for an ordinary member of the panel down to 0 for a guest, who has no say."""
    vote: Array
    size: Array
    """The cell's count, less an allowance for the uncertainty of its class's mean."""
    precision: Array
    """Its size, less an allowance for what honest clients differ by."""
    distance: Array
    """The squared length of its residual."""
    usual: Array
    """The distance of a typical cell of that precision."""
    toward: Array
    """Its residual along the line to each other class's mean."""
    split: Array
    """Its residual along each of its class's split directions, the odd end being positive."""

    @cached_property
    def by_class(self) -> list[Array]:
        return [rows for rows in rows_by_class(self.label) if len(rows)]

    @cached_property
    def members(self) -> Array:
        """Which clients have a say."""
        return self.total(self.trust) > 0

    def total(self, values: Array) -> Array:
        """Return the sum over each client's cells."""
        return np.bincount(self.client, values, self.clients)

    def worst(self, values: Array) -> Array:
        """Return the largest among each client's cells, or zero."""
        worst = np.zeros(self.clients)
        np.maximum.at(worst, self.client, values)
        return worst


def project(cells: Cells, trust: Array, *, rough: bool = False) -> Projections | None:
    """Measure the cells, given each client's `trust`. Return None if no class is shared."""
    fold = _deal(cells.keys, trust > 0)[cells.client]
    trust = trust[cells.client]
    member, ordinary = trust > 0, trust == 1
    # A client has one vote in a class, and less if it has poured its samples into it.
    vote = member * np.minimum(1, np.median(cells.share[member]) / cells.share)
    precision = (1 / (1 / cells.count + 0.25 / np.median(cells.count[member]))).astype(np.float32)

    size, distance = np.zeros((2, len(fold)))
    toward, bias = np.zeros((2, len(fold), len(cells.by_class)), np.float32)
    split = np.zeros((len(fold), DIRECTIONS))
    for held_out in (fold == number for number in np.unique(fold)):
        learning = member & ~held_out
        basis = learning & ordinary
        say = learning * precision * vote * trust
        reference = Reference.fit(cells, say, precision, basis, rough=rough)
        means = reference.means @ reference.whitening
        known = np.bincount(cells.label, learning) >= 2
        nearness = _nearness(means) * known
        needed = member | held_out
        whitened, place = reference.residuals(cells, needed), np.cumsum(needed) - 1
        products = whitened @ means.T

        for label in np.flatnonzero(known):
            rows = cells.by_class[label][needed[cells.by_class[label]]]
            own, learn, vouch = held_out[rows], learning[rows], member[rows]
            if not own.any():
                continue
            residuals, tested = whitened[place[rows]], rows[own]
            along = (products[place[rows]] - products[place[rows], label, None]) * nearness[label]

            size[tested] = 1 / (1 / cells.count[tested] + reference.uncertainty[label])
            distance[tested] = np.sum(residuals[own] ** 2, axis=1)
            toward[tested] = along[own]
            bias[tested] = np.outer(size[tested] * reference.uncertainty[label], nearness[label])

            if learn.sum() > 2 * DIRECTIONS:
                scaled = residuals[learn] * np.sqrt(precision[rows[learn], None])
                directions = split_directions(scaled, basis[rows[learn]], basis.sum())
                voters = rows[vouch]
                votes = vote[voters] * np.where(ordinary[voters], 1, 0.2)
                for index, position in enumerate(directions @ residuals.T):
                    sign = odd_end(position[vouch], votes, along[vouch], precision[voters])
                    split[tested, index] = sign * position[own]

    calibrated = np.bincount(cells.label, member & (size > 0)) > 0
    if not (kept := (size > 0) & calibrated[cells.label]).any():
        return None
    facts = [column[kept] for column in (cells.client, cells.label, trust, vote, size)]
    precision, usual = _usual(distance[kept], size[kept], trust[kept])
    # A mean's own error lies in both the residual and the line to any other class.
    toward = toward[kept] - usual[:, None].astype(np.float32) * bias[kept]
    columns = [*facts, precision, distance[kept], usual, toward, split[kept]]
    return Projections(cells.clients, *columns)


def _usual(distance: Array, size: Array, trust: Array) -> tuple[Array, Array]:
    """Return the precisions that best explain the distances, and the distances they predict."""
    member = trust > 0
    candidates = precisions(size, np.median(size[member]))
    logs = np.log(distance * candidates + 1e-12)
    typical = np.median(logs[:, member], axis=1)
    best = np.argmin((np.abs(logs - typical[:, None]) @ trust).round(6))
    return candidates[best], np.exp(typical[best]) / candidates[best]


def _nearness(means: Array) -> Array:
    """Return one over the distance between each two class means, or zero where they coincide."""
    centred = (means - means.mean(axis=0)).astype(float)
    products = centred @ centred.T
    squares = products.diagonal() + products.diagonal()[:, None] - 2 * products
    return np.asarray(np.where(squares > 1e-9, squares, np.inf) ** -0.5, np.float32)


def _deal(keys: Array, member: Array) -> Array:
    """Deal clients into folds by their data, so that copies of one data set share a fold."""
    distinct = np.unique(keys[member])
    folds = len(distinct) if len(distinct) <= FEW else FOLDS
    return np.asarray(np.searchsorted(distinct, keys) % folds)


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
