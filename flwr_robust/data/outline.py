"""Describing a node's data exactly, in one pass."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from flwr_robust.arrays import (
    Values,
    as_type,
    cached_parts,
    library,
    like,
    tensor_only_on_gpu,
    to_numpy,
)
from flwr_robust.data.batch import Batch
from flwr_robust.errors import DataError, UnfitDataError
from flwr_robust.labels import MAX_LABELS
from flwr_robust.layout import Layout
from flwr_robust.schema import (
    MAX_LABEL_LENGTH,
    MAX_MAGNITUDE,
    Array,
    Description,
    count_scales,
)


def describe(batches: Iterable[Batch], embedding: str) -> Description:
    """Return the outline of one or more encoded batches. An empty column's mean is NaN."""
    counts: Counter[str] = Counter()
    firsts: dict[str, int] = {}
    shape, layout = None, Layout()
    seen, mean, squares = np.zeros(1), np.zeros(1), np.zeros(1)
    largest, peaks = np.full(1, -1.0), np.zeros(1, np.int64)
    for batch in batches:
        inputs = batch.inputs
        if shape is None:
            shape, layout = tuple(inputs.shape[1:]), batch.layout
        if inputs.shape[1:] != shape or batch.layout != layout:
            raise UnfitDataError(
                f"the samples are misshapen: record {batch.positions[0]} is "
                f"{tuple(inputs.shape[1:])}, but record {min(firsts.values())} is {shape}; "
                "give all one shape",
                "misshapen",
            )
        for label, position in zip(batch.labels, batch.positions.tolist(), strict=True):
            counts[label] += 1
            firsts.setdefault(label, position)
        if len(counts) > MAX_LABELS:
            raise DataError(f"the labels are absurd: there are over {MAX_LABELS:,} classes")

        numbers = tensor_only_on_gpu(inputs)[:, : len(layout.columns) or None]
        for part in cached_parts(numbers):
            positions, columns = batch.positions[part], count_scales(shape, layout)
            values = as_type(numbers[part], "float64").reshape(len(positions), -1, columns)
            held, own, own_squares, sizes, rows = _summary(values, positions, gappy=batch.gappy)
            peaks = np.where(sizes > largest, positions[rows], peaks)
            largest = np.maximum(largest, sizes)
            # Chan's update, which stays accurate where the mean dwarfs the spread.
            shift, share = own - mean, held / np.maximum(seen + held, 1)
            squares = squares + own_squares + shift**2 * seen * share
            mean, seen = mean + shift * share, seen + held

    assert shape is not None
    if not seen.any():
        raise UnfitDataError("all its values are gaps or non-finite; fill them", "non-finite")
    seen = np.where(seen > 0, seen, np.nan)
    if len(longest := max(counts, key=len)) > MAX_LABEL_LENGTH:
        raise DataError(
            f"in record {firsts[longest]}, the label is longer than {MAX_LABEL_LENGTH} "
            "characters; shorten it"
        )
    labels = tuple(sorted(counts))
    return Description(
        shape,
        labels,
        tuple(counts[label] for label in labels),
        mean + 0 * seen,
        np.sqrt(squares / seen),
        embedding,
        firsts=tuple(firsts[label] for label in labels),
        peaks=tuple(peaks.tolist()),
        layout=layout,
    )


def _summary(values: Values, positions: Array, *, gappy: bool) -> list[Array]:
    """Return each column's count, mean, sum of squares, largest size and the row that has it.

    The values are by record, pixel and column. If they are `gappy`, NaN is a gap and no fault.
    """
    xp, held = library(values), np.full(values.shape[2], values.shape[0] * values.shape[1])
    if gappy:
        gaps = values != values
        values, held = xp.where(gaps, 0, values), held - to_numpy(gaps.sum(axis=(0, 1)))
    sizes = xp.amax(abs(values), axis=1)
    if not (largest := to_numpy(xp.amax(sizes, axis=0))).max() <= MAX_MAGNITUDE:
        _check_sizes(to_numpy(xp.amax(sizes, axis=1)), positions)
    mean = values.sum(axis=(0, 1)) / like(np.maximum(held, 1), values)
    deviations = xp.where(gaps, 0, values - mean) if gappy else values - mean
    squares = xp.einsum("rpc,rpc->c", deviations, deviations)
    return [held, to_numpy(mean), to_numpy(squares), largest, to_numpy(sizes.argmax(axis=0))]


def _check_sizes(sizes: Array, positions: Array) -> None:
    for row in np.flatnonzero(~(sizes <= MAX_MAGNITUDE)):
        flaw = f"values of absurd magnitude, up to {sizes[row]:.3g}; correct them"
        fault = "absurd-record"
        if not np.isfinite(sizes[row]):
            flaw, fault = "non-finite values; fill them", "non-finite"
        raise UnfitDataError(f"record {positions[row]} holds {flaw}, or drop it", fault)
