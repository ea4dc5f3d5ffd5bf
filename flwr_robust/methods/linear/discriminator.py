"""What the server sends to be applied to single samples: a classifier, and suspect patterns."""

from dataclasses import dataclass
from statistics import median

import numpy as np

from flwr_robust.schema import Array

WRONG_ODDS = 0.5
"""The prior odds of a wrong label that `doubt` assumes: a third of a poisoned client's."""
MARGIN = 2.5
"""Logits are scaled so that a margin between two classes varies by this much within a class."""
QUIET, LOUD = 4.0, 7.0
"""A sample carries nothing up to QUIET deviations along a pattern, and is a carrier from LOUD."""
FAINT = 2.0
"""Where a pattern is known, what lies this many deviations along it is not taken for clean."""
USUAL_LOUDNESS = 1.5
"""How far along their classes' patterns a client's typical samples lie, at most, if it is usual."""


@dataclass(frozen=True, eq=False)
class Classifier:
    """A row of `weights` for each class. Only those that it has seen are `known`."""

    weights: Array
    bias: Array
    known: Array
    temperature: float = 1.0
    """Divided by this, the logits are log likelihoods."""

    @classmethod
    def scaled(cls, weights: Array, bias: Array, known: Array, variances: Array) -> "Classifier":
        """Set the `MARGIN`, given the variance of each log likelihood within a class."""
        scale = MARGIN / max(np.sqrt(2 * np.mean(variances[known])), 1e-3)
        weights, bias = ((scale * values).astype(np.float32) for values in (weights, bias))
        return cls(weights, bias, known, float(scale))

    def logits(self, content: Array) -> Array:
        return np.where(self.known, content @ self.weights.T + self.bias, -np.inf)

    def doubt(self, content: Array) -> Array:
        """Return, for each sample and class, the chance that this label would be wrong.

        A right label has the likelihood p(y | x), and a wrong one the mean of the other classes'.
        """
        logits = self.logits(content)
        right = np.exp(logits - logits.max(axis=1, keepdims=True))
        right /= right.sum(axis=1, keepdims=True)
        wrong = WRONG_ODDS * (1 - right) / max(self.known.sum() - 1, 1)
        return np.asarray(wrong / (wrong + right))


@dataclass(frozen=True, eq=False)
class Patterns:
    """Directions in texture along which part of a class may lie, in units of its own spread.

    Each was found in one half of the samples of class `labels`, and applies to the other,
    `halves`. `centres` has each class's usual position along each.
    """

    directions: Array
    centres: Array
    labels: Array
    halves: Array

    def loudness(self, texture: Array, labels: Array) -> Array:
        """Return how far each sample lies along each direction, from the usual for its class."""
        return np.asarray(texture @ self.directions.T - self.centres[labels])

    def carried(self, loudness: Array, labels: Array, halves: Array) -> Array:
        """Return how surely each of a client's samples carries what its other classes lack."""
        unseen = halves[:, None] == self.halves
        inside = unseen & (labels[:, None] == self.labels)
        outside = unseen & ~inside
        loudness = loudness / _allowance(np.abs(loudness) * inside, labels)[:, None]
        carried = np.clip((loudness - QUIET) / (LOUD - QUIET), 0, 1)
        own = (carried * inside).sum(axis=0) / np.maximum(inside.sum(axis=0), 1)
        # A quarter of a carrier is added, since few samples cannot show that a pattern is absent.
        rest = ((carried * outside).sum(axis=0) + 0.25) / (outside.sum(axis=0) + 1)
        surplus = 1 - rest / np.maximum(own, rest)
        return np.asarray((carried * inside * surplus).max(axis=1, initial=0))


def _allowance(distances: Array, labels: Array) -> Array:
    """Return, for each sample, by how much its client's other classes are louder than is usual.

    A site that is far out in every class is another kind of site, and not a carrier.
    """
    furthest, allowance = distances.max(axis=1, initial=0), np.ones(len(labels))
    tested = np.unique(labels[furthest > 0])
    if not len(tested):
        return allowance
    typical = [median(furthest[(labels == label) & (furthest > 0)].tolist()) for label in tested]
    others = np.where(np.eye(len(tested)), USUAL_LOUDNESS, typical)
    by_class = np.maximum(np.quantile(others, 0.75, axis=1) / USUAL_LOUDNESS, 1)
    held = np.isin(labels, tested)
    allowance[held] = by_class[np.searchsorted(tested, labels[held])]
    return allowance
