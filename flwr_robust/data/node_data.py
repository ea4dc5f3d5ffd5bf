"""A client's training data, as screening sees them."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from flwr_robust.arrays import (
    Device,
    Values,
    as_type,
    channels_first,
    device_of,
    library,
    tensor_only_on_gpu,
    to_device,
)
from flwr_robust.data.batch import Batch
from flwr_robust.data.embedding import Embedding
from flwr_robust.data.inputs import GAP, Kind, encode, kind_of
from flwr_robust.data.joining import joined
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.outline import describe
from flwr_robust.data.separate import embed_separately
from flwr_robust.data.sources import Unreadable, read
from flwr_robust.data.tables import without_codes
from flwr_robust.data.tasks import Adapter, adapter, infer_task, magnitude
from flwr_robust.data.unread import refuse_unread
from flwr_robust.errors import DataError, SetupError, UnfitDataError
from flwr_robust.labels import BLANK, is_marker
from flwr_robust.layout import Layout
from flwr_robust.lazy import require
from flwr_robust.privacy.public_schema import NoisyOutline
from flwr_robust.schema import Array, Description, Schema
from flwr_robust.verdict import Task

if TYPE_CHECKING:
    import torch

Batches: TypeAlias = Iterable[tuple[Values, Values]]
"""Standardised inputs and class indices."""

CLIP = 8.0
"""Standardised values are cut off here, so that magnitude buys a sample no influence."""
_GLANCE = 64
"""The first records, which show what the task and the inputs are."""


@dataclass(frozen=True)
class NodeData:
    """Reads each record of `data` once, in index order, in minibatches so that any size fits."""

    data: TrainingData
    device: Device
    features: Callable[..., Any] | None = None
    columns: Columns | None = None
    min_class_count: int = 1
    batch_size: int = 256
    skipped: frozenset[int] = frozenset()
    """The positions of records in quarantine. Private requests, which never clean, ignore it."""
    dropped: int = 0
    """The size of that quarantine. Exact copies of its records are skipped too."""
    task: Task | None = None
    inputs: Kind | None = None
    entropy: Callable[[int], bytes] = os.urandom
    """The node's source of noise."""
    description: Description | None = None
    """What `describe` returns, if that is known already."""

    def describe(self, observe: Callable[[Batch], None] = lambda _: None) -> Description:
        """Return the outline of the data, in one pass. `observe` sees each batch as encoded."""

        def encoded() -> Iterator[Batch]:
            for batch in map(self._encoded, self._shown()):
                observe(batch)
                yield batch

        if self.description:
            return self.description
        outline = describe(encoded(), self.embedding)
        is_regression = self.found_task == "regression"
        size = magnitude(self._readable(self.batch_size)) if is_regression else None
        return replace(outline, task=self.found_task, guessed=self.task is None, magnitude=size)

    def batches(self, schema: Schema) -> Iterator[tuple[Values, Values]]:
        """Yield standardised float32 inputs and class indices, on the device.

        Images come as (samples, channels, height, width), and tables as (samples, columns).
        Withheld classes are left out, and so are records whose label is not in the schema.
        """
        batches = self.positioned(schema, self.device)
        return ((inputs, to_device(classes, self.device)) for _, inputs, classes in batches)

    def positioned(self, schema: Schema, device: Device) -> Iterator[tuple[Array, Values, Array]]:
        """Yield `batches` on this device, each after its samples' indices in the user's data."""
        for whole in self._shown():
            index = {label: schema.class_of(label) for label in set(whole.labels) - {BLANK}}
            batch = whole.only([index.get(label, -1) >= 0 for label in whole.labels])
            if not batch.labels:
                continue
            inputs = to_device(self._arranged(batch, schema.layout), device)
            if inputs.shape[1:] != schema.shape:
                raise DataError("the data changed during screening; keep them fixed until it ends")
            classes = np.array([index[label] for label in batch.labels])
            yield batch.positions, standardise(inputs, schema), classes

    def unlisted(self, schema: Schema) -> float:
        """Return the share of the labelled records whose label is not in the schema."""
        counts = {label: n for label, n in self._label_counts.items() if label != BLANK}
        listed = sum(n for label, n in counts.items() if schema.class_of(label) >= 0)
        others = sum(n for k, n in counts.items() if schema.class_of(k) < 0 and not is_marker(k))
        return 1 - listed / max(listed + others, 1)

    def raw(self, layout: Layout) -> Iterator[tuple[Array, Values, Array]]:
        """Yield positions, unscaled inputs and a number for each label, before any schema."""
        numbers: dict[str, int] = {}
        for batch in self._shown():
            labels = [numbers.setdefault(label, len(numbers)) for label in batch.labels]
            inputs = tensor_only_on_gpu(self._arranged(batch, layout))
            yield batch.positions, inputs, np.array(labels)

    def held_labels(self) -> list[str]:
        return sorted(self._label_counts)

    def lenient_batches(self, schema: Schema) -> Iterator[tuple[Values, Values]]:
        """Like `batches`, but no record can affect another or cause an error, which would show.

        NaN counts as the centre. A record that is unreadable or misshapen, or whose label is
        unknown, is of class -1.
        """
        return ((inputs, classes) for _, inputs, classes in self.lenient_positioned(schema))

    def lenient_positioned(self, schema: Schema) -> Iterator[tuple[Array, Values, Values]]:
        """Yield `lenient_batches`, each after its samples' indices."""
        for batch in self._separate():
            positions = batch.positions if isinstance(batch, Batch) else np.array([batch.position])
            if isinstance(batch, Batch) and batch.inputs.shape[1:] == schema.shape:
                inputs, labels = batch.inputs, [*map(schema.class_of, batch.labels)]
            else:
                inputs, labels = np.zeros((len(positions), *schema.shape)), [-1] * len(positions)
            with np.errstate(all="ignore"):
                values = as_type(to_device(inputs, self.device), "float64")
                values = _finite(_own_scale(_finite(values))) if schema.per_sample else values
                values = _finite(standardise(values, schema))
            yield positions, values, to_device(np.array(labels), self.device)

    def count_labels(self, size: int) -> NoisyOutline:
        """Return the layout of most records and, still exact, the counts of labels below `size`."""
        layouts: Counter[tuple[int, ...]] = Counter()
        labels: Counter[str] = Counter()
        for batch in self._separate():
            if isinstance(batch, Batch):
                layouts[tuple(batch.inputs.shape[1:])] += len(batch.labels)
                labels.update(batch.labels)
            else:
                layouts[()] += 1
        [(shape, count)] = layouts.most_common(1)
        if not shape or 2 * count <= layouts.total():
            raise DataError("most records are unreadable or differ in shape; give all one shape")
        counts = np.array([labels[str(label)] for label in range(size)], dtype=float)
        return NoisyOutline(shape, self.embedding, counts)

    @property
    def embedding(self) -> str:
        return self._embedding.digest if self._embedding else ""

    @cached_property
    def found_task(self) -> Task:
        if self.task in (None, "multilabel"):
            refuse_unread(self._first)
        return self.task or infer_task(self._first)

    @cached_property
    def _first(self) -> list[Batch]:
        first: list[Batch] = []
        for batch in self._readable(_GLANCE):
            first.append(batch)
            if sum(len(each.labels) for each in first) >= _GLANCE:
                break
        return first

    @cached_property
    def _kind(self) -> Kind:
        """The kind of the inputs, once the task's adapter has read them."""
        if self.found_task not in ("segmentation", "generation"):
            return self.inputs or kind_of(self._first)
        if self.features is not None:
            raise SetupError(f"{self.found_task} has features of its own; drop `features`")
        return "arrays"

    @cached_property
    def _adapt(self) -> Adapter:
        """The adapter is fitted to quarantined records too, so that cleaning relabels no other."""
        return adapter(self.found_task, self._readable(self.batch_size))

    @cached_property
    def _embedding(self) -> Embedding | None:
        return None if self.features is None else Embedding(self.features, self.device)

    def _readable(self, batch_size: int) -> Iterator[Batch]:
        records = read(self.data, batch_size, self.columns)
        return (batch for batch in records if isinstance(batch, Batch) and batch.labels)

    def _strictly(self) -> Iterator[Batch]:
        """Yield every record but the skipped, or raise an error that names the first unusable."""
        for batch in read(self.data, self.batch_size, self.columns):
            if isinstance(batch, Unreadable):
                if batch.position in self.skipped:
                    continue
                raise batch.refusal() from batch.error
            kept = batch
            if self.skipped:
                kept = batch.only([row not in self.skipped for row in batch.positions.tolist()])
            kept = self._adapt(kept) if kept.labels else kept
            for row, flaw in kept.flaws.items():
                raise UnfitDataError(f"in record {kept.positions[row]}, {flaw}", "bad-target")
            yield from _by_shape(kept) if self._kind == "arrays" else [kept]

    def _shown(self) -> Iterator[Batch]:
        """Yield the records that `min_class_count` does not withhold."""
        labels: Counter[str] = Counter()
        for batch in self._strictly():
            if self.min_class_count > 1:
                batch = batch.only([label in self._shown_labels for label in batch.labels])
            if batch.labels:
                labels.update(batch.labels)
                yield batch
        if not labels and self.min_class_count > 1:
            raise UnfitDataError(
                f"no class has {self.min_class_count} samples; add data or lower min_class_count",
                "withheld",
            )
        vars(self)["_label_counts"] = labels  # which spares that property a pass of its own
        if labels.keys() <= {BLANK}:
            raise UnfitDataError(
                "no target marks anything" if labels else "the data are empty", "empty"
            )

    @cached_property
    def _label_counts(self) -> Counter[str]:
        return Counter(label for batch in self._shown() for label in batch.labels)

    @cached_property
    def _shown_labels(self) -> set[str]:
        counts = Counter(label for batch in self._strictly() for label in batch.labels)
        return {label for label, count in counts.items() if count >= self.min_class_count}

    def _separate(self) -> Iterator[Batch | Unreadable]:
        """Nothing is inferred from the records together, and a function sees one at a time."""

        def embed(batch: Batch) -> Values:
            is_text = batch.attended is not None or not batch.is_numeric
            return self._encoded(batch, self.inputs or ("text" if is_text else "arrays")).inputs

        records = read(self.data, self.batch_size, self.columns, separately=True)
        alone = self._embedding is not None and not self._embedding.is_module
        batches = embed_separately(records, embed, 1 if alone else self.batch_size)
        if (first := next(batches, None)) is None:
            raise DataError("the data are empty")
        yield first
        yield from batches

    def _encoded(self, batch: Batch, kind: Kind | None = None) -> Batch:
        """Return the batch with a row or an image for each record, which holds all its inputs."""
        kind = kind or self._kind
        if self._embedding:
            given = replace(batch, inputs=np.nan_to_num(batch.inputs)) if batch.layout else batch
            batch = replace(
                batch, inputs=self._embedding(given, kind), layout=Layout(), gappy=False
            )
        elif kind == "arrays" and batch.gappy:
            batch = replace(batch, inputs=without_codes(batch.inputs))
        else:
            batch = replace(batch, inputs=encode(batch, kind), layout=Layout(), gappy=False)
        return (
            joined(batch, words=kind == "text" and not self._embedding) if batch.beside else batch
        )

    def _arranged(self, batch: Batch, layout: Layout) -> Values:
        batch = self._encoded(batch)
        return layout.arranged(batch.inputs, batch.layout)


def _by_shape(batch: Batch) -> Iterator[Batch]:
    """Part a batch whose inputs differ in shape, so that an error can name the odd one."""
    if batch.is_numeric:
        yield batch
        return
    for row, given in enumerate(batch.each_input()):
        if isinstance(given, str):
            raise DataError(f"record {batch.positions[row]} is text among numbers; correct it")
        yield replace(batch.only([i == row for i in range(len(batch.labels))]), inputs=given[None])


def standardise(inputs: Values, schema: Schema) -> Values:
    """Scale and clip a batch by the schema, fill its gaps, and put images' channels first."""
    if inputs.ndim > 2:
        images = as_type(inputs, "float32") - schema.centre.item()
        images /= schema.scale.item()
        return channels_first(library(images).clip(images, -CLIP, CLIP, out=images))
    xp, width = library(inputs), len(schema.scale)
    centre, scale = (to_device(array, device_of(inputs)) for array in (schema.centre, schema.scale))
    # In double precision, since a column's offset can dwarf its spread.
    rows = (as_type(inputs[:, :width], "float64") - centre) / scale
    if inputs.shape[1] > width:
        rows = xp.concatenate([rows, as_type(inputs[:, width:], "float64")], axis=1)
    rows = as_type(rows.clip(-CLIP, CLIP), "float32")
    rows[rows != rows] = GAP
    return rows


def _own_scale(values: Values) -> Values:
    axes = tuple(range(1, values.ndim))
    centred = values - values.mean(axis=axes, keepdims=True)
    return centred / ((centred**2).mean(axis=axes, keepdims=True) + 1e-30) ** 0.5


def _finite(values: Values) -> Values:
    return library(values).nan_to_num(values, nan=0.0, posinf=0.0, neginf=0.0)


def node_device(device: str | torch.device) -> Device:
    """Return None, for NumPy, unless a GPU is named or something else has loaded torch."""
    return (
        None if device in ("auto", "cpu") and not sys.modules.get("torch") else pick_device(device)
    )


def pick_device(device: str | torch.device = "auto") -> torch.device:
    """Return the named device. `auto` is the GPU where there is one."""
    require("torch", extra="torch", needed_by="a `device` other than auto or cpu")
    import torch

    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError as error:
        raise SetupError(f"unknown device {device!r}; use auto, cpu or cuda") from error
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise SetupError("no CUDA device is available; use device auto or cpu")
    return chosen
