"""torch's DataLoader: which records it trains on, fetching those, and leaving some out."""

import random
from collections.abc import Callable, Iterable, Iterator, Sized
from copy import copy
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, cast

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    default_collate,
    default_convert,
)

from flwr_robust.data.augmentation import worker_init
from flwr_robust.data.batch import collate
from flwr_robust.schema import Array

_EPOCHS = 3
_MOST_REPEATS = 10  # an endless sampler is cut off at this many times the dataset's length
_WORKER_OPTIONS = "num_workers", "multiprocessing_context", "timeout", "prefetch_factor"


def is_indexed(loader: DataLoader[Any]) -> bool:
    """Whether records can be fetched by index: not from a stream, nor from ready-made batches."""
    if isinstance(loader.dataset, IterableDataset):
        return False
    return loader.batch_sampler is not None or isinstance(loader.sampler, BatchSampler)


def declared_indices(loader: DataLoader[Any]) -> Array | None:
    """Return the records in index order, if the sampler is of a kind that says which they are."""
    sampler = _innermost(loader)
    if type(sampler) in (SequentialSampler, RandomSampler):
        return np.arange(len(sampler.data_source))
    if type(sampler) is DistributedSampler:  # other epochs and processes train on the rest
        return np.arange(len(cast(Sized, sampler.dataset)))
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
    """Return the records that it trains on, in index order: all, if they vary between epochs."""
    if (declared := declared_indices(loader)) is not None:
        return declared
    size, sampler = len(cast(Sized, loader.dataset)), _innermost(loader)
    if isinstance(sampler, _Skipping):
        whole = indices(_changed(loader, batch_sampler=sampler.sampler))
        return whole[~np.isin(whole, [*sampler.dropped])]
    if hasattr(sampler, "set_epoch"):  # its draws vary only when the app starts a new epoch
        return np.arange(size)
    with torch.random.fork_rng(devices=[]):
        first, *later = (
            _distinct(islice(_sampler(loader), _MOST_REPEATS * size)) for _ in range(_EPOCHS)
        )
    varies = any(epoch.size and not np.array_equal(first, epoch) for epoch in later)
    return np.arange(size) if varies and first.dtype.kind in "iu" else first


def _sampler(loader: DataLoader[Any]) -> Any:
    return loader.sampler if loader.batch_sampler is None else loader.batch_sampler


def _innermost(loader: DataLoader[Any]) -> Any:
    sampler = _sampler(loader)
    while type(sampler) is BatchSampler:
        sampler = sampler.sampler
    return sampler


def _distinct(drawn: Iterable[Any]) -> Array:
    """Return the sorted indices in a series of indices or of batches of them."""
    return np.array(sorted({index for item in drawn for index in np.ravel(item).tolist()}))


def fetch(loader: DataLoader[Any], chunks: list[Any]) -> Iterator[Any]:
    """Return a raw batch for each list of indices."""
    indexed_by_lists = loader.batch_sampler is None
    order = {"sampler": chunks, "batch_size": None} if indexed_by_lists else {}
    return _iterate(loader, **(order or {"batch_sampler": chunks}))


def has_own_collate(loader: DataLoader[Any]) -> bool:
    """Whether a record may read differently in another batch, as it does if it is padded."""
    return loader.collate_fn not in (default_collate, default_convert)


def one_by_one(loader: DataLoader[Any]) -> DataLoader[Any]:
    """Return a copy that screening reads in batches of one."""
    return _changed(loader, batch_size=1)


def for_a_glance(loader: DataLoader[Any]) -> DataLoader[Any]:
    """Return a copy that is quick to start, and whose augmentation draws anew in each pass.

    It keeps a worker only where the records may depend on one, or a time-out does.
    """
    needed = loader.worker_init_fn or loader.timeout or isinstance(loader.dataset, IterableDataset)
    if loader.num_workers and needed:
        start = partial(_start_unseeded, loader.worker_init_fn)
        return _changed(loader, num_workers=1, worker_init_fn=start)
    return _changed(loader, num_workers=0)


def _start_unseeded(own: Callable[[int], None] | None, worker: int) -> None:
    torch.seed()
    np.random.seed()
    random.seed()
    if own:
        own(worker)


def stream(loader: DataLoader[Any]) -> Iterator[Any]:
    """Return the raw batches of a loader that is not indexed."""
    sampler = None if isinstance(loader.dataset, IterableDataset) else indices(loader).tolist()
    return _iterate(loader, batch_size=loader.batch_size, sampler=sampler)


def _iterate(loader: DataLoader[Any], **options: Any) -> Iterator[Any]:
    if loader.num_workers:
        options |= {name: getattr(loader, name) for name in _WORKER_OPTIONS}
        options["worker_init_fn"] = worker_init(loader.worker_init_fn)
    generator = torch.Generator()  # or each pass would draw on training's random numbers
    # torch's default would transpose lists of numbers, and takes no images of Pillow's.
    join = collate if loader.collate_fn is default_collate else loader.collate_fn
    return iter(DataLoader(loader.dataset, collate_fn=join, generator=generator, **options))


def _changed(loader: DataLoader[Any], **settings: Any) -> DataLoader[Any]:
    """Return a copy with these settings. Unlike a new loader, it keeps any subclass."""
    twin = copy(loader)
    # DataLoader refuses assignments to some settings, and keeps persistent workers in `_iterator`.
    vars(twin).update(settings, _iterator=None)
    return twin


def loader_without(
    loader: DataLoader[Any], positions: Array, remainder: Callable[[Any], Any]
) -> DataLoader[Any]:
    """Return a copy that never yields these records."""
    sampler: Any = loader.sampler
    batches: Any = loader.batch_sampler
    dataset, dropped = loader.dataset, frozenset(positions.tolist())
    if loader.batch_size is None and batches is not None:
        batches = _Skipping(batches, dropped)
    elif batches is None:
        sampler = _Skipping(sampler, dropped)
    else:
        if type(sampler) in (SequentialSampler, RandomSampler) and sampler.data_source is dataset:
            sampler = copy(sampler)
            sampler.data_source = dataset = remainder(dataset)
        else:
            sampler = _Skipping(sampler, dropped)
        batches = BatchSampler(sampler, batches.batch_size, loader.drop_last)
    return _changed(loader, dataset=dataset, sampler=sampler, batch_sampler=batches)


@dataclass(frozen=True)
class _Skipping:
    """A sampler of indices, or of lists of them, that passes over some."""

    sampler: Iterable[Any]
    dropped: frozenset[int]

    def __iter__(self) -> Iterator[Any]:
        for drawn in self.sampler:
            kept = [index for index in np.ravel(drawn).tolist() if index not in self.dropped]
            if kept:
                yield kept if np.ndim(drawn) else kept[0]

    def __len__(self) -> int:
        """Exact unless the sampler draws with replacement, when it is one epoch's length."""
        return sum(1 for _ in self)

    def __getattr__(self, name: str) -> Any:
        """Pass on such calls as `set_epoch`."""
        return getattr(object.__getattribute__(self, "sampler"), name)
