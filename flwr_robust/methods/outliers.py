"""Robust location, scale and thresholds, which several methods use."""

import numpy as np
from scipy import special

from flwr_robust.schema import Array

CORE = 0.6
"""The share of clients, those closest together, that sets the centre and the scale."""

EFFICIENCY = 0.37
"""The scale is as uncertain as the standard deviation of this share of the clients."""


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
