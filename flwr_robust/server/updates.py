"""Vetting replies, so that a bad one cannot end or spoil a round, and averaging them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from logging import WARNING
from typing import Any, cast

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp.strategy import FedAvg

from flwr_robust._flower import valid_train_replies
from flwr_robust.schema import Array

MISSHAPEN = "its arrays are misshapen"


@dataclass(frozen=True)
class Update:
    """A reply of either API, in outline."""

    node: str
    arrays: Mapping[str, bytes]
    """Each in NumPy's file format, as Flower sends them."""
    numbers: Sequence[float]
    """What must be finite besides the arrays."""
    form: Hashable = None
    """What else the strategy needs to be alike in all replies."""
    flaw: str | None = None


def outline(reply: Message, weight_keys: set[str]) -> Update:
    """Return the update in a reply of the Message API."""
    arrays: dict[str, bytes] = {}
    numbers: list[float] = []
    form: set[object] = set()
    flaw = None
    for name, record in reply.content.items():
        if isinstance(record, ArrayRecord):
            form.add(name)
            arrays |= {key: array.data for key, array in record.items()}
        elif isinstance(record, MetricRecord):
            for key, value in record.items():
                form.add((name, key, len(value) if isinstance(value, list) else None))
                numbers += value if isinstance(value, list) else [value]
                if key in weight_keys and (isinstance(value, list) or value <= 0):
                    flaw = f"its {key} is not a positive number"
    return Update(str(reply.metadata.src_node_id), arrays, numbers, frozenset(form), flaw)


def vet(updates: Sequence[Update], sent: Mapping[str, bytes]) -> list[bool]:
    """Return whether each update is sound, and log why the others are dropped.

    An app may return other arrays than it was `sent`, such as part of the model. So the right
    shapes are those of most replies, with a vote for the sent model, which wins a tie.
    """
    model = {key: view(data) for key, data in sent.items()}
    inspected = [_inspect(update, model) for update in updates]
    flaws = [flaw for flaw, _ in inspected]

    def outvote(traits: dict[int, Hashable], first: list[Hashable], flaw: str) -> None:
        for usual, _ in Counter([*first, *traits.values()]).most_common(1):
            for index in traits:
                flaws[index] = None if traits[index] == usual else flaw

    def standing() -> list[tuple[int, Update]]:
        return [(index, update) for index, update in enumerate(updates) if not flaws[index]]

    shapes = {index: inspected[index][1] for index, _ in standing()}
    outvote(shapes, [_shapes(model)] if sent else [], MISSHAPEN)
    outvote({i: u.form for i, u in standing()}, [], "its records or metrics are unlike the others'")

    for update, flaw in zip(updates, flaws, strict=True):
        if flaw:
            log(WARNING, "Dropped the reply of node %s: %s", update.node, flaw)
    return [not flaw for flaw in flaws]


def view(data: bytes) -> Array:
    """Read a serialised numeric array without copying it. Raise ValueError for anything else."""
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, fortran, dtype = _header(data[:start])
    return np.frombuffer(data, dtype, offset=start).reshape(shape, order="F" if fortran else "C")


def like(average: Array, original: Array) -> Array:
    """Give an integer buffer, such as BatchNorm's counter, its type back after averaging."""
    if original.dtype.kind in "biu" and average.dtype.kind == "f":
        return np.asarray(np.rint(average), dtype=original.dtype)
    return average


@lru_cache(maxsize=4096)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse a header once for all replies: it costs more than checking a small array."""
    stream = BytesIO(header)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biuf":
        raise ValueError(f"{dtype} is not numeric")
    return shape, fortran, dtype


def _inspect(update: Update, model: Mapping[str, Array]) -> tuple[str | None, Hashable]:
    """Return what is wrong with an update on its own, if anything, and its shapes."""
    try:
        arrays = {key: view(data) for key, data in update.arrays.items()}
    except ValueError:
        return "its arrays cannot be read", None
    shapes = _shapes(arrays)
    if arrays.keys() == model.keys() and shapes != _shapes(model):
        return MISSHAPEN, None
    if not all(_is_finite(array, model.get(key)) for key, array in arrays.items()):
        return "its arrays hold non-finite values", None
    if not all(map(math.isfinite, update.numbers)):
        return "its metrics hold non-finite values", None
    return update.flaw, shapes


def _shapes(arrays: Mapping[str, Array]) -> Hashable:
    return frozenset((key, array.shape) for key, array in arrays.items())


def _is_finite(array: Array, sent: Array | None) -> bool:
    """Infinities that were sent, as in an attention mask, may come back."""
    finite = np.isfinite(array)
    if finite.all():
        return True
    return sent is not None and sent.shape == array.shape and bool((finite | (array == sent)).all())


class QuickFedAvg(FedAvg):
    """The same arithmetic in the same order. The time that it saves pays for vetting replies."""

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        sound = valid_train_replies(self, replies)
        if not sound:
            return None, None
        contents = [reply.content for reply in sound]
        weights = [self._weight(content) for content in contents]
        total = sum(weights)
        sums: dict[str, np.ndarray] = {}
        for content, weight in zip(contents, weights, strict=True):
            [record] = content.array_records.values()
            for key, array in record.items():
                if key in sums:
                    sums[key] += view(array.data) * (weight / total)
                else:
                    sums[key] = view(array.data) * (weight / total)
        arrays = ArrayRecord({key: FlowerArray(np.asarray(value)) for key, value in sums.items()})
        return arrays, self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def _weight(self, content: RecordDict) -> float:
        [metrics] = content.metric_records.values()
        return cast(float, metrics[self.weighted_by_key])
