"""Deciding which clients a trained discriminator sets apart."""

import numpy as np
from scipy import special

from flwr_robust.screening.arrays import Array
from flwr_robust.screening.variance import class_centres, mean_outputs

CORE = 0.6
"""The share of clients, those closest together, that sets the centre and the scale."""

EFFICIENCY = 0.37
"""The scale is as uncertain as the standard deviation of this share of the clients."""

MIN_SCALE = 0.02
"""Outputs lie in [0, 1]. With many samples any difference is significant, but not important."""
MIN_SAMPLE_SCALE = 0.2
"""The least spread assumed of one sample's output, though most clients may show none."""


def standout_scores(sums: Array, counts: Array, false_removal_rate: float) -> tuple[Array, Array]:
    """Return each client's score, which is over 1 if it stands out, and its oddest class."""
    residuals = sums - counts * class_centres(sums, counts, robust=True)
    # Training may put the odd samples above the rest in one class and below in another, and
    # they would cancel at a client that holds both. So turn every class's long tail upwards.
    residuals *= np.sign(((residuals / np.sqrt(np.maximum(counts, 1))) ** 3).sum(axis=0))
    values = mean_outputs(residuals, counts)
    centre, scale = shortest_interval(values)
    sizes = counts.sum(axis=1)
    allowance = np.sqrt(np.maximum(np.median(sizes) / sizes, 1))  # small clients are noisier
    scales = np.maximum(max(scale, MIN_SCALE) * allowance, MIN_SAMPLE_SCALE / np.sqrt(sizes))
    # Trained outputs are near 0 or 1, so one misjudged sample moves a mean by 1/n. Forgive it.
    distances = np.maximum(np.abs(values - centre) - 1 / sizes, 0) / scales
    oddest = (residuals * np.sign(values - centre)[:, None]).argmax(axis=1)
    return distances / step_up_threshold(distances, false_removal_rate), oddest


def step_up_threshold(distances: Array, rate: float) -> float:
    """Return Benjamini and Hochberg's two-sided threshold for distances in estimated deviations.

    It is Bonferroni's while nobody stands out, and falls as more do.
    """
    ranks = np.arange(1, len(distances) + 1)
    thresholds = -special.stdtrit(EFFICIENCY * len(ranks), rate * ranks / (2 * len(ranks)))
    passed = np.flatnonzero(np.sort(distances)[::-1] > thresholds)
    return float(thresholds[passed.max(initial=0)])


def shortest_interval(values: Array) -> tuple[float, float]:
    """Return the normal centre and scale that the shortest interval holding `CORE` implies."""
    ordered = np.sort(values)
    held = int(np.ceil(CORE * len(ordered)))
    widths = ordered[held - 1 :] - ordered[: len(ordered) - held + 1]
    start = int(widths.argmin())
    scale = widths[start] / (2 * special.ndtri(0.5 + CORE / 2))
    return float(np.median(ordered[start : start + held])), float(scale)
