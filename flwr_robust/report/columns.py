"""Choosing the few columns of a table in which suspect rows differ most from the others."""

from collections.abc import Sequence

import numpy as np

from flwr_robust.schema import MAX_MAGNITUDE, Array

_FEWEST = 5
_FLOOR = 0.1
"""Suspects that all share a value are taken to vary by this share of the column's variance."""


def telling(table: Array, labels: Sequence[str], suspect: Array) -> Array:
    """Return the columns' indices, ordered by how well they tell the suspects from other rows.

    Each label's suspects are compared with its other rows or, if it has few, with the other
    labels' rows. A column scores |difference of the means| / the suspects' standard deviation, so
    a value that they all share, such as a trigger, ranks high. Whether a cell is missing is scored
    in the same way, and added.
    """
    given, gaps = np.array(labels), ~np.isfinite(table)
    held = np.where(gaps, 0, table).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    means = held.sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    scores = np.zeros(table.shape[1])
    for values in (np.where(gaps, means, held), gaps.astype(float)):
        floor = _FLOOR * values.var(axis=0) + np.finfo(float).tiny
        varies = np.ptp(values, axis=0) > 0
        for label in np.unique(given[suspect]):
            ours, others = suspect & (given == label), ~suspect & (given == label)
            if others.sum() < _FEWEST:
                others = given != label
            if others.any():
                gap = np.abs(values[ours].mean(axis=0) - values[others].mean(axis=0)) * varies
                scores += ours.sum() * gap / np.sqrt(values[ours].var(axis=0) + floor)
    return np.argsort(-scores, kind="stable")
