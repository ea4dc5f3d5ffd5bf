"""Telling whether records keep their order when augmentation or scaling has changed their values.

Labels alone cannot show that: a folder of one class gives the same labels in any order of files.
"""

from collections.abc import Sequence

import numpy as np

from flwr_robust.arrays import to_numpy
from flwr_robust.data.batch import Batch
from flwr_robust.schema import Array

TRAITS = 5
_FEWEST = 5
"""Labels with fewer records, such as quantities, are taken as one class."""
_LEAST_CORRELATION, _LEAST_Z = 0.5, 3.5


def traits(batch: Batch) -> Array:
    """Return each input's size, mean, spread, skewness and kurtosis, which crops change little."""
    if batch.is_array:
        return _moments(to_numpy(batch.inputs).reshape(len(batch.labels), -1))
    inputs = (
        np.frombuffer(given.encode(errors="replace"), np.uint8) if isinstance(given, str) else given
        for given in batch.each_input()
    )
    return np.concatenate([_moments(values.reshape(1, -1)) for values in inputs])


def _moments(rows: Array) -> Array:
    size = np.full(len(rows), rows.shape[1])
    with np.errstate(all="ignore"):
        values = rows.astype(np.float32)
        mean = values.sum(axis=1) / size
        values -= mean[:, None]
        squares = values * values
        variance, third, fourth = (
            power.sum(axis=1) / size for power in (squares, squares * values, squares * squares)
        )
        moments = mean, variance**0.5, third / variance**1.5, fourth / variance**2
    return np.column_stack([size, np.nan_to_num(np.stack(moments, axis=1))])


def ranks_in_class(values: Array, labels: Sequence[str]) -> Array:
    """Return each trait's mid-rank within the record's class, from -1/2 to 1/2."""
    classes, ranks = _classes(labels), np.zeros(values.shape, np.float16)
    for rows in np.split(np.argsort(classes), np.cumsum(np.bincount(classes))[:-1]):
        for trait, own in enumerate(values[rows].T):
            below, up_to = (np.sort(own).searchsorted(own, side) for side in ("left", "right"))
            ranks[rows, trait] = (below + up_to) / (2 * len(rows)) - 0.5
    return ranks


def line_up(before: Array, after: Array, labels: Sequence[str], suspect: Array) -> bool:
    """Whether two readings' `ranks_in_class` show the same records in the same order.

    Some trait's Spearman correlation must be high, and beyond chance by Fisher's z. Each class
    weighs as much as it has `suspect` records, since it is their places that matter.
    """
    classes = _classes(labels)
    weights = (np.bincount(classes, suspect) / np.bincount(classes))[classes]
    if not weights.any():
        return False
    a, b = before.astype(float), after.astype(float)
    correlations = weights @ (a * b) / (np.sqrt((weights @ a**2) * (weights @ b**2)) + 1e-12)
    effective_size = weights.sum() ** 2 / (weights**2).sum()
    least = max(_LEAST_CORRELATION, np.tanh(_LEAST_Z / effective_size**0.5))
    return bool(correlations.max() >= least)


def _classes(labels: Sequence[str]) -> Array:
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return np.unique(np.where(counts[codes] < _FEWEST, -1, codes), return_inverse=True)[1]
