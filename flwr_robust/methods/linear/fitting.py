"""The clients' group means, and fitting the classifier to them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from flwr_robust.methods.linear import words
from flwr_robust.methods.linear.discriminator import Classifier
from flwr_robust.methods.linear.messages import GroupMeans, halves, is_wide
from flwr_robust.methods.linear.null import capped
from flwr_robust.schema import Array

HOLDERS = 3
"""A class is judged if so many clients hold it: of two who disagree, either could be right."""
RIDGE = 0.5
"""A covariance's ridge, relative to its mean variance, with as many groups as features."""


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
