"""The statistics of private screening, before noise.

Adding or removing one sample moves each by at most 1 in Euclidean norm, whatever that sample
holds and whatever the server sends. No sample can cause an error, since that would reveal it.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from flwr_robust.discriminators.network import Batches
from flwr_robust.discriminators.samples import Samples, standardise
from flwr_robust.errors import DataError
from flwr_robust.screening.arrays import Array
from flwr_robust.screening.private.parts import CLASS_PART, COUNT_PART, FEATURE_PART, TOTAL_PART
from flwr_robust.screening.schema import Schema


def lenient_batches(samples: Samples, schema: Schema) -> Iterator[tuple[Tensor, Tensor]]:
    """Like `Samples.batches`, but an unknown label is class -1, and non-finite values are zero."""
    index = {label: position for position, label in enumerate(schema.labels)}
    for inputs, labels in samples.embedded():
        if inputs.shape[1:] != schema.shape:
            raise DataError("the samples are misshapen")
        values = inputs.to(samples.device).double().nan_to_num(0, 0, 0)
        if schema.per_sample:
            values = functional.layer_norm(values, schema.shape, eps=1e-30).nan_to_num(0, 0, 0)
        classes = torch.tensor([index.get(label, -1) for label in labels], device=samples.device)
        yield standardise(values, schema).nan_to_num(0), classes


def label_counts(samples: Samples, size: int) -> tuple[tuple[int, ...], Array]:
    """Return the shape of a sample, and how many have each label from 0 to `size` - 1."""
    index = {str(label): label for label in range(size)}
    counts = np.zeros(size)
    for inputs, labels in samples.embedded():
        shape = tuple(inputs.shape[1:])
        if not size:
            break
        np.add.at(counts, [index[label] for label in labels if label in index], 1)
    return shape, counts


def pooled_sums(batches: Batches, classes: int, width: int, seed: int) -> Array:
    """Return a row for each class: its weighted count, then its weighted feature sums."""
    rows = np.zeros((classes + 1, 1 + width))  # the last takes the unknown labels
    for inputs, labels in batches:
        parts = np.c_[
            np.full(len(labels), COUNT_PART), FEATURE_PART * _features(inputs, width, seed)
        ]
        np.add.at(rows, labels.cpu().numpy(), parts)
    return rows[:-1]


def tally(batches: Batches, means: Array, seed: int) -> Array:
    """Return rows for confirmed and disputed labels: the weighted total, then weighted classes."""
    counts = np.zeros((2, len(means) + 1))
    for inputs, labels in batches:
        closeness = _features(inputs, means.shape[1], seed) @ means.T - (means**2).sum(axis=1) / 2
        given = labels.cpu().numpy()
        np.add.at(counts, ((closeness.argmax(axis=1) != given).astype(int), given), 1)
    return np.asarray(np.c_[TOTAL_PART * counts.sum(axis=1), CLASS_PART * counts[:, :-1]])


def _features(inputs: Tensor, width: int, seed: int) -> Array:
    """Return a thumbnail, or the row itself, turned into `width` numbers of norm at most 1."""
    if is_image := inputs.ndim == 4:
        side = max(1, round(math.sqrt(width / inputs.shape[1])))
        inputs = functional.adaptive_avg_pool2d(inputs, side).flatten(1)
    rows = inputs.double().cpu().numpy()
    columns = rows.shape[1]
    if columns > width:
        rows = rows @ np.linalg.qr(np.random.default_rng(seed).normal(size=(columns, width)))[0]
    # A row's length means something in a table, so there only the long ones are shortened.
    least = 1e-12 if is_image else math.sqrt(rows.shape[1])
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), least)
    return np.pad(rows, ((0, 0), (0, width - rows.shape[1])))
