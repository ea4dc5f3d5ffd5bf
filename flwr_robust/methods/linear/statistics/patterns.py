"""Two tests for what does not belong in a class at all, such as a backdoor's trigger."""

import numpy as np

from flwr_robust.methods.linear.statistics.calibration import calibrate
from flwr_robust.methods.linear.statistics.evidence import (
    TAIL,
    Evidence,
    deviation,
    style_allowance,
)
from flwr_robust.methods.linear.statistics.projections import Projections

LEAST_SHIFT = 1.5
"""The smallest shift of a cell along a split that counts, in deviations of one sample."""
LEAST_MASS = 5.5
"""A shift times its cell's count, in the usual split's deviations, that one odd sample can make."""

LEAST_SURPLUS = 2.5
"""The smallest surplus of squared distance that counts, as a multiple of a usual cell's..."""
LEAST_DISTANCE = 0.05
"""...and of one sample's."""
LEAST_TOTAL = 20
"""A surplus times its cell's count that one odd sample can make."""
STYLE = 3
"""How many times the usual squared distance a client's own style may excuse."""


def marked(cells: Projections, level: float) -> Evidence:
    """Is one of a client's classes far out along a direction in which that class splits?

    Honest classes split too, by style or subtype. But styles form a continuum, which widens the
    scale, and a rare subtype falls to clients a sample at a time.
    """
    directions = cells.split.shape[1]
    groups = (cells.label[:, None] * directions + np.arange(directions)).ravel()
    shifts = cells.split.ravel()
    sizes, votes = cells.size.repeat(directions), cells.vote.repeat(directions)
    split = calibrate(shifts, sizes, votes, groups, reach=3.5, borrow=0.5)
    threshold = style_allowance(cells) * split.critical(level / np.sum(votes > 0))
    scores = np.minimum(split.z / threshold, split.effect / LEAST_SHIFT)

    usual = deviation((cells.split[:, 0] * np.sqrt(cells.size))[cells.vote > 0])
    mass = shifts * sizes / (LEAST_MASS * usual)
    outlying = (scores > 1) & (votes > 0)
    for group in np.unique(groups[outlying]):  # a group's members answer for each other
        rows = groups == group
        mass[rows] = np.maximum(mass[rows], np.median(mass[rows & outlying]))
    scores = np.minimum(scores, mass).reshape(-1, directions).max(axis=1)
    return Evidence(cells.worst(scores), split.z.reshape(-1, directions).max(axis=1))


def strange(cells: Projections, level: float) -> Evidence:
    """Is one of its classes far from the others', in any direction? This needs no accomplice."""
    siblings = np.maximum(cells.total(np.ones_like(cells.size))[cells.client] - 1, 1)
    excess = np.log(cells.distance / cells.usual + 1e-12)
    style = (cells.total(excess)[cells.client] - excess) / siblings
    excess -= np.clip(style, 0, np.log(STYLE))
    far = calibrate(excess, cells.size, cells.vote, cells.label)
    surplus = np.maximum(np.expm1(excess), 0)
    hurdles = [
        far.z / (TAIL * far.critical(level / np.sum(cells.vote > 0))),
        np.sqrt(surplus / LEAST_SURPLUS),
        np.sqrt(surplus / cells.precision / LEAST_DISTANCE),
        np.sqrt(surplus * cells.size / LEAST_TOTAL),
    ]
    return Evidence(cells.worst(np.min(hurdles, axis=0)), far.z)
