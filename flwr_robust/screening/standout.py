"""Deciding which clients a trained discriminator sets apart."""

from statistics import NormalDist

import numpy as np

from flwr_robust.screening.arrays import Array
from flwr_robust.screening.variance import class_centres, mean_outputs

CORE = 0.6
"""The share of clients, those closest together, that sets the centre and the scale."""

MIN_SCALE = 0.02


def standout_scores(sums: Array, counts: Array) -> tuple[Array, Array]:
    """Return each client's distance from the majority, in deviations, and its oddest class."""
    residuals = sums - counts * class_centres(sums, counts, robust=True)
    values = mean_outputs(residuals, counts)
    centre, scale = shortest_interval(values)
    sizes = counts.sum(axis=1)
    allowance = np.sqrt(np.maximum(np.median(sizes) / sizes, 1))
    scores = np.abs(values - centre) / (max(scale, MIN_SCALE) * allowance)
    return scores, (residuals * np.sign(values - centre)[:, None]).argmax(axis=1)


def standout_threshold(clients: int, false_removal_rate: float) -> float:
    """Return the two-sided Bonferroni threshold."""
    return -NormalDist().inv_cdf(false_removal_rate / (2 * clients))


def shortest_interval(values: Array) -> tuple[float, float]:
    """Return the normal centre and scale that the shortest interval holding `CORE` implies."""
    ordered = np.sort(values)
    held = int(np.ceil(CORE * len(ordered)))
    widths = ordered[held - 1 :] - ordered[: len(ordered) - held + 1]
    start = int(widths.argmin())
    scale = widths[start] / (2 * NormalDist().inv_cdf(0.5 + CORE / 2))
    return float(np.median(ordered[start : start + held])), float(scale)
