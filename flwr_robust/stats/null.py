"""What honest sites' estimates look like, learnt from the sites, and when one stands out.

Site i's estimate is the usual value, plus an effect of its own, plus sampling error. The effect's
variance is tau^2 r_i, where r_i grows with how far the site's inputs are shifted.
"""

from typing import NamedTuple

import numpy as np

from flwr_robust.schema import Array
from flwr_robust.tuning import CALM, LEAST_SPREAD, MOST_FREEDOM, PRIOR_SITES, SPREAD_PER_SHIFT

_SPREADS = np.geomspace(0.1, 8, 40)[:, None]
"""The values of tau that are tried, as multiples of its prior."""
_STEPS = 8
_SPARED = 0.05


class Estimates(NamedTuple):
    """Many sites' `agreement.Estimate`, their shifts, and the variance of any noise on top."""

    value: Array
    size: Array
    variance: Array
    shift: Array
    noise: Array | float = 0.0


class Null(NamedTuple):
    """The `usual` value and its `error`, one record's `variance`, and tau as the `spread`.

    It was fitted to so many `sites`, whose median shift was `shift`.
    """

    usual: float
    error: float
    variance: float
    spread: float
    shift: float
    sites: float

    @classmethod
    def fit(cls, sites: Estimates, unit: float) -> "Null":
        """Fit the lowest two thirds, as poison only raises values, and all that are like them.

        tau has the highest restricted likelihood (Patterson and Thompson 1971) under a scaled
        inverse chi-squared prior. `unit` is by how much wholly wrong labels raise a value.
        """
        if (held := sites.size > 0).sum() < 2:
            return cls(0, np.inf, 1, unit, 0, 0)
        sites = Estimates(*(np.broadcast_to(each, held.shape)[held] for each in sites))
        value, size = sites.value, sites.size
        shift, weights = float(np.median(sites.shift)), np.minimum(size, 2 * np.median(size))
        prior = unit * float(np.hypot(LEAST_SPREAD, SPREAD_PER_SHIFT * shift))
        variance = float(np.average(sites.variance, weights=weights))
        z = cls(float(np.median(value)), 0, variance, prior, shift, 0).z(sites)
        calm = core = z <= np.sort(z)[max(1, int(np.ceil(2 * len(z) / 3)) - 1)]
        for _ in range(_STEPS):
            variance = (weights[calm] @ sites.variance[calm] + unit**2 / 2) / weights[calm].sum()
            sampling = variance / size + sites.noise
            total = (sampling + (prior * _SPREADS) ** 2 * _relative(sites.shift, shift))[:, calm]
            precision = (1 / total).sum(axis=1)
            usual = (value[calm] / total).sum(axis=1) / precision
            cost = ((value[calm] - usual[:, None]) ** 2 / total + np.log(total)).sum(axis=1)
            cost += np.log(precision) + PRIOR_SITES * (_SPREADS**-2 + 2 * np.log(_SPREADS))[:, 0]
            best = cost.argmin()
            spread = prior * _SPREADS[best, 0]
            # Sites that are easier than the classifier expects do not make the others wrong.
            null = cls(
                max(usual[best], 0), 1 / precision[best], variance, spread, shift, calm.sum()
            )
            calm = core | (null.z(sites) < CALM)
        return null

    def deviation(self, sites: Estimates) -> Array:
        """The sampling variance is taken a third of the way from the usual to the site's own.

        That matches a likelihood-ratio test to second order (Cressie and Read 1984).
        """
        variance = (2 * self.variance + np.maximum(sites.variance, self.variance)) / 3
        sampling = variance / np.maximum(sites.size, 1e-9) + sites.noise
        return np.asarray(np.sqrt(sampling + self._between(sites) + self.error))

    def z(self, sites: Estimates) -> Array:
        return np.asarray((sites.value - self.usual) / self.deviation(sites))

    def freedom(self, sites: Estimates) -> Array:
        """Return the degrees of freedom of z's t distribution (Satterthwaite 1946)."""
        share = self._between(sites) / self.deviation(sites) ** 2
        return np.asarray(1 / (share**2 / (self.sites - 1 + 2 * PRIOR_SITES) + 1 / MOST_FREEDOM))

    def tail(self, sites: Estimates) -> Array:
        """Return the chance that an honest site's estimate is as high."""
        from scipy.special import stdtr  # slow to import, and no node needs it

        return np.asarray(stdtr(self.freedom(sites), -self.z(sites)))

    def reach(self, sites: Estimates, unit: Array | float, level: float) -> Array:
        """Return the share of wrong labels whose tail would be below `level` nine times in ten.

        It is no less than the 99% upper confidence bound on the share that the site has.
        """
        from scipy.special import ndtri, stdtrit

        unit = np.maximum(unit, 1e-9)
        share = np.zeros(len(sites.value))
        for _ in range(3):  # wrong labels add to the variance
            added = np.minimum(unit, 1) ** 2 * np.minimum(share, 0.5) * (1 - np.minimum(share, 0.5))
            wrong = sites._replace(variance=self.variance + added)
            needed = -stdtrit(self.freedom(wrong), level) * self.deviation(wrong)
            actual = self.deviation(wrong._replace(variance=self.variance + 3 * added))
            share = (needed + ndtri(0.9) * actual) / unit
        bound = (sites.value - self.usual + ndtri(0.99) * self.deviation(sites)) / unit
        return np.asarray(np.maximum(share, bound))

    def _between(self, sites: Estimates) -> Array:
        return np.asarray(self.spread**2 * _relative(sites.shift, self.shift))


def spared(tails: Array, removable: Array) -> Array:
    """Return the tails, with those that are not `removable` raised above any level of `step_up`."""
    return np.where(removable, tails, np.maximum(tails, _SPARED))


def step_up(tails: Array, rate: float) -> float:
    """Return the level at which to reject, by the rule of Benjamini and Hochberg (1995).

    It is Bonferroni's while nobody stands out, and rises as more do.
    """
    levels = np.minimum(rate * np.arange(1, len(tails) + 1) / len(tails), _SPARED)
    return float(levels[np.flatnonzero(np.sort(tails) < levels).max(initial=0)])


def sureness(tails: Array, level: float) -> Array:
    """Return scores that are 1 at the level, and grow like a normal z beyond it."""
    return np.asarray(np.sqrt(np.log(np.clip(2 * tails, 1e-300, 1)) / np.log(2 * level)) + 0.0)


def _relative(shift: Array, usual: float) -> Array:
    return np.asarray(0.5 + 0.5 * (shift**2 + 0.01) / (usual**2 + 0.01))
