"""A node's answers to private screening.

Adding or removing one sample moves each statistic by at most 1 in Euclidean norm, whatever it
holds and whatever the server sends. No sample can cause an error, since that would reveal it.
"""

import math

import numpy as np

from flwr_robust.data.arrays import Values, average, resample, to_numpy
from flwr_robust.data.node_data import Batches, NodeData
from flwr_robust.data.options import ClientOptions
from flwr_robust.methods.linear.discriminator import Classifier
from flwr_robust.methods.linear.private.messages import (
    CLASS_PART,
    COUNT_PART,
    FEATURE_PART,
    FEATURES,
    TOTAL_PART,
    Classify,
    NoisySums,
    Pool,
    Tally,
)
from flwr_robust.privacy.noise import Noise
from flwr_robust.schema import Array

REQUESTS = (Pool, Classify)


def answer(
    request: Pool | Classify, data: NodeData, options: ClientOptions, noise: Noise | None
) -> NoisySums | Tally:
    if noise is None:
        raise ValueError(f"{type(request).__name__} has no form without noise")
    batches = data.lenient_batches(request.data)
    if isinstance(request, Pool):
        rows = noise.add(pooled_sums(batches, len(request.data.labels), FEATURES, request.seed))
        return NoisySums(counts=rows[:, 0] / COUNT_PART, sums=rows[:, 1:] / FEATURE_PART)
    rows = noise.add(tally(batches, request.classifier, request.seed))
    return Tally(total=rows[:, 0] / TOTAL_PART, by_class=rows[:, 1:] / CLASS_PART)


def pooled_sums(batches: Batches, classes: int, width: int, seed: int) -> Array:
    """Return a row for each class: its weighted count, then its weighted feature sums."""
    rows = np.zeros((classes + 1, 1 + width))  # the last takes the unknown labels
    for inputs, labels in batches:
        parts = np.c_[
            np.full(len(labels), COUNT_PART), FEATURE_PART * _features(inputs, width, seed)
        ]
        np.add.at(rows, to_numpy(labels), parts)
    return rows[:-1]


def tally(batches: Batches, classifier: Classifier, seed: int) -> Array:
    """Return rows for confirmed and disputed labels: the weighted total, then weighted classes."""
    counts = np.zeros((2, len(classifier.bias) + 1))
    for inputs, labels in batches:
        likeliest = classifier.doubt(_features(inputs, FEATURES, seed)).argmin(axis=1)
        given = to_numpy(labels)
        np.add.at(counts, ((likeliest != given).astype(int), given), 1)
    return np.asarray(np.c_[TOTAL_PART * counts.sum(axis=1), CLASS_PART * counts[:, :-1]])


def _features(inputs: Values, width: int, seed: int) -> Array:
    """Return a thumbnail, or the row itself, turned into `width` numbers of norm at most 1."""
    if is_image := inputs.ndim == 4:
        side = max(1, round(math.sqrt(width / inputs.shape[1])))
        inputs = resample(inputs, (side, side), average).reshape(len(inputs), -1)
    rows = to_numpy(inputs).astype(float)
    columns = rows.shape[1]
    if columns > width:
        rows = rows @ np.linalg.qr(np.random.default_rng(seed).normal(size=(columns, width)))[0]
    # A row's length means something in a table, so there only the long ones are shortened.
    least = 1e-12 if is_image else math.sqrt(rows.shape[1])
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), least)
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1])))
