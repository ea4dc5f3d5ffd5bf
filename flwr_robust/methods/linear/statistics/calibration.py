"""From measurements to z-scores, with the bulk of the clients as the yardstick.

A mean of n honest samples is taken to vary as scale^2 (1/n + 1/n0). The second term is what
honest clients differ by however many samples they have, as writers or hospitals do.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from flwr_robust.schema import Array

PRIOR = 4
"""A group's scale is drawn towards that of all groups as if by this many measurements."""


@dataclass(frozen=True, eq=False)
class Calibrated:
    """Measurements as `effect`s, in standard deviations of one sample, and how sure each is."""

    effect: Array
    precision: Array
    freedom: Array
    """The degrees of freedom behind each one's scale."""

    @property
    def z(self) -> Array:
        return np.asarray(self.effect * np.sqrt(self.precision))

    def critical(self, level: float) -> Array:
        """Return the z that an honest measurement exceeds with probability `level`."""
        distinct, index = np.unique(self.freedom, return_inverse=True)
        return np.asarray(-special.stdtrit(distinct, level)[index])


def precisions(sizes: Array, typical: float) -> Array:
    """Return 1 / (1/n + 1/n0), a row for each candidate n0 and a column for each size n."""
    return np.asarray(1 / (1 / sizes + 1 / (typical * 2.0 ** np.arange(3, -3, -1)[:, None])))


def calibrate(
    values: Array,
    sizes: Array,
    votes: Array,
    groups: Array,
    *,
    reach: float = 2.5,
    borrow: float = 0.8,
    least: float = 0.0,
) -> Calibrated:
    """Standardise means of `sizes` samples, of which poison can only have raised some.

    The bulk starts as the lower half, and grows to take in whatever lies within `reach` of its
    standard deviations. Each group has its own centre and scale, drawn towards those of all.
    No scale is below `borrow` times the typical group's, or below `least`.
    """
    voting = votes > 0
    candidates = precisions(sizes, np.median(sizes[voting]))
    precision = candidates[1]
    z = values * np.sqrt(precision)
    bulk = voting & (z <= max(0, np.quantile(z[voting], 0.5, method="higher")))
    # The variance that a normal distribution keeps when it is cut off at `reach`.
    density = np.exp(-(reach**2) / 2) / np.sqrt(2 * np.pi) / special.ndtr(reach)
    kept = 1 - reach * density - density**2

    def by_group(terms: Array, weights: Array, prior: float) -> Array:
        pull = prior * weights[bulk].mean()
        total = np.bincount(groups, weights * terms) + pull * np.average(terms, weights=weights)
        return np.asarray(total / (np.bincount(groups, weights) + pull))[groups]

    for step in range(12):
        weights = votes * bulk
        deviations = values - by_group(values, weights * precision, 2)
        if step >= 4:  # the bulk has had time to grow, so choose the likeliest n0
            fit = candidates[:, bulk]
            misfit = np.log(fit @ deviations[bulk] ** 2 + 1e-30) - np.log(fit).mean(axis=1)
            precision = candidates[np.argmin(misfit.round(6))]
        variance = by_group(precision * deviations**2, weights, PRIOR) / kept
        variance *= bulk.sum() / max(bulk.sum() - 1, 1)
        floor = least**2 * np.average(precision / sizes, weights=weights)
        floor = max(floor, borrow**2 * np.median(variance[voting]), 1e-12)
        effect = deviations / np.sqrt(np.maximum(variance, floor))
        z = effect * np.sqrt(precision)
        count = np.bincount(groups, bulk)
        freedom = count + np.minimum(PRIOR, bulk.sum() - count) + 2
        # A scale from few values is unsure, so the bulk reaches further.
        limit = special.stdtrit(freedom, special.ndtr(reach))[groups]
        bulk = voting & (z < limit) & (z > -2 * limit)
    return Calibrated(effect, precision, freedom[groups])
