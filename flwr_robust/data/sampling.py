"""Which records a DataLoader trains on, whatever their order and however often it draws them."""

from collections.abc import Iterable, Sized
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from flwr_robust.schema import Array

_EPOCHS = 3
_MOST_REPEATS = 10  # of the dataset in one epoch, which ends a sampler that never would


def is_indexed(loader: DataLoader[Any]) -> bool:
    """Whether records can be fetched by index: not from a stream, nor from ready-made batches."""
    if isinstance(loader.dataset, IterableDataset):
        return False
    return loader.batch_sampler is not None or isinstance(loader.sampler, BatchSampler)


def declared_indices(loader: DataLoader[Any]) -> Array | None:
    """Return the records in index order, if the sampler is of a kind that says which they are."""
    sampler = _sampler(loader)
    while type(sampler) is BatchSampler:
        sampler = sampler.sampler
    if type(sampler) in (SequentialSampler, RandomSampler):
        return np.arange(len(sampler.data_source))
    if type(sampler) is WeightedRandomSampler:
        return np.flatnonzero(sampler.weights.cpu())
    if type(sampler) is SubsetRandomSampler:
        return _distinct(sampler.indices)
    if type(sampler).__module__.startswith("opacus.") and hasattr(sampler, "sample_rate"):
        return np.arange(len(cast(Sized, loader.dataset)))
    if isinstance(sampler, list | tuple | range | np.ndarray | torch.Tensor):
        return _distinct(sampler)
    return None


def indices(loader: DataLoader[Any]) -> Array:
    """Return the records in index order. A sampler whose choice varies could choose any."""
    if (declared := declared_indices(loader)) is not None:
        return declared
    size = len(cast(Sized, loader.dataset))
    with torch.random.fork_rng(devices=[]):
        first, *later = (
            _distinct(islice(_sampler(loader), _MOST_REPEATS * size)) for _ in range(_EPOCHS)
        )
    varies = any(epoch.size and not np.array_equal(first, epoch) for epoch in later)
    return np.arange(size) if varies and first.dtype.kind in "iu" else first


def _sampler(loader: DataLoader[Any]) -> Any:
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def _distinct(drawn: Iterable[Any]) -> Array:
    """Return the sorted indices in a series of indices or of batches of them."""
    return np.array(sorted({index for item in drawn for index in np.ravel(item).tolist()}))
