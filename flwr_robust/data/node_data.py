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

from flwr_robust.data.pretrained import Pretrained
from flwr_robust.data.sources import TrainingData, read_batches
from flwr_robust.errors import DataError, SettingsError
from flwr_robust.schema import MAX_LABELS, MAX_MAGNITUDE, Array, Description, Schema, count_scales

Batches: TypeAlias = Iterable[tuple[torch.Tensor, torch.Tensor]]
"""Standardised inputs and class indices."""

CLIP = 8.0
"""Standardised values are cut off here, so that magnitude buys a sample no influence."""


@dataclass(frozen=True)
class NodeData:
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
            if len(counts) > MAX_LABELS:
                raise DataError(f"the labels are absurd: there are over {MAX_LABELS:,} classes")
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

    def lenient_batches(self, schema: Schema) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Like `batches`, but no sample can cause an error, which would reveal it.

        An unknown label is class -1, and non-finite values are zero.
        """
        index = {label: position for position, label in enumerate(schema.labels)}
        for inputs, labels in self.embedded():
            if inputs.shape[1:] != schema.shape:
                raise DataError("the samples are misshapen")
            values = inputs.to(self.device).double().nan_to_num(0, 0, 0)
            if schema.per_sample:
                values = layer_norm(values, schema.shape, eps=1e-30).nan_to_num(0, 0, 0)
            classes = torch.tensor([index.get(label, -1) for label in labels], device=self.device)
            yield standardise(values, schema).nan_to_num(0), classes

    def label_counts(self, size: int) -> tuple[tuple[int, ...], Array]:
        """Return the shape of a sample, and how many have each label from 0 to `size` - 1."""
        index = {str(label): label for label in range(size)}
        counts = np.zeros(size)
        for inputs, labels in self.embedded():
            shape = tuple(inputs.shape[1:])
            if not size:
                break
            np.add.at(counts, [index[label] for label in labels if label in index], 1)
        return shape, counts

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
