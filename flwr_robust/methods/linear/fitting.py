"""Fitting the discriminator to the clients' group means."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg, sparse, special

from flwr_robust.methods.linear import words
from flwr_robust.methods.linear.discriminator import Classifier, Patterns
from flwr_robust.methods.linear.messages import GroupMeans, halves, is_wide
from flwr_robust.methods.linear.null import START, STEPS, capped
from flwr_robust.schema import Array

HOLDERS = 3
"""A class is judged if so many clients hold it: of two who disagree, either could be right."""
RIDGE = 0.5
"""A covariance's ridge, relative to its mean variance, with as many groups as features."""
DIRECTIONS = 2
"""Eigenvectors tried in each class and half. The first may be a style that varies anyway."""
LOUDER = 2.0
"""Along a trigger's direction reversed, the clean samples look like a pattern too. So if one sense
of a direction is this many times louder than the other, the quieter is dropped."""
MAX_PATTERNS = 40
WHITENING_GROUPS = 1024
PREDICTED = 0.995
"""The share of ordinary groups that the search for a class's bulk takes in."""


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of many clients, a row each. Clients are numbered from zero."""

    client: Array
    label: Array
    count: Array
    mean: Array
    half: Array

    @classmethod
    def of(
        cls,
        replies: Iterable[tuple[int, GroupMeans, int]],
        classes: int,
        earlier: "Groups | None" = None,
    ) -> "Groups":
        """Join `earlier` groups and those of the first so many classes in these replies.

        Each reply comes with its client's number and half.
        """
        rows = (
            [(earlier.client, earlier.label, earlier.count, earlier.mean, earlier.half)]
            if earlier
            else []
        )
        for client, reply, half in replies:
            labels = reply.labels[reply.labels < classes]
            counts, means = reply.counts[: len(labels)], reply.means[: len(labels)]
            rows.append((np.full(len(labels), client), labels, counts, means, halves(labels, half)))
        return cls(*map(np.concatenate, zip(*rows, strict=True)))

    @cached_property
    def values(self) -> Array:
        return self.mean.astype(np.float32, copy=False)

    @cached_property
    def cells(self) -> Array:
        """How many samples each client has of each class."""
        return np.asarray(sparse.coo_array((self.count, (self.client, self.label))).toarray())

    @cached_property
    def weight(self) -> Array:
        """How many samples each group counts for, with each client's part in a class capped."""
        return self._shared_out(capped(self.cells))

    @cached_property
    def vote(self) -> Array:
        """Like `weight`, but small for a client that has nearly all its samples in one class."""
        return self._shared_out(capped(contrast_weights(self.cells)))

    def class_means(self, weights: Array, classes: int) -> tuple[Array, Array]:
        """Return each class's mean, and its variance relative to a sample's, or 0 if unheld."""
        shares = weights / np.maximum(np.bincount(self.label, weights)[self.label], 1e-30)
        where = (self.label, np.arange(len(shares)))
        averaging = sparse.csr_array((shares, where), (classes, len(shares)), np.float32)
        return averaging @ self.values, np.bincount(self.label, shares**2 / self.count, classes)

    def _shared_out(self, by_cell: Array) -> Array:
        where = self.client, self.label
        return np.asarray(by_cell[where] * self.count / self.cells[where])


def contrast_weights(counts: Array) -> Array:
    """Return n_c (1 - n_c / (n + 1)): a class's weight in a regression with an own intercept."""
    return np.asarray(counts * (1 - counts / (counts.sum(axis=1, keepdims=True) + 1)))


def lessons(groups: Groups, trust: Array, classes: int) -> Array:
    """Return how many samples' worth the trusted clients show of each class, or 0 if it cannot be
    judged: it has too few holders, or the others hold too little of it."""
    holders = np.count_nonzero(groups.cells, axis=0)
    shown = np.bincount(groups.label, groups.weight * (trust[groups.client] > 0))
    judged = (holders >= HOLDERS) & (HOLDERS * shown >= np.bincount(groups.label, groups.weight))
    error = groups.class_means(groups.vote * trust[groups.client], len(judged))[1]
    return np.pad(judged / np.where(judged, error, 1), (0, classes - len(judged)))


def fit_classifier(groups: Groups, trust: Array, presence: Array, classes: int) -> Classifier:
    """Linear discriminant analysis, with class means from the clients in proportion to `trust`.

    The covariance is of all in proportion to their `presence`, those to be judged included, so
    that the classifier learns to ignore how sites differ. Wrong labels gain little by that:
    they add variance only within the span of the class means, which leaves that span the answer.
    """
    means, error = groups.class_means(groups.vote * trust[groups.client], classes)
    known = error > 0
    weights = groups.weight * presence[groups.client] * known[groups.label]
    residuals = (groups.values - means[groups.label]) * np.sqrt(weights, dtype=np.float32)[:, None]
    shares, width = weights / groups.count, means.shape[1]
    if is_wide([width]):
        return words.fit_classifier(means, error, residuals / np.sqrt(shares.sum(), dtype="f"))
    covariance = (residuals.T @ residuals).astype(float) / shares.sum()
    scarcity = width * (shares @ shares) / shares.sum() ** 2
    ridge = (RIDGE * scarcity + 1e-3) * np.trace(covariance) / width + 1e-6
    precision = np.linalg.inv(covariance + ridge * np.eye(width))

    # A mean of few samples lies further out than the truth, so it is shrunk (James and Stein).
    centre = np.average(means[known], axis=0, weights=1 / (error[known] + np.median(error[known])))
    offsets, noise = means - centre, error * np.sum(precision * covariance)
    lengths = np.sum(offsets @ precision * offsets, axis=1)
    signal = max(
        np.average((lengths - noise)[known], weights=error[known] ** -1),
        noise[known].min() / 10,
        1e-9,
    )
    offsets *= (signal / (signal + noise))[:, None]
    rows = offsets @ precision
    bias = -np.sum((centre + offsets / 2) * rows, axis=1)
    return Classifier.scaled(rows, bias, known, np.sum(rows @ covariance * rows, axis=1))


def fit_patterns(groups: Groups, trust: Array, classes: int, *, wide: bool = False) -> Patterns:
    """Find, in each class, the directions that some groups share and the other classes lack.

    This is the paper's variance maximisation, which for a linear discriminator is an
    eigenproblem. Each direction comes from one half of the groups and is scaled on the other.
    """
    votes = groups.vote * trust[groups.client]
    means, error = groups.class_means(votes, classes)
    # Each half has its own means, or a direction would know the samples that it is tried on.
    apart = replace(groups, label=2 * groups.label + groups.half)
    residuals = groups.values - apart.class_means(groups.count, 2 * classes)[0][apart.label]
    residuals *= np.sqrt(groups.count, dtype="f")[:, None]
    lengths = np.linalg.norm(residuals, axis=1)
    usual = np.median(lengths) + 1e-6
    residuals /= np.maximum(lengths, usual)[:, None]  # so that no group picks a direction alone
    whitening = _Whitening(residuals, groups.label)
    held: list[int] = np.flatnonzero(error).tolist()

    seen = words.occurrences(groups.values, groups.count) if wide else None

    found = []
    for label in held if len(held) > 1 else ():
        rows = np.flatnonzero(groups.label == label)
        if len(np.unique(groups.client[rows[votes[rows] > 0]])) < HOLDERS:
            continue
        rest = (means[held].sum(axis=0) - means[label]) / (len(held) - 1)
        for half in (0, 1):
            train, test = rows[groups.half[rows] != half], rows[groups.half[rows] == half]
            if len(train) <= DIRECTIONS or np.count_nonzero(votes[test]) < 2:
                continue
            contrasts = groups.values[train] - rest
            tried = []
            splits = _splits(residuals[train], contrasts, votes[train], whitening, label)
            for direction in [*splits, *([] if seen is None else _words(groups, seen, train))]:
                centres, positions = means @ direction, groups.values[test] @ direction
                least = usual / len(direction) ** 0.5  # a typical feature's spread
                centre, spread = _bulk(positions, groups.count[test], votes[test], least)
                centres[label] = max(centre, rest @ direction)  # what others have is no trigger
                loudest = np.max((positions - centres[label]) * np.sqrt(groups.count[test]))
                tried.append((loudest / spread, direction / spread, centres / spread, label, half))
            opposites = tried[DIRECTIONS : 2 * DIRECTIONS] + tried[:DIRECTIONS]
            found += [p for p, q in zip(tried, opposites, strict=False) if LOUDER * p[0] > q[0]]
            found += tried[len(opposites) :]
        found = sorted(found, key=lambda pattern: -pattern[0])[:MAX_PATTERNS]

    _, directions, positions, labels, sides = zip(*found, strict=True) if found else [()] * 5
    return Patterns(
        np.array(directions, np.float32).reshape(len(found), residuals.shape[1]),
        np.array(positions, np.float32).reshape(len(found), classes).T,
        np.array(labels, int),
        np.array(sides, int),
    )


class _Whitening:
    """Applies the inverse of the other classes' covariance, or a trigger would whiten itself away.

    With rows A and ridge r, Woodbury's identity gives r (A'A + r)^-1 = I - A'(AA' + r)^-1 A, and
    the inverse of a block takes one class's rows out of that.
    """

    def __init__(self, residuals: Array, labels: Array) -> None:
        chosen = np.unique(np.linspace(0, len(labels) - 1, WHITENING_GROUPS).astype(int))
        self._rows, self._labels = residuals[chosen], labels[chosen]
        self.ridge = RIDGE * (1 + len(chosen) / residuals.shape[1])
        gram = self._rows @ self._rows.T
        self._inverse = linalg.inv(gram + self.ridge * np.eye(len(chosen), dtype="f"))

    def __call__(self, vectors: Array, label: int) -> Array:
        own = self._labels == label
        mix = self._inverse @ (self._rows @ vectors.T)
        mix -= self._inverse[own].T @ np.linalg.solve(self._inverse[np.ix_(own, own)], mix[own])
        return np.asarray(vectors - mix.T @ self._rows)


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


def _bulk(positions: Array, counts: Array, votes: Array, least: float) -> tuple[float, float]:
    """Return the centre of the low end and one sample's spread there.

    This is Atkinson and Riani's forward search: groups join while Student's t predicts them.
    """
    inside = positions <= np.quantile(positions, START, weights=votes, method="inverted_cdf")
    for _ in range(STEPS):
        inside &= votes > 0
        centre = float(np.average(positions[inside], weights=counts[inside]))
        freedom = max(inside.sum() - 1, 1)
        spread = max(least, (counts[inside] @ (positions[inside] - centre) ** 2 / freedom) ** 0.5)
        error = spread * np.sqrt(1 / counts + 1 / counts[inside].sum())
        inside = positions - centre <= special.stdtrit(freedom, PREDICTED) * error
    return centre, spread
