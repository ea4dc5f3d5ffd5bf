"""Two tests for wrong labels, and two for triggers and other foreign data.

A test scores each client, and a score above 1 removes it. To pass 1, a deviation must be both
significant and large: given enough samples, any difference between honest clients is significant.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from flwr_robust.methods.linear.statistics.calibration import Calibrated, calibrate
from flwr_robust.methods.linear.statistics.projections import Projections
from flwr_robust.schema import Array

TAIL = 1.3
"""Raises the threshold of a statistic that one odd but honest sample can dominate."""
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
LEAST_LEAN = 0.25
"""The smallest lean that counts, in standard deviations of one sample."""
GROUP_SHARE = 0.06
"""So many clients making the same confusions are an attack, and lower the threshold."""
CONVICTED = 0.03
"""The trust of a client whose last score was about 1."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """A test's score for each client, and a z-score for each cell to say where it came from."""

    scores: Array
    cells: Array


def style_allowance(cells: Projections) -> float:
    """Raise a threshold where honest clients have styles, since some styles are rare and extreme.

    They do if their differences take over a quarter off a cell's size. Few clients cannot show it.
    """
    kept = np.median((cells.precision / cells.size)[cells.trust > 0])
    return 1.4 if kept < 0.75 and cells.members.sum() >= 30 else 1.0


def deviation(values: Array) -> Array:
    """Return a robust standard deviation, along the first axis, of values centred on zero."""
    return np.asarray(1.4826 * np.median(np.abs(values), axis=0) + 1e-12)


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


def mislabelled(cells: Projections, level: float) -> Evidence:
    """Do a client's samples lean towards other classes than their own, whichever they are?"""
    votes = cells.vote * cells.trust**0.25  # suspects count for less
    lean = calibrate(cells.toward.mean(axis=1), cells.size, votes, cells.label)
    pooled = _pool(cells, lean.effect, lean.precision, np.ones_like(votes), reach=2.5)
    threshold = pooled.critical(level / cells.members.sum())
    return Evidence(np.minimum(pooled.z / threshold, pooled.effect / LEAST_LEAN), lean.z)


def relabelled(cells: Projections, level: float, general: Array, pattern: Array) -> Evidence:
    """Do they lean towards the very classes that other suspects' samples lean towards?

    Suspects point out the confusions, and the confusions point out suspects, in turn.
    `general` and `pattern` are the clients' scores on the other tests.
    """
    members = cells.members.sum()
    if 2 * members < len(cells.by_class):  # the errors of so many means would pass for confusions
        return Evidence(np.zeros(cells.clients), np.zeros_like(cells.size))
    leans, root = _leans(cells), np.sqrt(cells.precision)
    overall = leans.mean(axis=1) / deviation(leans[cells.trust > 0].mean(axis=1))
    z = np.maximum(
        cells.total(overall * root) / np.sqrt(cells.total(cells.precision) + 1e-12),
        cells.worst(leans.max(axis=1)) - 1.5,  # the largest of many is higher by chance
    )
    for _ in range(4):
        suspicion = cells.members * expit(3 * (z - 2))
        aimed, gain = _aim(cells, leans, suspicion[cells.client] * root)
        pooled = _pool(cells, aimed / root, cells.precision, gain, reach=2)
        z = pooled.z

    threshold = TAIL * style_allowance(cells) * pooled.critical(level / members)
    # An attack is a group that outnumbers its own fringe, unlike the tail of honest styles.
    unexplained = cells.members & (pattern <= np.maximum(1, z / threshold))
    group = unexplained & (z > pooled.critical(level / 4))
    fringe = unexplained & ~group & (z > 2)
    if group.sum() >= max(4, GROUP_SHARE * members, fringe.sum()):
        # Cut where a client becomes likelier to be one of the group, within reason.
        expected = np.sqrt(cells.total(cells.precision * gain**2)) + 1e-9
        expected *= np.median(z[group] / expected[group])
        free = cells.members & (np.maximum(general, pattern) <= 1)
        odds = (1 + free.sum()) / (1 + np.sum(group & free))
        even = expected / 2 + np.log(odds) / expected
        threshold = np.clip(even, pooled.critical(2 * level), threshold)
    return Evidence(np.minimum(z / threshold, pooled.effect / LEAST_LEAN), aimed)


def _leans(cells: Projections) -> Array:
    """Return a z-score for each cell's lean towards each class.

    A wrong label lands on the line to its true class. A rare style that only happens to lean
    that way is unusual in other directions too, and is discounted by as much.
    """
    distance, usual = np.array([cells.distance, cells.usual], np.float32)[..., None]
    leans = cells.toward / np.sqrt(np.maximum((distance - cells.toward**2) / usual, 1))
    scales = np.zeros_like(leans)
    for rows in cells.by_class:
        trust = cells.trust[rows]
        peers = rows[trust >= min(CONVICTED, np.median(trust[trust > 0]))]
        leans[rows] -= np.median(leans[peers], axis=0)
        leans[rows] *= np.sqrt(cells.precision[rows, None])
        scales[rows] = deviation(leans[peers])
    return np.asarray(leans / np.maximum(scales, np.median(scales[cells.trust > 0])))


def _aim(cells: Projections, leans: Array, say: Array) -> tuple[Array, Array]:
    """Return each cell's lean towards the class that the others' favour, and their mean lean."""
    aimed, gain = np.zeros((2, len(leans)))
    chance = np.sqrt(2 * np.log(len(cells.by_class)))  # the largest of so many z-scores
    for rows in cells.by_class:
        own = say[rows, None] * leans[rows]
        terms = say[rows] * [say[rows], np.sqrt(cells.precision[rows])]
        energy, mass = np.maximum(terms.sum(axis=1, keepdims=True) - terms, 1e-9)
        others = (own.sum(axis=0) - own) / np.sqrt(energy)[:, None]
        aimed[rows] = leans[rows, others.argmax(axis=1)]
        gain[rows] = np.maximum(others.max(axis=1) - chance, 0.01) * np.sqrt(energy) / mass
    return aimed, gain


def _pool(
    cells: Projections, effect: Array, precision: Array, gain: Array, *, reach: float
) -> Calibrated:
    """Average each client's cells, weighted by the `gain` expected of poison, and calibrate."""
    weight = precision * gain
    total = cells.total(weight) + 1e-12
    sizes = total**2 / (cells.total(weight * gain) + 1e-12)
    values, votes = cells.total(weight * effect) / total, 1.0 * cells.members
    return calibrate(values, sizes, votes, np.zeros(len(votes), int), reach=reach, least=1)
