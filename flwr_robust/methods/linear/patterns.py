"""Finding the directions along which part of a class stands apart, as a trigger makes it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse, special

from flwr_robust.methods.linear import fitting, words
from flwr_robust.methods.linear.discriminator import FAINT, Patterns
from flwr_robust.methods.linear.fitting import HOLDERS, Groups
from flwr_robust.methods.linear.null import START, STEPS
from flwr_robust.schema import Array

DIRECTIONS = 2
"""Eigenvectors tried in each class and half. The first may be a style that varies anyway."""
WIDER, TOO_WIDE = 2.0, 7.0
"""Multiples of the other classes' spread. A bulk that is TOO_WIDE has taken carriers in, and is
sought again as one that is at most WIDER."""
MAX_PATTERNS = 40
WHITENING_GROUPS = 1024
PREDICTED = 0.995
"""The share of ordinary groups that the search for a class's bulk takes in."""


class _Pattern(NamedTuple):
    """`loudest` is how many standard errors its furthest group lies out."""

    loudest: float
    direction: Array
    centres: Array
    label: int
    half: int


def fit_patterns(groups: Groups, trust: Array, classes: int, *, wide: bool = False) -> Patterns:
    """Find, in each class, the directions that some groups share and the other classes lack.

    This is the paper's variance maximisation, which for a linear discriminator is an
    eigenproblem. Each direction comes from one half of the groups and is scaled on the other.
    """
    search, found = _Search(groups, trust, classes, wide=wide), list[_Pattern]()
    for label in search.held if len(search.held) > 1 else ():
        found = sorted([*found, *search.patterns(label)], key=lambda p: -p.loudest)[:MAX_PATTERNS]
    return Patterns(
        np.array([p.direction for p in found], np.float32).reshape(-1, groups.mean.shape[1]),
        np.array([p.centres for p in found], np.float32).reshape(-1, classes).T,
        np.array([p.label for p in found], int),
        np.array([p.half for p in found], int),
    )


class _Search:
    """What the searches in all classes have in common."""

    def __init__(self, groups: Groups, trust: Array, classes: int, *, wide: bool) -> None:
        self.groups, self.clients = groups, np.count_nonzero(trust)
        self.votes = groups.vote * trust[groups.client]
        self.trusted = trust[groups.client] == trust.max()
        self.means, error = groups.class_means(self.votes, classes)
        self.held: list[int] = np.flatnonzero(error).tolist()
        self.seen = words.occurrences(groups.values, groups.count) if wide else None

        # Each half has its own means, or a direction would know the samples that it is tried on.
        apart = replace(groups, label=2 * groups.label + groups.half)
        residuals = groups.values - apart.class_means(groups.count, 2 * classes)[0][apart.label]
        residuals *= np.sqrt(groups.count, dtype="f")[:, None]
        lengths = np.linalg.norm(residuals, axis=1)
        usual = np.median(lengths) + 1e-6
        self.least = usual / residuals.shape[1] ** 0.5  # a typical feature's spread
        lengths = np.maximum(lengths, usual)
        residuals /= lengths[:, None]  # so that no group picks a direction alone
        self.residuals, self.whitening = residuals, _Whitening(residuals, lengths, groups.label)

    def patterns(self, label: int) -> Iterator[_Pattern]:
        groups, votes, means = self.groups, self.votes, self.means
        rows = np.flatnonzero(groups.label == label)
        voting = rows[votes[rows] > 0]
        shares = np.sort(np.bincount(groups.client[voting], groups.count[voting]))[::-1]
        if np.count_nonzero(shares) < HOLDERS:
            return
        # If a third of the clients hold most of a class, then most of it may be poison. The other
        # classes then show the usual spread, except in texts, where each has words of its own.
        outnumbered = shares[: int(START * self.clients)].sum() > shares.sum() / 2
        rest = (means[self.held].sum(axis=0) - means[label]) / (len(self.held) - 1)
        for half in (0, 1):
            train, test = rows[groups.half[rows] != half], rows[groups.half[rows] == half]
            if len(train) <= DIRECTIONS or np.count_nonzero(votes[test]) < 2:
                continue
            residuals, contrasts = self.residuals[train], groups.values[train] - rest
            tried = [*_splits(residuals, contrasts, votes[train], self.whitening, label)]
            tried += [] if self.seen is None else _words(groups, self.seen, train)
            yield from self._scaled(tried, test, rest, borrow=outnumbered and self.seen is None)

    def _scaled(
        self, directions: list[Array], test: Array, rest: Array, *, borrow: bool
    ) -> Iterator[_Pattern]:
        """Measure the class's bulk along each direction, or `borrow` the other classes' spread.

        Along a trigger's direction reversed, the clean samples would look like a pattern too. So
        the direction that reaches furthest comes first, and its carriers are no part of any bulk.
        """
        values, counts, votes = self.groups.values[test], self.groups.count[test], self.votes[test]
        label, half = int(self.groups.label[test[0]]), int(self.groups.half[test[0]])
        trusted = votes * self.trusted[test]  # wrong labels would also lie where other classes do
        lines = np.array(directions)
        others = np.maximum(self.whitening.spreads(lines, label), self.least)
        order = np.argsort(-((values - rest) @ lines.T).max(axis=0) / others)
        for i in order:
            direction, positions = lines[i], values @ lines[i]
            centre, spread = _bulk(positions, counts, votes, others[i] if borrow else self.least)
            if borrow and i == order[0] and spread > TOO_WIDE * others[i] and trusted.any():
                centre, spread = _bulk(positions, counts, trusted, others[i], WIDER * others[i])
            if (ordinary := votes * (positions - centre < FAINT * spread)).any():
                votes = ordinary
            centres = self.means @ direction
            centres[label] = max(centre, rest @ direction)  # what others have is no trigger
            loudest = np.max((positions - centres[label]) * np.sqrt(counts))
            yield _Pattern(loudest / spread, direction / spread, centres / spread, label, half)


class _Whitening:
    """Applies the inverse of the other classes' covariance, or a trigger would whiten itself away.

    With rows A and ridge r, Woodbury's identity gives r (A'A + r)^-1 = I - A'(AA' + r)^-1 A, and
    the inverse of a block takes one class's rows out of that.
    """

    def __init__(self, residuals: Array, lengths: Array, labels: Array) -> None:
        chosen = np.unique(np.linspace(0, len(labels) - 1, WHITENING_GROUPS).astype(int))
        self._rows, self._lengths, self._labels = residuals[chosen], lengths[chosen], labels[chosen]
        self.ridge = fitting.RIDGE * (1 + len(chosen) / residuals.shape[1])
        gram = self._rows @ self._rows.T
        self._inverse = linalg.inv(gram + self.ridge * np.eye(len(chosen), dtype="f"))

    def __call__(self, vectors: Array, label: int) -> Array:
        own = self._labels == label
        mix = self._inverse @ (self._rows @ vectors.T)
        mix -= self._inverse[own].T @ np.linalg.solve(self._inverse[np.ix_(own, own)], mix[own])
        return np.asarray(vectors - mix.T @ self._rows)

    def spreads(self, directions: Array, label: int) -> Array:
        """Return one sample's spread along each direction in the other classes, by the median.

        Whitening has shrunk a row that it was fitted to by one less its leverage, r (AA' + r)^-1.
        """
        unseen = directions @ self._rows.T * self._lengths / (self.ridge * self._inverse.diagonal())
        others = np.abs(unseen[:, self._labels != label])
        typical = np.median(others, axis=1) if others.size else np.zeros(len(directions))
        return np.asarray(typical / special.ndtri(0.75))


def _splits(
    residuals: Array, contrasts: Array, votes: Array, whiten: _Whitening, label: int
) -> Iterator[Array]:
    """Yield unit directions along which these groups fall apart, each in both of its senses.

    `contrasts` are the groups less the other classes. What sets the ordinary end apart from those
    is the class itself, and how that end varies is its styles. Both are taken out of the direction.
    """
    whitened = whiten(residuals, label)
    shared = whitened @ residuals.T
    np.fill_diagonal(shared, 0)  # only what several groups share is a pattern
    top = np.linalg.eigh(shared)[1][:, -DIRECTIONS:].T
    mixes = np.vstack([top, -top])
    centres = (((mixes <= 0) * votes) @ contrasts).astype(np.float32)
    for mix, centre, white_centre in zip(mixes, centres, whiten(centres, label), strict=True):
        ordinary = np.argsort(mix)[: len(mix) // 2]
        usual, white = (
            np.vstack([own, rows[ordinary] - rows[ordinary].mean(axis=0)])
            for own, rows in ((centre, residuals), (white_centre, whitened))
        )
        ridges = np.diag(np.r_[1e-9, np.full(len(ordinary), whiten.ridge)]).astype(np.float32)
        direction = mix @ whitened
        direction -= np.linalg.solve(usual @ white.T + ridges, usual @ direction) @ white
        yield direction / (np.linalg.norm(direction) + 1e-12)


def _words(groups: Groups, seen: Array, rows: Array) -> list[Array]:
    """Return the direction of the words that some clients overuse in these groups, if any."""
    owners = np.unique(groups.client[rows])[:, None] == groups.client
    inside, outside = np.isin(np.arange(len(seen)), rows), groups.label != groups.label[rows[0]]
    sums = (sparse.csr_array(owners & part, dtype="f") for part in (inside, outside))
    found = words.overused(*(words.Usage(each @ seen, each @ groups.count) for each in sums))
    return [] if found is None else [found]


def _bulk(
    positions: Array, counts: Array, votes: Array, least: float, most: float = np.inf
) -> tuple[float, float]:
    """Return the centre of the low end, and one sample's spread there within these bounds.

    This is Atkinson and Riani's forward search: groups join while Student's t predicts them.
    """
    inside = positions <= np.quantile(positions, START, weights=votes, method="inverted_cdf")
    for _ in range(STEPS):
        inside &= votes > 0
        centre = float(np.average(positions[inside], weights=counts[inside]))
        freedom = max(inside.sum() - 1, 1)
        variance = counts[inside] @ (positions[inside] - centre) ** 2 / freedom
        spread = min(max(least, variance**0.5), most)
        reach = min(special.stdtrit(freedom, PREDICTED) * spread, special.ndtri(PREDICTED) * most)
        inside = positions - centre <= reach * np.sqrt(1 / counts + 1 / counts[inside].sum())
    return centre, spread
