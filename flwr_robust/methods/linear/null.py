"""The one robust estimator: what honest clients' mean scores look like, learnt from the clients.

Scores lie in [0, 1]. Arrays have a row for each client and a column for each thing measured,
usually a class. docs/method.md has the formulas.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from flwr_robust.schema import Array

START = 1 / 3
"""The fit starts from this lowest share of each column, as poison only raises scores."""
CORE = 0.6
"""This share of the clients always counts in full. An honest two thirds can fill it."""
GAP_ABOVE, GAP_BELOW = 2.0, 9.0
"""Outliers are scarce within so many deviations, or a wide null would pass for a narrow one
with outliers on both sides (Efron's zero assumption)."""
PRIOR_CLIENTS = 3
"""The spread between clients is drawn towards its prior as if by this many of them."""
SPREADS = np.geomspace(0.05, 6, 24)
STEPS = 24


@dataclass(frozen=True, eq=False)
class Scores:
    """How many samples were scored, and the means of their scores and of the squares."""

    count: Array
    mean: Array
    square: Array

    @classmethod
    def of(cls, count: Array, total: Array, squares: Array) -> "Scores":
        divisor = np.where(count > 0, count, np.inf)
        return cls(count, total / divisor, squares / divisor)

    def __getitem__(self, clients: Array) -> "Scores":
        return Scores(self.count[clients], self.mean[clients], self.square[clients])


@dataclass(frozen=True, eq=False)
class Null:
    """Each column's `mean` and `variance` of one honest score, and the `spread` between honest
    clients, as a standard deviation of log odds."""

    mean: Array
    variance: Array
    spread: Array

    @classmethod
    def fit(cls, scores: Scores, prior_spread: float, outlier_range: float) -> tuple["Null", Array]:
        """Return the null, and which clients are ordinary by it.

        Each column is a mixture of the null and of outliers, fitted by expectation maximisation.
        An outlier's z may be anywhere in a range `outlier_range` wide. A client counts as far as
        all its columns belong to the null.
        """
        held, sizes = scores.count > 0, capped(scores.count)
        holders, members = np.maximum(held.sum(axis=0), 1), held.any(axis=1)
        z = cls(*_moments(scores, sizes), np.array(prior_spread)).z(scores)
        ranked = np.sort(np.where(held, z, np.inf), axis=0)
        lowest = np.ceil(START * holders).astype(int) - 1
        weights: Array = 1.0 * (held & (z <= np.take_along_axis(ranked, lowest[None], 0)))
        outliers = np.full(len(holders), START)
        for step in range(STEPS):
            null = cls._of(scores, sizes, weights, prior_spread)
            odds = special.logit(outliers) + _outlying(null.z(scores), outlier_range)
            odds = np.where(held, odds, -np.inf)
            outliers = np.clip(special.expit(odds).sum(axis=0) / holders, 1e-3, 1 - CORE)
            worst = odds.max(axis=1)
            core = worst <= np.quantile(
                worst[members] if members.any() else 0, CORE, method="inverted_cdf"
            )
            belonging = np.where(core, 1, special.expit(-worst) * (step > 0))
            previous, weights = weights, held * belonging[:, None]
            if step and np.abs(weights - previous).max() < 0.02:
                break
        return null, belonging > 0.5

    @classmethod
    def _of(cls, scores: Scores, sizes: Array, weights: Array, prior_spread: float) -> "Null":
        """Take moments, and then the spread of the highest posterior density."""
        mean, variance = _moments(scores, sizes * weights)
        inside = weights > 0.01
        column = np.nonzero(inside)[1]
        candidates = cls(mean[column], variance[column], SPREADS[:, None])
        _, deviance, inflation = candidates._compare(scores[inside])
        cost = (deviance + np.log(inflation)) @ weights[inside]
        cost += PRIOR_CLIENTS * ((prior_spread / SPREADS) ** 2 + 2 * np.log(SPREADS))
        clients = np.maximum(weights.sum(axis=0), 2)  # with few, the mean and spread are unsure
        return cls(mean, variance, SPREADS[cost.argmin()] * np.sqrt((clients + 1) / (clients - 1)))

    def z(self, scores: Scores) -> Array:
        """Return by how many standard deviations each mean is too high, or 0 without samples."""
        excess, deviance, _ = self._compare(scores)
        return np.asarray(np.sign(excess) * np.sqrt(deviance))

    def _compare(self, scores: Scores) -> tuple[Array, Array, Array]:
        """Return the excess, its deviance, and by how much the spread inflates its variance.

        Of all scores up to 1 with this mean and variance, one that takes two values has the
        heaviest upper tail (Hoeffding 1963, Theorem 3), so scores are rescaled to its 0 and 1.
        The client's are then set against as many ordinary ones as the spread is worth, in a
        G-test, which gives the deviance of a beta-binomial distribution.
        """
        headroom = 1 - self.mean
        width = self.variance + headroom**2
        usual = np.clip(self.variance / width, 1e-12, 1 - 1e-12)
        own = np.clip(usual + headroom * (scores.mean - self.mean) / width, 0, 1)
        worth, count = 1 / (self.spread**2 * usual * (1 - usual)), scores.count
        both = (worth * usual + count * own) / (worth + count)
        both = np.clip(both, 1e-15, 1 - 1e-15)
        deviance = 2 * (worth * _divergence(usual, both) + count * _divergence(own, both))
        return own - usual, np.where(count > 0, np.maximum(deviance, 0), 0), 1 + count / worth


def capped(counts: Array) -> Array:
    """Cap each column at twice the median of its holders, so that size buys no majority."""
    held = counts > 0
    middle = len(counts) - 1 - held.sum(axis=0) // 2
    return np.asarray(
        np.minimum(counts, 2 * np.take_along_axis(np.sort(counts, 0), middle[None], 0))
    )


def _outlying(z: Array, outlier_range: float) -> Array:
    """Return the log of the outliers' density over the standard normal one."""
    beyond_gap = -np.expm1(-((z / np.where(z > 0, GAP_ABOVE, GAP_BELOW)) ** 4))
    return np.asarray(np.log((beyond_gap + 1e-9) * np.sqrt(2 * np.pi) / outlier_range) + z**2 / 2)


def _moments(scores: Scores, weights: Array) -> tuple[Array, Array]:
    """Return each column's mean and variance, drawn towards all columns' by one event's worth."""
    count = weights.sum(axis=0)
    first, second = ((weights * values).sum(axis=0) for values in (scores.mean, scores.square))
    pooled_first, pooled_second = (
        (sums.sum() + 0.5) / (count.sum() + 1) for sums in (first, second)
    )
    prior = 1 / max(pooled_first, 1e-12)
    mean = (first + prior * pooled_first) / (count + prior)
    return mean, np.maximum((second + prior * pooled_second) / (count + prior) - mean**2, 1e-9)


def _divergence(p: Array, q: Array) -> Array:
    """Kullback and Leibler's, between two coins."""
    return np.asarray(special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q))
