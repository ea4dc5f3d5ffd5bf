"""What private screening could have seen. It follows from the noisy replies, and costs nothing."""

from dataclasses import dataclass

import numpy as np

from flwr_robust.methods.linear.private.messages import FEATURE_PART, FEATURES
from flwr_robust.methods.linear.private.statistics import REACH, ErrorRates, Tallies, client_weights
from flwr_robust.methods.reach import POWER_MARGIN, least_share
from flwr_robust.schema import Array

SURE = 3.0
"""A count is taken to be real if it is this many deviations of its noise."""
WITNESSES = 0.2
"""A class is judged if this share of it lies outside its two largest holders."""
SWAMPED = 0.5
"""Wrong labels that add this much to a class can teach the classifier that they are right."""
BLURRED = 0.25
"""Noise has spoilt the classifier if it is this share of the variance between class means."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the classifier and the error rates were learnt from."""

    clients: int
    totals: Array
    """Each class's pooled count."""
    errors: Array
    """Each class's error rate at ordinary clients, not shrunk."""
    witnessed: Array
    """By how many samples each class exceeds `WITNESSES`, give or take `noise`."""
    noise: float
    blurred: bool

    @classmethod
    def of(cls, norm: ErrorRates, tallies: Tallies, means: Array, pool_sigma: float) -> "Evidence":
        weights = client_weights(tallies.sizes)
        cells, pooling = weights[:, None] * tallies.counts, float(np.linalg.norm(weights))
        totals = np.maximum(cells.sum(axis=0), 1)
        others = np.sort(cells, axis=0)[:-2].sum(axis=0)
        noise = pooling * tallies.count_noise
        right, wrong = np.tensordot(weights * (norm.excess(tallies) <= REACH), tallies.by_class, 1)
        errors = np.clip(wrong / np.maximum(right + wrong, 1), 0, 1)

        # Features have a norm of at most 1, which bounds the variance both between classes and
        # within them. The noise must outweigh the sampling error too, or less would not help.
        mix = totals / totals.sum()
        error = mix @ (FEATURES * (pooling * pool_sigma / FEATURE_PART / totals) ** 2)
        between = min(1, mix @ ((means - mix @ means) ** 2).sum(axis=1))
        blurred = bool(error > max(BLURRED * between, mix @ (1 / totals)))
        return cls(len(cells), totals, errors, others - WITNESSES * totals, noise, blurred)

    @property
    def judged(self) -> Array:
        return np.asarray(self.witnessed > SURE * self.noise)

    def youden(self, norm: ErrorRates) -> float:
        """Return J = 1 - sum(e_c) / (K - 1) over the K judged classes, at its low end.

        It is zero for a classifier that guesses, and 1 for one that never errs.
        """
        judged = self.judged
        errors = max(self.errors[judged].sum(), (norm.rate + norm.departures[judged]).sum())
        deviation = np.linalg.norm(self.noise / 2**0.5 / self.totals[judged])
        return float(1 - (errors + POWER_MARGIN * deviation) / (judged.sum() - 1))

    def covered(self, tallies: Tallies) -> Array:
        """Return the share of each client's samples that lie in judged classes."""
        outside = tallies.unlisted + tallies.counts[:, ~self.judged].sum(axis=1)
        return np.asarray(np.clip(1 - outside / tallies.sizes, 0, 1))


def detectable(norm: ErrorRates, evidence: Evidence, tallies: Tallies, weights: Array) -> Array:
    """Return the least share of each client's labels that would be caught if wrong, or NaN.

    Of K judged classes with error rates e_c, a label that moves from class t to any other is
    disputed with chance 1 - e_t / (K - 1), where the mean of the others' e_c is expected. So it
    adds Youden's index J to the excess, whatever t is.

    The classifier learns from these clients by their `weights` w. So a labels that arrive in a
    class of N samples drag its mean along, and count as a N / (N + w a). A class that the client
    could swamp, with w a above SWAMPED N, does not count at all.

    Then z = J sum(a) / deviation must pass the threshold T by POWER_MARGIN times
    sqrt(1 + 1 / m + T^2 / 2m), since the rate and the scale are estimated from m clients.
    """
    judged, clients = evidence.judged, evidence.clients
    if (others := judged.sum() - 1) < 1:
        return np.full(len(weights), np.nan)
    gain = evidence.youden(norm) / norm.deviation(tallies)
    needed = norm.threshold + POWER_MARGIN * np.sqrt(1 + (1 + norm.threshold**2 / 2) / clients)

    # Sizes are taken at the low end, or noise would flatter the very clients that pass.
    sizes = np.maximum(tallies.sizes - POWER_MARGIN * tallies.size_noise, 0)
    covered = evidence.covered(tallies)
    held, totals = np.maximum(tallies.counts[:, judged], 1e-9), evidence.totals[judged]
    elsewhere = 1 - held / held.sum(axis=1, keepdims=True)
    movable = (sizes * covered * (covered > 0.5))[:, None] * elsewhere / others
    movable *= weights[:, None] * movable <= SWAMPED * totals

    def caught(share: Array) -> Array:
        arriving = share[:, None] * movable
        counted = (arriving * totals / (totals + weights[:, None] * arriving)).sum(axis=1)
        return np.asarray(gain * counted > needed)

    return least_share(caught, len(weights))
