"""A client's training data, as screening sees them."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from flwr_robust.discriminators.sources import TrainingData, read_batches
from flwr_robust.errors import DataError
from flwr_robust.screening.arrays import Array
from flwr_robust.screening.labels import MAX_CLASSES
from flwr_robust.screening.schema import MAX_MAGNITUDE, Description, Schema, count_scales

CLIP = 8.0
"""Standardised values are cut off here, so that magnitude buys a sample no influence."""


@dataclass(frozen=True)
class Samples:
    """Reads `data` in minibatches, so that any local size fits."""

    data: TrainingData
    device: torch.device
    features: torch.nn.Module | None = None
    columns: tuple[str, str] | None = None
    min_class_count: int = 1
    batch_size: int = 256

    def describe(self) -> Description:
        """Return the outline of the data, in one pass."""
        counts: Counter[str] = Counter()
        shapes: set[tuple[int, ...]] = set()
        seen, mean, squares = 0, np.zeros(1), np.zeros(1)
        for inputs, labels in self.embedded():
            shapes.add(shape := tuple(inputs.shape[1:]))
            if len(shapes) > 1:
                raise DataError(f"the samples are misshapen: {sorted(shapes)}; give all one shape")
            counts.update(labels)
            if len(counts) > MAX_CLASSES:
                raise DataError(f"the labels are absurd: there are over {MAX_CLASSES:,} classes")
            values = inputs.cpu().double().numpy().reshape(-1, count_scales(shape))
            _check_values(values)
            # Chan's update, which stays accurate where the mean dwarfs the spread.
            shift, total = values.mean(axis=0) - mean, seen + len(values)
            squares = squares + len(values) * (values.var(axis=0) + shift**2 * seen / total)
            mean, seen = mean + shift * len(values) / total, total
        held = tuple(sorted(counts))
        sizes = tuple(counts[label] for label in held)
        spread = np.sqrt(squares / seen)
        return Description(shapes.pop(), held, sizes, mean, spread, self.embedding)

    def batches(self, schema: Schema) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield standardised float32 inputs and class indices, on the device.

        Images come as (samples, channels, height, width), and tables as (samples, columns).
        """
        index = {label: position for position, label in enumerate(schema.labels)}
        for inputs, labels in self.embedded():
            if inputs.shape[1:] != schema.shape or not index.keys() >= set(labels):
                raise DataError("the data changed during screening; keep them fixed until it ends")
            classes = torch.tensor([index[label] for label in labels], device=self.device)
            yield standardise(inputs.to(self.device), schema), classes

    @property
    def embedding(self) -> str:
        """Identifies `features` by its weights: clients with different ones cannot be compared."""
        if self.features is None:
            return ""
        digest = hashlib.sha256()
        for tensor in (*self.features.parameters(), *self.features.buffers()):
            digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())
        return digest.hexdigest()[:16]

    def embedded(self) -> Iterator[tuple[torch.Tensor, list[str]]]:
        """Yield inputs, after `features` but not standardised, and their labels as text."""
        empty = True
        for inputs, labels in self._read():
            if self.min_class_count > 1:
                shown = np.isin(labels.astype(str), self._shown_labels)
                inputs, labels = inputs[torch.from_numpy(shown)], labels[shown]
            if len(labels):
                empty = False
                yield self._embed(inputs), [str(label) for label in labels.tolist()]
        if empty and self.min_class_count > 1:
            raise DataError(
                f"no class has {self.min_class_count} samples; add data or lower min_class_count"
            )
        if empty:
            raise DataError("the data are empty")

    def _read(self) -> Iterator[tuple[torch.Tensor, Array]]:
        return read_batches(self.data, batch_size=self.batch_size, columns=self.columns)

    @cached_property
    def _shown_labels(self) -> list[str]:
        counts = Counter(str(label) for _, labels in self._read() for label in labels.tolist())
        return [label for label, count in counts.items() if count >= self.min_class_count]

    def _embed(self, inputs: torch.Tensor) -> torch.Tensor:
        if self.features is None:
            return inputs
        module = self.features.to(self.device).eval()
        if inputs.dtype == torch.float64:  # NumPy's default, which few modules take
            inputs = inputs.to(next((p.dtype for p in module.parameters()), torch.float32))
        with torch.no_grad():
            embedded: torch.Tensor = module(inputs.to(self.device))
        return embedded.reshape(len(inputs), -1)


def _check_values(values: Array) -> None:
    largest = np.abs(values).max()
    if not np.isfinite(largest):
        raise DataError("the data hold non-finite values; drop or fill them")
    if largest > MAX_MAGNITUDE:
        raise DataError(f"the data are of absurd magnitude, up to {largest:.3g}")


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
