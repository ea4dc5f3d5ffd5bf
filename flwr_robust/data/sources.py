"""Reading the forms in which apps keep their training data: each record once, in index order."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from flwr_robust.data.batch import LABEL_KEYS, Batch, are_places, parse
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.sampling import declared_indices, indices, is_indexed
from flwr_robust.errors import DataError, ScreeningError, explain
from flwr_robust.schema import Array

_Fetch: TypeAlias = Callable[[list[Any]], Iterator[Any]]
"""Given lists of indices, returns a raw batch for each. It goes on after one that raises."""


@dataclass(frozen=True)
class Unreadable:
    """A record that could not be loaded, or holds no input and label."""

    position: int
    error: Exception


def read_batches(
    data: TrainingData, *, batch_size: int, columns: Columns | None
) -> Iterator[tuple[torch.Tensor, Array]]:
    """Yield `read_strictly`'s inputs and labels."""
    for batch in read_strictly(data, batch_size, columns):
        yield batch.inputs, np.array(batch.labels)


def read_strictly(
    data: TrainingData, batch_size: int, columns: Columns | None, skipped: Container[int] = ()
) -> Iterator[Batch]:
    """Yield every record but the `skipped`, or raise an error that names the first unusable one."""
    for batch in read(data, batch_size, columns):
        if isinstance(batch, Unreadable):
            if batch.position in skipped:
                continue
            cause = explain(batch.error)
            if isinstance(batch.error, DataError):
                raise DataError(f"in record {batch.position}, {cause}") from batch.error
            raise ScreeningError(  # it may pass, so the node is asked again
                f"record {batch.position} cannot be read ({cause[:150]}); repair or drop it"
            ) from batch.error
        kept = batch.only([row not in skipped for row in batch.positions.tolist()])
        for row, flaw in kept.flaws.items():
            hint = ", or pass `columns` if the second field is no label" if kept.ambiguous else ""
            raise DataError(f"in record {kept.positions[row]}, {flaw}{hint}")
        yield kept


def is_separable(data: TrainingData) -> bool:
    """Whether each record is sure to be read once and alone. It looks at no record."""
    if isinstance(data, DataLoader):
        return is_indexed(data) and declared_indices(data) is not None
    return not isinstance(data, IterableDataset)


def read(
    data: TrainingData, batch_size: int, columns: Columns | None, *, separately: bool = False
) -> Iterator[Batch | Unreadable]:
    """Yield every record. Read `separately`, none can affect another, as padding would."""
    fetch: _Fetch
    if hasattr(data, "iloc"):
        data, columns = _split_frame(data, columns), None
    if isinstance(data, tuple):
        parts, columns = _arrays(data, columns), None
        order, fetch = np.arange(len(parts[0])), partial(_slices, parts)
        if separately and not _is_uniform(parts[0]):
            batch_size = 1
    else:
        loader = data if isinstance(data, DataLoader) else DataLoader(data, batch_size)
        if not is_indexed(loader):
            yield from _stream(loader, columns)
            return
        order, fetch = indices(loader), partial(_collated, loader)
        batch_size = 1 if separately else loader.batch_size or batch_size

    keys = order.tolist()
    places = order if order.dtype.kind in "iu" else np.arange(len(order))  # keys may be words

    def batches(starts: range, size: int) -> Iterator[tuple[range, Batch | Unreadable]]:
        spans = [range(start, min(start + size, starts.stop)) for start in starts[::size]]
        raw = fetch([keys[span.start : span.stop] for span in spans])
        for span in spans:
            try:
                yield span, parse(next(raw), columns)
            except Exception as error:  # the user's code may raise anything
                yield span, Unreadable(int(places[span.start]), error)

    for span, batch in batches(range(len(keys)), batch_size):
        if isinstance(batch, Batch) and len(batch.labels) == len(span):
            yield replace(batch, positions=places[span.start : span.stop])
            continue
        # Alone, each record shows whether it is the cause.
        for one, record in batches(span, 1) if len(span) > 1 else [(span, batch)]:
            if isinstance(record, Batch):  # a collate function may make any number of rows of it
                rows = len(record.labels)
                record = replace(record, positions=np.full(rows, places[one.start]))
                if rows:
                    yield record.only([row == 0 or not separately for row in range(rows)])
            elif isinstance(batch, Unreadable):  # otherwise training skips it too
                yield record


def _split_frame(frame: Any, columns: Columns | None) -> tuple[Any, Any]:
    if columns and all(name in frame for name in columns):
        return np.array(frame[columns[0]].tolist()), frame[columns[1]]
    labels = [name for name in frame if str(name).lower() in LABEL_KEYS]
    if len(labels) != 1:
        raise DataError("a DataFrame needs one column named `label`; rename it, or supply (x, y)")
    return frame.drop(columns=labels), frame[labels[0]]


def _arrays(data: tuple[Any, ...], columns: Columns | None) -> Sequence[Any]:
    if columns and are_places(columns) and all(-len(data) <= int(c) < len(data) for c in columns):
        data = tuple(data[int(column)] for column in columns)
    if len(data) != 2 or any(isinstance(part, DataLoader) for part in data):
        raise DataError("a tuple must be (x, y); of several loaders, supply the training one")
    # Lists stay lists, since one odd item would change the type of a whole array.
    x, y = (p if isinstance(p, torch.Tensor | list | tuple) else np.asarray(p) for p in data)
    shapes = [tuple(p.shape) if hasattr(p, "shape") else (len(p),) for p in (x, y)]
    if not shapes[0] or shapes[0][:1] != shapes[1][:1]:
        raise DataError(f"the data are misshapen: x is {shapes[0]} but y is {shapes[1]}")
    return x, y


def _is_uniform(x: Any) -> bool:
    """Whether all inputs have one shape and type, so that slicing them together is harmless."""
    return torch.is_tensor(x) or (isinstance(x, np.ndarray) and x.dtype.kind in "biuf")


def _slices(parts: Sequence[Any], chunks: list[list[int]]) -> Iterator[Any]:
    return ([part[chunk[0] : chunk[-1] + 1] for part in parts] for chunk in chunks)


def _collated(loader: DataLoader[Any], chunks: list[Any]) -> Iterator[Any]:
    indexed_by_lists = loader.batch_sampler is None
    order = {"sampler": chunks, "batch_size": None} if indexed_by_lists else {}
    workers = {"num_workers": loader.num_workers, "worker_init_fn": loader.worker_init_fn}
    return _iterate(loader, **workers, **(order or {"batch_sampler": chunks}))


def _stream(loader: DataLoader[Any], columns: Columns | None) -> Iterator[Batch]:
    """Yield records that have no index, numbered as they come. Workers could each repeat them."""
    iterable, seen = isinstance(loader.dataset, IterableDataset), 0
    sampler = None if iterable else indices(loader).tolist()
    for raw in _iterate(loader, batch_size=loader.batch_size, sampler=sampler):
        batch = parse(raw, columns)
        yield replace(batch, positions=seen + batch.positions)
        seen += len(batch.labels)


def _iterate(loader: DataLoader[Any], **options: Any) -> Iterator[Any]:
    generator = torch.Generator()  # or each pass would draw on training's random numbers
    return iter(
        DataLoader(loader.dataset, collate_fn=loader.collate_fn, generator=generator, **options)
    )
