"""Columns' centres and scales from noisy totals, with no scale known beforehand.

A histogram on fixed bins, one for each sign and power of two, gives rough scales. Sums of values
that those have standardised and clipped then give good ones.
"""

import numpy as np

from flwr_robust.arrays import Values, as_type, library
from flwr_robust.schema import MAX_MAGNITUDE, Array

_LOWEST, _HIGHEST = -40, 100
_OCTAVES = 0.7 * 2.0 ** np.arange(_LOWEST + 1, _HIGHEST + 1)
CENTRES = np.r_[-_OCTAVES[::-1], 0, _OCTAVES]
"""The middle of each bin."""
_CLEAR = 5.5
"""In deviations. A false bin would give a column an absurd scale, and bins are many."""
CLIP = 4.0
UNKNOWN = MAX_MAGNITUDE
"""The scale of a column that too few records fill. It standardises every value to zero."""


def bins(values: Values) -> Values:
    """Return each value's index in `CENTRES`."""
    xp = library(values)
    octave = xp.frexp(values)[1].clip(_LOWEST, _HIGHEST) - _LOWEST
    return len(_OCTAVES) + as_type(xp.sign(values), "int64") * octave


def rough_scales(histograms: Array, noise: float) -> tuple[Array, Array]:
    """Return each row's median, and the median distance from it of the values that are not zero.

    A bin counts only if it stands clear of the `noise`, alone or with its two neighbours.
    """
    others = histograms * (CENTRES != 0)
    windows = others + np.roll(others, 1, axis=1) + np.roll(others, -1, axis=1)
    clear = (histograms > _CLEAR * noise) | (windows > _CLEAR * noise * np.sqrt(3))
    counts = np.where(clear, histograms.clip(0), 0)
    centre = np.where(
        counts.any(axis=1), _median(np.broadcast_to(CENTRES, counts.shape), counts), 0
    )
    counts = counts * (CENTRES != 0)
    distance = _median(np.abs(CENTRES - centre[:, None]), counts)
    scale = np.maximum(distance, np.abs(centre) / 4)  # no finer than the median's own bin
    return centre, np.where(counts.any(axis=1), np.minimum(scale, UNKNOWN), UNKNOWN)


def moments(rough: Values, own_mean: Values) -> Values:
    """Return what roughly standardised values add to `fine_scales`, along a new second axis."""
    values = rough.clip(-CLIP, CLIP)
    distances = abs(values - own_mean).clip(max=CLIP)
    return library(values).stack([values, distances, values**2 / CLIP], axis=1)


def fine_scales(
    centre: Array, scale: Array, sums: Array, count: Array, noise: float
) -> tuple[Array, Array]:
    """Correct the rough scales by the sums of `moments` over each column's `count` of records.

    Noise hides a small variance, but not the mean distance from a site's own mean, which for a
    normal distribution is 0.8 deviations. The larger of the two estimates is taken.
    """
    (mean, distance, square), error = sums / count, noise / count
    variance = CLIP * (square - 2 * error) - mean**2
    spread = np.maximum(np.sqrt(variance.clip(0)), np.maximum(distance / 0.8, 3 * error)).clip(0.01)
    known = scale < UNKNOWN
    shift = np.where(known & (np.abs(mean) > 3 * error), mean, 0)
    return centre + shift * scale, np.where(known, np.minimum(spread * scale, UNKNOWN), UNKNOWN)


def _median(values: Array, weights: Array) -> Array:
    order = np.argsort(values, axis=1, kind="stable")
    cumulative = np.take_along_axis(weights, order, 1).cumsum(axis=1)
    middle = (cumulative >= cumulative[:, -1:] / 2).argmax(axis=1)
    return np.asarray(np.take_along_axis(values, order, 1)[np.arange(len(values)), middle])
