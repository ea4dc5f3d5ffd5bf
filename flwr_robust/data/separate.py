"""Reading for private answers: no record affects another, and none can cause an error."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice
from logging import WARNING

import numpy as np
from flwr.common import log

from flwr_robust.arrays import Values, device_of, library
from flwr_robust.data.batch import Batch
from flwr_robust.data.sources import Unreadable
from flwr_robust.errors import explain

Embed = Callable[[Batch], Values]


def embed_separately(
    records: Iterable[Batch | Unreadable], embed: Embed, batch_size: int
) -> Iterator[Batch | Unreadable]:
    """Yield the records embedded and in order. Only the node's own log tells of failures."""
    warned = False
    for batch in _joined(records, batch_size):
        for part in _embedded(batch, embed, batch_size) if isinstance(batch, Batch) else [batch]:
            if isinstance(part, Unreadable) and not warned:
                warned = True
                log(WARNING, "Cannot screen record %d: %s", part.position, explain(part.error))
            yield part


def _joined(records: Iterable[Batch | Unreadable], size: int) -> Iterator[Batch | Unreadable]:
    """Join neighbouring single records of one shape and type, for speed."""

    def kind(record: Batch | Unreadable) -> object:
        if isinstance(record, Unreadable) or len(record.labels) > 1:
            return None
        inputs = record.inputs
        plain = record.is_array and not record.beside
        return (inputs.shape, inputs.dtype, device_of(inputs)) if plain else None

    for key, alike in groupby(records, kind):
        if key is None:
            yield from alike
        while run := [record for record in islice(alike, size) if isinstance(record, Batch)]:
            positions = np.concatenate([record.positions for record in run])
            inputs = library(run[0].inputs).concatenate([record.inputs for record in run])
            labels = [record.labels[0] for record in run]
            yield Batch(positions, inputs, labels, labels, {})


def _embedded(batch: Batch, embed: Embed, size: int) -> list[Batch | Unreadable]:
    try:
        if len(batch.labels) <= size:
            return [replace(batch, inputs=embed(batch), attended=None, beside={})]
    except Exception as error:  # the user's module may raise anything
        if len(batch.labels) == 1:
            return [Unreadable(int(batch.positions[0]), error)]
    rows = range(len(batch.labels))
    singles = (batch.only([row == chosen for row in rows]) for chosen in rows)
    return [part for single in singles for part in _embedded(single, embed, size)]
