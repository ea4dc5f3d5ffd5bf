"""Reading the forms in which apps keep their training data as minibatches."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, RandomSampler

from flwr_robust.errors import DataError
from flwr_robust.schema import Array

TrainingData: TypeAlias = Any
"""A pair of arrays (x, y), a Dataset or a DataLoader. Batches are pairs or dicts."""

LABEL_KEYS = ("label", "labels", "target", "y")
INPUT_KEYS = ("img", "image", "pixel_values", "x", "features", "input", "inputs", "input_ids")


def read_batches(
    data: TrainingData, *, batch_size: int, columns: tuple[str, str] | None
) -> Iterator[tuple[torch.Tensor, Array]]:
    """Yield every sample once, as inputs and a flat array of whole numbers or words."""
    for batch in _raw_batches(data, batch_size):
        if isinstance(batch, Mapping):
            batch = [batch[key] for key in _keys(batch, columns)]
        if not isinstance(batch, Sequence) or len(batch) < 2:
            raise DataError("the data have no labels; supply pairs of an input and a label")
        inputs, labels = _as_inputs(batch[0]), _as_labels(batch[1])
        if len(inputs) != len(labels):
            raise DataError(f"a batch has {len(inputs)} inputs but {len(labels)} labels")
        yield inputs, labels


def _raw_batches(data: TrainingData, batch_size: int) -> Iterator[Any]:
    if isinstance(data, tuple):
        if len(data) != 2 or any(isinstance(part, DataLoader) for part in data):
            raise DataError("a tuple must be (x, y); of several loaders, supply the training one")
        x, y = (part if torch.is_tensor(part) else np.asarray(part) for part in data)
        if x.ndim == 0 or x.shape[:1] != y.shape[:1]:
            raise DataError(
                f"the data are misshapen: x is {tuple(x.shape)} but y is {tuple(y.shape)}"
            )
        for start in range(0, len(x), batch_size):
            yield x[start : start + batch_size], y[start : start + batch_size]
    elif isinstance(data, DataLoader):
        yield from _steady(data)
    else:
        yield from DataLoader(data, batch_size=batch_size)


def _steady(loader: DataLoader[Any]) -> DataLoader[Any]:
    """Return a loader of the same samples that neither shuffles nor drops its last batch."""
    if loader.batch_size is None or isinstance(loader.dataset, IterableDataset):
        return loader
    return DataLoader(
        loader.dataset,
        batch_size=loader.batch_size,
        sampler=None if isinstance(loader.sampler, RandomSampler) else loader.sampler,
        collate_fn=loader.collate_fn,
        num_workers=loader.num_workers,
        worker_init_fn=loader.worker_init_fn,
    )


def _keys(batch: Mapping[str, Any], columns: tuple[str, str] | None) -> Sequence[str]:
    if columns is None:
        labels = [key for key in batch if key.lower() in LABEL_KEYS]
        others = [key for key in batch if key not in labels]
        inputs = others if len(others) == 1 else [k for k in others if k.lower() in INPUT_KEYS]
        if len(inputs) == len(labels) == 1:
            return inputs + labels
    elif all(key in batch for key in columns):
        return columns
    raise DataError(f"batches have the keys {list(batch)}; pass columns=(input key, label key)")


def _as_inputs(values: Any) -> torch.Tensor:
    if not torch.is_tensor(values):
        array = np.asarray(values)
        if array.dtype == object:  # as from a DataFrame with both bool and float columns
            with suppress(TypeError, ValueError):
                array = array.astype(float)
        if array.dtype.kind not in "biuf":
            raise DataError(f"inputs must be numbers, not {array.dtype}; encode them first")
        values = torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
    inputs: torch.Tensor = values.detach()
    return inputs[:, None] if inputs.ndim == 1 else inputs


def _as_labels(values: Any) -> Array:
    labels = np.asarray(values.detach().cpu() if torch.is_tensor(values) else values)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all():
        labels = labels.argmax(axis=1)
    if labels.ndim != 1:
        raise DataError(f"the labels are misshapen, {labels.shape}; give one class a sample")
    if labels.dtype.kind in "OSU":
        return labels.astype(str)
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
        raise DataError("the labels hold non-finite values; drop or label those samples")
    if labels.dtype.kind == "f" and (labels != labels.round()).any():
        raise DataError("the labels are fractional, like regression targets; bin them into classes")
    if np.abs(labels.astype(float)).max(initial=0) > 2**53:
        raise DataError("the labels are absurd; number the classes from zero")
    return labels.astype(np.int64)
