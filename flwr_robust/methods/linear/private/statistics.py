"""Judging clients by the error rate of the federation's own classifier on their samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flwr_robust.methods.base import Finding
from flwr_robust.methods.linear.private.messages import CLASS_PART, TOTAL_PART
from flwr_robust.methods.outliers import CORE, step_up_threshold
from flwr_robust.schema import Array
from flwr_robust.verdict import Reason

NATURAL_SPREAD = 0.03
"""Honest clients' error rates differ by about this much, however many samples they have."""
REACH = 2.5
"""Clients within this many deviations count as ordinary when the rates are refitted."""

USUAL = Reason("ordinary", "Its labels are disputed as rarely as the others'.")
MANY_ERRORS = Reason(
    "wrong-labels",
    "About {rate:.0%} of its samples resemble another class than their label's, "
    "against {usual:.0%} usually, most of all those labelled {label}.",
)


def class_means(counts: Array, sums: Array) -> Array:
    """Pool noisy (client, class) counts and sums. No client weighs more than twice the median."""
    sizes = np.maximum(counts.sum(axis=1), 1)
    weights = np.minimum(1, 2 * np.median(sizes) / sizes)
    return np.asarray(np.tensordot(weights, sums, 1) / np.maximum(weights @ counts, 1)[:, None])


@dataclass(frozen=True, eq=False)
class Tallies:
    """Noisy counts by client and outcome, right or wrong: in `total`, and `by_class`."""

    total: Array
    by_class: Array
    sigma: float

    @property
    def sizes(self) -> Array:
        return np.asarray(np.maximum(self.total.sum(axis=1), 1))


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
        weights = ordinary * np.minimum(1, 2 * np.median(sizes) / sizes)
        rate = float(np.clip(weights @ tallies.total[:, 1] / (weights @ sizes), 0.01, 0.99))
        right, wrong = np.tensordot(weights, tallies.by_class, 1)
        held = np.maximum(right + wrong, 0)
        noise = (weights @ weights) * (tallies.sigma / CLASS_PART) ** 2
        # Shrunk towards zero where noise outweighs a departure of 0.2.
        return cls(rate, (wrong - rate * held) * held / (held**2 + noise / 0.2**2))

    def excess(self, tallies: Tallies) -> Array:
        """Return how many deviations each client's errors lie above those of its label mix."""
        sizes, rate = tallies.sizes, self.rate
        expected = rate * sizes + tallies.by_class.sum(axis=1) @ self.departures
        noise = (rate**2 + (1 - rate) ** 2) / TOTAL_PART**2
        noise += 2 * (self.departures @ self.departures) / CLASS_PART**2
        variance = sizes * rate * (1 - rate) + (NATURAL_SPREAD * sizes) ** 2
        spread = np.sqrt(variance + noise * tallies.sigma**2)
        return np.asarray((tallies.total[:, 1] - expected) / (self.scale * spread))

    def judge(self, tallies: Tallies, labels: Sequence[str]) -> list[Finding]:
        """Return a finding for each client. A score above 1 removes it."""
        scores = np.maximum(self.excess(tallies), 0) / self.threshold
        rates = np.clip(tallies.total[:, 1] / tallies.sizes, 0, 1)
        surplus = tallies.by_class[:, 1] - tallies.by_class.sum(axis=1) * (
            self.rate + self.departures
        )

        def finding(score: float, rate: float, label: str) -> Finding:
            if score <= 1:
                return Finding(False, score, USUAL)
            reason = MANY_ERRORS.of(rate=rate, usual=self.rate, label=label)
            return Finding(True, score, reason, (label,))

        oddest = [labels[index] for index in surplus.argmax(axis=1)]
        return list(map(finding, scores.tolist(), rates.tolist(), oddest))
