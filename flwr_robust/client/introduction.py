"""A node's answers in the rounds that settle the schema."""

import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import compress

import numpy as np

from flwr_robust.arrays import (
    Values,
    add_at,
    as_type,
    device_of,
    library,
    like,
    to_device,
    to_numpy,
)
from flwr_robust.client.changes import Watch
from flwr_robust.client.node import Node
from flwr_robust.data.augmentation import unaugmented
from flwr_robust.data.node_data import NodeData
from flwr_robust.data.records import can_unaugment, is_augmented
from flwr_robust.data.sample import Sample
from flwr_robust.errors import UnfitDataError
from flwr_robust.labels import is_marker
from flwr_robust.layout import Layout
from flwr_robust.protocol.describe import (
    FEWEST_RECORDS,
    MOMENT_WEIGHT,
    SKETCH,
    Profile,
    Refine,
    Survey,
    buckets,
)
from flwr_robust.protocol.totals import Sums
from flwr_robust.protocol.wire import pack
from flwr_robust.schema import Schema, count_scales
from flwr_robust.stats import scales

_PIXELS = 256
"""An image's scale is read from about this many of its values."""
_AUGMENTATION = "augmentation"
"""In a node's memory: whether its random transforms are `absent`, `skipped` or `unreachable`."""


def view(data: NodeData, node: Node, *, afresh: bool) -> AbstractContextManager[None]:
    """Return the context in which to read the records: before random transforms, if that works.

    A node finds that out when it introduces itself, and remembers it for the later messages.
    """
    if afresh or _AUGMENTATION not in node.memory:
        found = "absent"
        if is_augmented(data.data, data.columns):
            found = "skipped" if can_unaugment(data.data, data.columns) else "unreachable"
        node.memory[_AUGMENTATION] = found
    return unaugmented() if node.memory[_AUGMENTATION] == "skipped" else nullcontext()


def profile(data: NodeData, watch: Watch) -> Profile:
    exact, node = data.describe(), watch.node
    node.memory.pop("fits", None)
    fingerprint, grown_from = watch.fingerprints(data.data)
    counts = zip(exact.labels, exact.counts, strict=True)
    return Profile(
        shape=exact.shape,
        examples=exact.examples,
        fingerprint=fingerprint,
        grown_from=grown_from,
        embedding=exact.embedding,
        task=exact.task,
        guessed=exact.guessed,
        layout=exact.layout,
        lacking=bool(np.isnan(exact.mean).any()),
        magnitude=exact.magnitude,
        marks={m: n for m, n in counts if is_marker(m) and exact.examples >= FEWEST_RECORDS},
        augmented=node.memory.get(_AUGMENTATION) == "unreachable",
    )


def survey(request: Survey, data: NodeData) -> Sums:
    sample = _sample(data, request.layout)
    histograms = np.zeros(request.shapes["histograms"])
    rows, width = histograms.shape
    for inputs in sample.batches():
        values = _values(inputs).reshape(len(inputs), rows, -1)
        xp, filled = library(values), values == values
        starts = to_device(width * np.arange(rows)[:, None], device_of(values))
        cells = scales.bins(xp.where(filled, values, 0)) + starts
        if rows < count_scales(request.shape):  # a wide row's many zeros tell nothing of its scale
            filled &= values != 0
        shares = like(filled, values) / filled.sum(axis=2, keepdims=True).clip(min=1)
        counts = add_at(cells.reshape(-1), shares.reshape(-1), rows * width)
        histograms += to_numpy(counts).reshape(rows, width)
    holders = np.zeros(SKETCH)
    holders[buckets(data.held_labels())] = 1
    return Sums({"histograms": sample.weight(request.cap) * histograms, "holders": holders})


def refine(request: Refine, data: NodeData) -> Sums:
    sample, rough = _sample(data, request.rough.layout), request.rough
    weight = MOMENT_WEIGHT * sample.weight(request.cap)

    def standardised() -> Iterator[Values]:
        for values in map(_values, sample.batches()):
            values = (values - like(rough.centre, values)) / like(rough.scale, values)
            clipped = values.clip(-scales.CLIP, scales.CLIP)
            yield clipped.reshape(len(values), -1, count_scales(rough.shape))

    # A gap takes the node's own mean, and a column that is all gaps adds nothing.
    sums, filled = np.zeros((2, len(rough.scale)))
    for means in (values.mean(axis=1) for values in standardised()):
        sums += to_numpy(library(means).nansum(means, axis=0))
        filled += to_numpy((means == means).sum(axis=0))
    moments = np.zeros(request.shapes["moments"])
    for values in standardised():
        own = like(sums / np.maximum(filled, 1), values)
        whole = library(values).where(values == values, values, own)
        moments += to_numpy(scales.moments(whole, own).mean(axis=2).sum(axis=0))
    count = weight * len(sample) * (filled > 0 if request.lacking else np.ones(1))
    held = data.held_labels()
    labels = tuple(compress(held, map(all, request.common[buckets(held)])))
    return Sums({"moments": weight * moments, "count": count}, labels=labels)


def require_fit(schema: Schema, data: NodeData, node: Node) -> None:
    """Raise if the data's values or labels are absurd by the schema. Each is checked once."""
    digest = zlib.crc32(b"".join(pack(schema).values()))
    if node.memory.get("fits") != digest:
        if reason := schema.misfit(data.describe()):
            raise UnfitDataError(str(reason), reason.code)
        node.memory["fits"] = digest


def _sample(data: NodeData, layout: Layout) -> Sample:
    return Sample.of(partial(data.raw, layout)).distinct().blocks()[0]


def _values(inputs: Values) -> Values:
    """Return a table's rows, or some of each image's values, evenly spread."""
    flat = inputs.reshape(len(inputs), -1)
    if inputs.ndim > 2 and flat.shape[1] > _PIXELS:
        places = np.arange(_PIXELS) * (5**0.5 - 1) / 2 % 1 * flat.shape[1]  # by the golden ratio
        flat = flat[:, to_device(places.astype(int), device_of(flat))]
    return as_type(flat, "float64")
