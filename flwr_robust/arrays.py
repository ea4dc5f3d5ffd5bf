"""Computing with NumPy or with torch, whichever holds the values. Nothing here imports torch."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from flwr_robust.schema import Array

if TYPE_CHECKING:
    import torch

Values: TypeAlias = Any
"""An array or a tensor. Only what both libraries spell alike may be used on it."""
Device: TypeAlias = "torch.device | None"
"""Where values lie. None is NumPy."""

_CACHED_VALUES = 100_000


def is_tensor(values: object) -> bool:
    torch = sys.modules.get("torch")
    return type(values) is not np.ndarray and torch is not None and torch.is_tensor(values)


def is_torch(data: object, kind: str) -> bool:
    """Whether the data are of this class of torch.utils.data, which may not be there at all."""
    module = sys.modules.get("torch.utils.data")
    return module is not None and isinstance(data, getattr(module, kind))


def library(values: Values) -> Any:
    return sys.modules["torch"] if is_tensor(values) else np


def device_of(values: Values) -> Device:
    return values.device if is_tensor(values) else None


def to_numpy(values: Values) -> Array:
    if not is_tensor(values):
        return np.asarray(values)
    unknown_to_numpy = values.dtype == library(values).bfloat16
    return np.asarray((values.float() if unknown_to_numpy else values).detach().cpu().numpy())


def on_gpu(values: Values) -> bool:
    return is_tensor(values) and values.device.type != "cpu"


def tensor_only_on_gpu(values: Values) -> Values:
    """Leave values on a GPU that has double precision. Elsewhere NumPy serves better."""
    return values.detach() if on_gpu(values) and values.device.type != "mps" else to_numpy(values)


def to_device(values: Values, device: Device) -> Values:
    if device is None:
        return to_numpy(values)
    if not is_tensor(values):  # a copy, as torch takes no read-only or reversed array
        values = sys.modules["torch"].from_numpy(np.array(values, order="C"))
    if device.type == "mps" and values.dtype == library(values).float64:  # which it lacks
        values = values.float()
    return values.to(device)


def as_type(values: Values, name: str) -> Values:
    if name == "float64" and is_tensor(values) and values.device.type == "mps":
        name = "float32"
    dtype = getattr(library(values), name)
    return values.to(dtype) if is_tensor(values) else values.astype(dtype, copy=False)


def like(array: Values, values: Values) -> Values:
    """Return the array with the type and the device of `values`."""
    if not is_tensor(values):
        return to_numpy(array).astype(values.dtype, copy=False)
    return to_device(array, values.device).to(values.dtype)


def empty_like(values: Values, shape: tuple[int, ...]) -> Values:
    return values.new_empty(shape) if is_tensor(values) else np.empty(shape, values.dtype)


def take(values: Values, rows: Array) -> Values:
    """Return the rows with these indices."""
    return values[to_device(rows, device_of(values))]


def squared_lengths(rows: Values) -> Values:
    return library(rows).einsum("ij,ij->i", rows, rows)


def add_at(indices: Values, values: Values, size: int) -> Values:
    """Return the sum of the values that have each index below `size`."""
    if is_tensor(values):  # whose `bincount` raises on CUDA if torch is set to be deterministic
        return values.new_zeros(size).index_add_(0, indices, values)
    return np.bincount(indices, values, size)


def by_class(labels: Array) -> dict[int, Array]:
    """Return the indices of each class's records."""
    order = np.argsort(labels, kind="stable")
    held, starts = np.unique(labels[order], return_index=True)
    ends = [*starts[1:].tolist(), len(labels)]
    return {c: order[a:b] for c, a, b in zip(held.tolist(), starts.tolist(), ends, strict=False)}


def channels_first(images: Values) -> Values:
    if images.ndim == 3:
        return images[:, None]
    channels_last = images.shape[3] < images.shape[1]
    return library(images).moveaxis(images, 3, 1) if channels_last else images


@lru_cache(maxsize=64)
def constant(make: Callable[..., Array], *sizes: int, device: Device) -> Values:
    """Return `make(*sizes)` in single precision on the device."""
    return to_device(make(*sizes).astype(np.float32), device)


def resample(values: Values, shape: Sequence[int], weights: Callable[[int, int], Array]) -> Values:
    """Give the last axes this shape. `weights(new, old)` is the matrix for one axis."""
    for axis, size in reversed([*enumerate(shape, values.ndim - len(shape))]):
        if (old := values.shape[axis]) == size:
            continue
        matrix = constant(weights, size, old, device=device_of(values))
        before, after = values.shape[:axis], values.shape[axis + 1 :]
        if after:
            values = matrix @ values.reshape(-1, old, math.prod(after))
        else:
            values = values.reshape(-1, old) @ matrix.T
        values = values.reshape(*before, size, *after)
    return values


def stretch(values: Values, shape: Sequence[int]) -> Values:
    """Give the values this shape by repeating the nearest."""
    for axis, (new, old) in enumerate(zip(shape, values.shape, strict=True)):
        if new != old:
            nearest = to_device(np.arange(new) * old // new, device_of(values))
            values = values[(slice(None),) * axis + (nearest,)]
    return values


def cached_parts(values: Values) -> Iterator[slice]:
    """Yield slices of samples that fit in a CPU's cache, where arithmetic is twice as fast."""
    step = len(values) if on_gpu(values) else _CACHED_VALUES // math.prod(values.shape[1:])
    return (slice(start, start + max(step, 1)) for start in range(0, len(values), max(step, 1)))


def mean_state(states: Values, attended: Values | None) -> Values:
    """Return the mean over an image's places or a text's tokens, apart from its padding."""
    if attended is None:
        return states.float().mean(dim=(2, 3) if states.ndim == 4 else 1)
    weights = to_device(attended, states.device).float()[:, :, None]
    return (states.float() * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1)


def linear(new: int, old: int) -> Array:
    """Linear interpolation, widened against aliasing where it shrinks."""
    distances = (np.arange(new)[:, None] + 0.5) * old / new - np.arange(old) - 0.5
    return _rows_of_one(np.maximum(1 - np.abs(distances) / max(old / new, 1), 0))


def average(new: int, old: int) -> Array:
    """The mean of the old cells that each new one touches."""
    starts, cells = np.arange(new)[:, None] * old, np.arange(old) * new
    return _rows_of_one((cells + new > starts) & (cells < starts + old))


def _rows_of_one(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
