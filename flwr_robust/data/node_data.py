"""A client's training data, as screening sees them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import torch
from torch.nn.functional import layer_norm

from flwr_robust.data.batch import Batch
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.outline import describe
from flwr_robust.data.pretrained import Pretrained
from flwr_robust.data.separate import embed_separately
from flwr_robust.data.sources import Unreadable, read, read_strictly
from flwr_robust.errors import DataError, SettingsError
from flwr_robust.labels import is_marker
from flwr_robust.privacy.public_schema import NoisyOutline
from flwr_robust.schema import Array, Description, Schema

Batches: TypeAlias = Iterable[tuple[torch.Tensor, torch.Tensor]]
"""Standardised inputs and class indices."""

CLIP = 8.0
"""Standardised values are cut off here, so that magnitude buys a sample no influence."""


@dataclass(frozen=True)
class NodeData:
    """Reads each record of `data` once, in index order, in minibatches so that any size fits."""

    data: TrainingData
    device: torch.device
    features: torch.nn.Module | None = None
    columns: Columns | None = None
    min_class_count: int = 1
    batch_size: int = 256
    skipped: frozenset[int] = frozenset()
    """The positions of records in quarantine. Private requests, which never clean, ignore it."""
    dropped: int = 0
    """The size of that quarantine. Exact copies of its records are skipped too."""

    def describe(self) -> Description:
        """Return the outline of the data, in one pass."""
        embedded = ((batch, self._embed(batch.inputs)) for batch in self._shown())
        return describe(embedded, self.embedding)

    def batches(self, schema: Schema) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield standardised float32 inputs and class indices, on the device.

        Images come as (samples, channels, height, width), and tables as (samples, columns).
        Withheld classes are left out, and so are records whose label marks them as having none.
        """
        return ((inputs, classes) for _, inputs, classes in self.positioned(schema))

    def positioned(self, schema: Schema) -> Iterator[tuple[Array, torch.Tensor, torch.Tensor]]:
        """Yield `batches`, each after its samples' indices in the user's arrays or dataset."""
        index = {label: position for position, label in enumerate(schema.labels)}
        for whole in self._shown():
            batch = whole.only([label in index or not is_marker(label) for label in whole.labels])
            if not batch.labels:
                continue
            inputs = self._embed(batch.inputs)
            if inputs.shape[1:] != schema.shape or not index.keys() >= set(batch.labels):
                raise DataError("the data changed during screening; keep them fixed until it ends")
            classes = torch.tensor([index[label] for label in batch.labels], device=self.device)
            yield batch.positions, standardise(inputs.to(self.device), schema), classes

    def lenient_batches(self, schema: Schema) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Like `batches`, but no record can affect another or cause an error, which would show.

        Non-finite values are zero. A record that is unreadable or misshapen, or whose label is
        unknown, is of class -1.
        """
        return ((inputs, classes) for _, inputs, classes in self.lenient_positioned(schema))

    def lenient_positioned(
        self, schema: Schema
    ) -> Iterator[tuple[Array, torch.Tensor, torch.Tensor]]:
        """Yield `lenient_batches`, each after its samples' indices."""
        index = {label: position for position, label in enumerate(schema.labels)}
        for batch in self._separate():
            positions = batch.positions if isinstance(batch, Batch) else np.array([batch.position])
            if isinstance(batch, Batch) and batch.inputs.shape[1:] == schema.shape:
                inputs, labels = batch.inputs, [index.get(label, -1) for label in batch.labels]
            else:
                inputs, labels = torch.zeros(len(positions), *schema.shape), [-1] * len(positions)
            values = inputs.to(self.device).double().nan_to_num(0, 0, 0)
            if schema.per_sample:
                values = layer_norm(values, schema.shape, eps=1e-30).nan_to_num(0, 0, 0)
            classes = torch.tensor(labels, device=self.device)
            yield positions, standardise(values, schema).nan_to_num(0), classes

    def count_labels(self, size: int) -> NoisyOutline:
        """Return the layout of most records and, still exact, the counts of labels below `size`."""
        layouts: Counter[tuple[tuple[int, ...], bool]] = Counter()
        labels: Counter[str] = Counter()
        for batch in self._separate():
            if isinstance(batch, Batch):
                layouts[tuple(batch.inputs.shape[1:]), batch.ambiguous] += len(batch.labels)
                labels.update(batch.labels)
            else:
                layouts[(), False] += 1
        [((shape, ambiguous), count)] = layouts.most_common(1)
        if not shape or 2 * count <= layouts.total():
            raise DataError("most records are unreadable or differ in shape; give all one shape")
        counts = np.array([labels[str(label)] for label in range(size)], dtype=float)
        return NoisyOutline(shape, self.embedding, counts, ambiguous)

    @property
    def embedding(self) -> str:
        """Identifies `features` by its weights: clients with different ones cannot be compared."""
        if self.features is None:
            return ""
        if isinstance(self.features, Pretrained):
            return self.features.digest
        digest = hashlib.sha256()
        for tensor in (*self.features.parameters(), *self.features.buffers()):
            digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()[:16]

    def _shown(self) -> Iterator[Batch]:
        """Yield the records that `min_class_count` does not withhold."""
        empty = True
        for batch in read_strictly(self.data, self.batch_size, self.columns, self.skipped):
            if self.min_class_count > 1:
                batch = batch.only([label in self._shown_labels for label in batch.labels])
            if batch.labels:
                empty = False
                yield batch
        if empty and self.min_class_count > 1:
            raise DataError(
                f"no class has {self.min_class_count} samples; add data or lower min_class_count"
            )
        if empty:
            raise DataError("the data are empty")

    @cached_property
    def _shown_labels(self) -> set[str]:
        batches = read_strictly(self.data, self.batch_size, self.columns, self.skipped)
        counts = Counter(label for batch in batches for label in batch.labels)
        return {label for label, count in counts.items() if count >= self.min_class_count}

    def _separate(self) -> Iterator[Batch | Unreadable]:
        records = read(self.data, self.batch_size, self.columns, separately=True)
        batches = embed_separately(records, self._embed, self.batch_size)
        if (first := next(batches, None)) is None:
            raise DataError("the data are empty")
        yield first
        yield from batches

    def _embed(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.features is None:
            return inputs
        module = self.features.to(self.device).eval()
        if inputs.dtype == torch.float64:  # NumPy's default, which few modules take
            inputs = inputs.to(next((p.dtype for p in module.parameters()), torch.float32))
        with torch.no_grad():
            embedded: torch.Tensor = module(inputs.to(self.device))
        return embedded.reshape(len(inputs), -1)


def standardise(inputs: torch.Tensor, schema: Schema) -> torch.Tensor:
    """Scale and clip a batch by the schema, and put images' channels first."""
    if inputs.ndim == 2:  # in double precision, since a column's offset can dwarf its spread
        centre, scale = (
            torch.tensor(a, device=inputs.device) for a in (schema.centre, schema.scale)
        )
        return torch.clamp((inputs.double() - centre) / scale, -CLIP, CLIP).float()
    images = torch.clamp((inputs.float() - schema.centre.item()) / schema.scale.item(), -CLIP, CLIP)
    if images.ndim == 3:
        return images[:, None]
    channels_last = images.shape[3] < images.shape[1]
    return images.permute(0, 3, 1, 2) if channels_last else images


def pick_device(device: str | torch.device = "auto") -> torch.device:
    """Return the named device. `auto` is the GPU where there is one."""
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError as error:
        raise SettingsError(f"unknown device {device!r}; use auto, cpu or cuda") from error
    if chosen.type == "cuda" and not torch.cuda.is_available():
        raise SettingsError("no CUDA device is available; use device auto or cpu")
    return chosen
