"""Judging clients by the error rate of the federation's own classifier on their samples."""

from dataclasses import dataclass

import numpy as np

from flwr_robust.methods.linear.discriminator import Classifier
from flwr_robust.methods.linear.private.messages import CLASS_PART, TOTAL_PART
from flwr_robust.methods.outliers import CORE, step_up_threshold
from flwr_robust.schema import Array

NATURAL_SPREAD = 0.03
"""Honest clients' error rates differ by about this much, however many samples they have."""
REACH = 2.5
"""Clients within this many deviations count as ordinary when the rates are refitted."""


def client_weights(sizes: Array) -> Array:
    """Return weights under which no client counts for more than twice the median."""
    return np.asarray(np.minimum(1, 2 * np.median(sizes) / sizes))


def class_means(counts: Array, sums: Array) -> Array:
    """Pool noisy (client, class) counts and sums."""
    weights = client_weights(np.maximum(counts.sum(axis=1), 1))
    return np.asarray(np.tensordot(weights, sums, 1) / np.maximum(weights @ counts, 1)[:, None])


def nearest_mean(means: Array) -> Classifier:
    """Discriminant analysis with the identity for a covariance: logit_c = m_c.x - |m_c|^2 / 2."""
    return Classifier(means, -(means**2).sum(axis=1) / 2, np.ones(len(means), bool))


@dataclass(frozen=True, eq=False)
class Tallies:
    """Noisy counts by client and outcome, right or wrong: in `total`, and `by_class`."""

    total: Array
    by_class: Array
    sigma: float

    @property
    def sizes(self) -> Array:
        return np.asarray(np.maximum(self.total.sum(axis=1), 1))

    @property
    def size_noise(self) -> float:
        return float(2**0.5 * self.sigma / TOTAL_PART)

    @property
    def counts(self) -> Array:
        """How many samples each client has of each class, give or take `count_noise`."""
        return np.asarray(self.by_class.sum(axis=1))

    @property
    def count_noise(self) -> float:
        return float(2**0.5 * self.sigma / CLASS_PART)

    @property
    def unlisted(self) -> Array:
        """How many have a label that is not in the schema. They are disputed, but in no class."""
        return np.asarray(self.total[:, 1] - self.by_class[:, 1].sum(axis=1))


@dataclass(frozen=True, eq=False)
class ErrorRates:
    """The ordinary error rate, each class's departure from it, and the spread around them."""

    rate: float
    departures: Array
    scale: float = 1.0
    threshold: float = 1.0

    @classmethod
    def fit(cls, tallies: Tallies, false_removal_rate: float) -> "ErrorRates":
        """Start from the clients with the fewest errors, and take in all who are like them."""
        rates = tallies.total[:, 1] / tallies.sizes
        ordinary = rates <= np.quantile(rates, CORE, method="higher")
        for _ in range(10):
            fitted = cls._of(tallies, ordinary)
            z = fitted.excess(tallies)
            scale = max(1.0, float(np.sqrt(np.mean(z[ordinary] ** 2))))
            ordinary = z <= max(REACH * scale, np.median(z))
        # Only an excess of errors counts, so the two-sided threshold gets twice the rate.
        threshold = step_up_threshold(z / scale, 2 * false_removal_rate)
        return cls(fitted.rate, fitted.departures, scale, threshold)

    @classmethod
    def _of(cls, tallies: Tallies, ordinary: Array) -> "ErrorRates":
        sizes = tallies.sizes
        weights = ordinary * client_weights(sizes)
        rate = float(np.clip(weights @ tallies.total[:, 1] / (weights @ sizes), 0.01, 0.99))
        right, wrong = np.tensordot(weights, tallies.by_class, 1)
        held = np.maximum(right + wrong, 0)
        noise = (weights @ weights) * (tallies.sigma / CLASS_PART) ** 2
        # Shrunk towards zero where noise outweighs a departure of 0.2.
        return cls(rate, (wrong - rate * held) * held / (held**2 + noise / 0.2**2))

    def excess(self, tallies: Tallies) -> Array:
        """Return how many deviations each client's errors lie above those of its label mix."""
        expected = self.rate * tallies.sizes + tallies.counts @ self.departures
        return np.asarray((tallies.total[:, 1] - expected) / self.deviation(tallies))

    def deviation(self, tallies: Tallies) -> Array:
        """Return how much an honest client's errors vary, by sampling, by nature and by noise."""
        sizes, rate = tallies.sizes, self.rate
        noise = (rate**2 + (1 - rate) ** 2) / TOTAL_PART**2
        noise += 2 * (self.departures @ self.departures) / CLASS_PART**2
        variance = sizes * rate * (1 - rate) + (NATURAL_SPREAD * sizes) ** 2
        return np.asarray(self.scale * np.sqrt(variance + noise * tallies.sigma**2))
