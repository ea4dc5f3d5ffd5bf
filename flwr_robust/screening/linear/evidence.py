"""The four tests. Each gives every client a score, and removes it if that is above 1.

To pass 1, a deviation must be both significant and large: given enough samples, any difference
between honest clients is significant.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from flwr_robust.screening.arrays import Array
from flwr_robust.screening.linear.calibration import Calibrated, calibrate, precisions
from flwr_robust.screening.linear.projections import Projections

EM = 0.25
ES = 1.5
EL = 0.15
LM = 1.3
ALLOW = 3
SREACH = 3.5
SBORROW = 0.5
CREACH = 2.0
ZS = 2.0
STUD = 1.0
PF = 1.0
GATE = 0.05
NOM = 1.5


@dataclass(frozen=True, eq=False)
class Evidence:
    """A test's score for each client, and a z-score for each cell to say where it came from."""

    scores: Array
    cells: Array


def weigh(cells: Projections, clients: int, rate: float) -> dict[str, Evidence]:
    """Run every test, so that a federation without poison loses anyone with probability `rate`."""
    level = rate / 4
    excess, precision = _excess(cells)
    return {
        "mislabelled": _mislabelled(cells, clients, level),
        "relabelled": _relabelled(cells, clients, level, excess, precision),
        "marked": _marked(cells, clients, level),
        "strange": _strange(cells, clients, level, excess, precision),
    }


def _mislabelled(cells: Projections, clients: int, level: float) -> Evidence:
    """Do a client's samples lean towards classes other than their labels?"""
    lean = calibrate(cells.toward.mean(axis=1), cells.size, _wary_votes(cells), cells.label)
    pooled, members = _pool(cells, clients, lean.effect, lean.precision, np.ones(len(lean.z)), 2.5)
    return Evidence(
        np.minimum(pooled.z / pooled.critical(level / members), pooled.effect / EM), lean.z
    )


def _relabelled(
    cells: Projections, clients: int, level: float, excess: Array, precision: Array
) -> Evidence:
    """Do they lean towards the very classes that other suspects' samples lean towards?"""
    member = cells.trust > 0
    root = np.sqrt(precision)
    pairs = cells.toward * (root / np.exp(STUD * np.maximum(excess, 0) / 2))[:, None].astype(
        np.float32
    )
    scales = np.zeros_like(pairs)
    groups = [cells.label == label for label in np.unique(cells.label)]
    for rows in groups:
        pairs[rows] -= root[rows, None] * np.median(
            (pairs[rows] / root[rows, None])[member[rows]], axis=0
        )
        scales[rows] = 1.48 * np.median(np.abs(pairs[rows & member]), axis=0)
    pairs /= np.maximum(scales, PF * np.median(scales[member]) + 1e-9)

    lean = pairs.mean(axis=1)
    lean /= 1.48 * np.median(np.abs(lean[member])) + 1e-9
    z = np.bincount(cells.client, lean * root, clients) / np.sqrt(
        np.bincount(cells.client, precision, clients) + 1e-9
    )
    z = np.maximum(z, _worst(cells, clients, pairs.max(axis=1)) - NOM)
    aimed, gain = np.zeros((2, len(root)))
    for _ in range(4):
        say = member * expit(3 * (z[cells.client] - 2)) * root
        for rows in groups:
            own = say[rows, None] * pairs[rows]
            norm = np.sqrt(np.sum(say[rows] ** 2) - say[rows] ** 2 + 1e-9)
            others = (own.sum(axis=0) - own) / norm[:, None]
            best = others.argmax(axis=1)
            index = np.arange(len(best))
            aimed[rows] = pairs[rows][index, best]
            gain[rows] = (
                np.maximum(others[index, best] - ZS, 0.01)
                * norm
                / (say[rows] @ root[rows] - (say * root)[rows] + 1e-9)
            )
        pooled, members = _pool(cells, clients, aimed / root, precision, gain, CREACH)
        z = pooled.z
    threshold = strict = pooled.critical(level / members) * 1.3
    inside = np.bincount(cells.client, member, clients) > 0
    if np.sum(inside & (z > pooled.critical(level / 4))) >= max(4, GATE * members):
        threshold = pooled.critical(level / 4)
        for _ in range(5):
            group = z[inside & (z > threshold)]
            if len(group):
                middle = np.median(group) / 2 + np.log(members / len(group)) / np.median(group)
                threshold = np.clip(middle, pooled.critical(4 * level), strict)
    return Evidence(np.minimum(z / threshold, pooled.effect / EM), aimed)


def _marked(cells: Projections, clients: int, level: float) -> Evidence:
    """Is one of its classes far out along a direction in which that class splits?"""
    count = cells.split.shape[1]
    groups = cells.label[:, None] * count + np.arange(count)
    sizes, votes = cells.size.repeat(count), cells.vote.repeat(count)
    split = calibrate(
        cells.split.ravel(), sizes, votes, groups.ravel(), reach=SREACH, borrow=SBORROW
    )
    scores = np.minimum(split.z / split.critical(level / np.sum(votes > 0)), split.effect / ES)
    return Evidence(
        _worst(cells, clients, scores.reshape(-1, count).max(axis=1)),
        split.z.reshape(-1, count).max(axis=1),
    )


def _strange(
    cells: Projections, clients: int, level: float, excess: Array, precision: Array
) -> Evidence:
    """Is one of its classes far from the others', in any direction at all?"""
    others = np.bincount(cells.client, excess)[cells.client] - excess
    others /= np.maximum(np.bincount(cells.client)[cells.client] - 1, 1)
    excess = excess - np.clip(others, 0, np.log(ALLOW))
    far = calibrate(excess, cells.size, cells.vote, cells.label)
    significance = far.z / (LM * far.critical(level / np.sum(cells.vote > 0)))
    effect = np.sqrt(np.maximum(np.expm1(excess), 0) / precision / EL)
    scores = np.min([significance, effect, excess / np.log(2)], axis=0)
    return Evidence(_worst(cells, clients, scores), far.z)


def _excess(cells: Projections) -> tuple[Array, Array]:
    """Return the log of each cell's squared distance over the usual one, and its precision."""
    member = cells.trust > 0
    candidates = precisions(cells.size, np.median(cells.size[member]))
    logs = np.log(cells.distance * candidates + 1e-12)
    logs -= np.median(logs[:, member], axis=1, keepdims=True)
    best = np.argmin((np.abs(logs[:, member]) @ cells.trust[member]).round(6))
    return logs[best], candidates[best]


def _wary_votes(cells: Projections) -> Array:
    return np.asarray(cells.vote * np.where(cells.trust == 1, 1, 0.01))


def _pool(
    cells: Projections, clients: int, effect: Array, precision: Array, gain: Array, reach: float
) -> tuple[Calibrated, int]:
    """Average each client's cells, weighted by the `gain` expected of poison, and calibrate."""
    weight = precision * gain
    total = np.bincount(cells.client, weight, clients) + 1e-12
    values = np.bincount(cells.client, weight * effect, clients) / total
    sizes = total**2 / (np.bincount(cells.client, weight * gain, clients) + 1e-12)
    members = np.bincount(cells.client, cells.trust, clients) > 0
    pooled = calibrate(values, sizes, 1.0 * members, np.zeros(clients, int), reach=reach, least=1)
    return pooled, int(members.sum())


def _worst(cells: Projections, clients: int, scores: Array) -> Array:
    worst = np.zeros(clients)
    np.maximum.at(worst, cells.client, scores)
    return worst
