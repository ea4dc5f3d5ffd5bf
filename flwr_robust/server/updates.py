"""Vetting replies, so that a bad one cannot end or spoil a round, and averaging them."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from logging import WARNING
from typing import Any, TypeAlias, cast

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, Error, Message, MetricRecord, RecordDict
from flwr.common import log, ndarray_to_bytes
from flwr.serverapp.strategy import FedAvg

from flwr_robust._flower import ErrorCode, make_message, records_of, valid_train_replies
from flwr_robust.protocol.describe import FINGERPRINT_KEY
from flwr_robust.protocol.wire import ENCLOSURE
from flwr_robust.schema import Array

Flaws: TypeAlias = list[str | None]
"""For each update, why it is dropped, or None if it is sound."""

MISSHAPEN = "its arrays are misshapen"
DROPPED: int = ErrorCode.UNKNOWN
"""The code of the error that takes the place of an unsound reply."""


@dataclass(frozen=True)
class Update:
    """What vetting needs to know of a reply of either API."""

    node: str
    records: Sequence[Mapping[str, bytes]]
    """Its sets of arrays, each array in NumPy's file format, as Flower sends them."""
    empty: bool = False
    """It counts no examples."""
    form: Hashable = None
    """The names of its records and metrics, which must be the same in all replies."""
    flaw: str | None = None
    count: float = 0
    """The examples, batches or steps that it counts."""
    fingerprint: str = ""
    """That of the data on which it was trained, if the node says."""


def outline(
    reply: Message,
    weight_keys: Collection[str],
    loss_keys: Collection[str] = (),
    *,
    arrays: bool = True,
    list_lengths: bool = True,
) -> Update:
    """Return the update in a reply of the Message API, and take out what screening enclosed.

    Weights and losses steer the model, so they are checked. Any other metric may be NaN.
    """
    named = sorted(records_of(reply.content, ArrayRecord).items()) if arrays else []
    form: set[object] = {name for name, _ in named}
    empty, flaw, count = False, None, 0.0
    for name, metrics in records_of(reply.content, MetricRecord).items():
        for key, value in metrics.items():
            form.add((name, key, len(value) if list_lengths and isinstance(value, list) else None))
            if key in weight_keys or key in loss_keys:
                empty |= key in weight_keys and value == 0
                if isinstance(value, list) or not 0 <= value < math.inf:
                    flaw = f"its {key} is not zero or a positive, finite number"
                elif key in weight_keys:
                    count = value
    records = [{key: array.data for key, array in record.items()} for _, record in named]
    enclosed: Mapping[str, object] = reply.content.pop(ENCLOSURE, {})
    node, fingerprint = str(reply.metadata.src_node_id), str(enclosed.get(FINGERPRINT_KEY, ""))
    return Update(node, records, empty, frozenset(form), flaw, count, fingerprint)


def as_seen(replies: Iterable[Message], flaws: Flaws, *, copied: bool = False) -> list[Message]:
    """Return the replies for a strategy, given the flaws of those that have content.

    An error stands for an unsound one, so that the strategy can count it. Some strategies empty
    the others' array records, which must be `copied` if there may be a second try.
    """
    remaining = iter(flaws)

    def seen(reply: Message) -> Message:
        if flaw := next(remaining):
            error = Error(DROPPED, f"Its reply was dropped: {flaw}.")
            return make_message(reply.metadata, error=error)
        if not copied:
            return reply
        arrays = {name: ArrayRecord({**own}) for name, own in reply.content.array_records.items()}
        return make_message(reply.metadata, content=RecordDict({**reply.content, **arrays}))

    return [seen(reply) if reply.has_content() else reply for reply in replies]


def vet(updates: Sequence[Update], sent: Mapping[str, bytes], *, loose: bool = False) -> Flaws:
    """Return each update's flaw, which is None if it is sound.

    An app may return other arrays than it was `sent`, such as part of the model. So the right
    shapes are those of most replies, with a vote for the sent model, which wins a tie.
    If `loose`, arrays may differ in size, as adapters of other ranks do, or be mere bytes.
    """
    model = {key: view(data) for key, data in sent.items()}
    inspected = [_inspect(update, model, loose) for update in updates]
    flaws = [flaw for flaw, _ in inspected]

    def outvote(traits: dict[int, Hashable], first: list[Hashable], flaw: str) -> None:
        for usual, _ in Counter([*first, *traits.values()]).most_common(1):
            for index in traits:
                flaws[index] = None if traits[index] == usual else flaw

    def standing() -> dict[int, Update]:
        return {index: update for index, update in enumerate(updates) if not flaws[index]}

    model_votes = sent and any(len(update.records) <= 1 for update in updates)
    shapes = {index: inspected[index][1] for index in standing()}
    outvote(shapes, [(_shapes(model, loose),)] if model_votes else [], MISSHAPEN)
    forms = {index: update.form for index, update in standing().items()}
    outvote(forms, [], "its records or metrics are unlike the others'")
    if all(update.empty for update in standing().values()):  # their average would be 0 / 0
        flaws = [flaw or "no reply counts any examples" for flaw in flaws]
    return flaws


def logged(updates: Sequence[Update], flaws: Flaws) -> Flaws:
    for update, flaw in zip(updates, flaws, strict=True):
        if flaw:
            log(WARNING, "Dropped the reply of node %s: %s", update.node, flaw)
    return flaws


def is_numeric(model: Mapping[str, bytes]) -> bool:
    """Whether `view` can read every array."""
    try:
        for data in model.values():
            view(data)
    except ValueError:
        return False
    return True


def view(data: bytes) -> Array:
    """Read a serialised numeric array without copying it. Raise ValueError for anything else."""
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, fortran, dtype = _header(data[:start])
    return np.frombuffer(data, dtype, offset=start).reshape(shape, order="F" if fortran else "C")


def integer_buffers(model: Mapping[str, bytes], *, loose: bool) -> dict[str, Array]:
    """Return the whole numbers that are to be averaged, such as BatchNorm's counter.

    If `loose`, integers may be quantised weights or secret shares. Then only int64 and bool arrays
    count, and only in a model that also has floats.
    """
    if not is_numeric(model):
        return {}
    arrays = {key: view(data) for key, data in model.items()}
    whole = {key: array for key, array in arrays.items() if array.dtype.kind in "biu"}
    if loose and len(whole) == len(arrays):
        return {}
    return {key: a for key, a in whole.items() if not loose or a.dtype in (np.int64, np.bool_)}


def retyped(
    average: Mapping[str, bytes], sent: Mapping[str, bytes], *, loose: bool
) -> dict[str, bytes]:
    """Return the integer buffers that averaging has made floats, with their types back."""
    buffers = integer_buffers(sent, loose=loose) if is_numeric(average) else {}
    return {
        key: ndarray_to_bytes(np.asarray(np.rint(view(data)), buffers[key].dtype))
        for key, data in average.items()
        if key in buffers and view(data).dtype.kind == "f"
    }


@lru_cache(maxsize=4096)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parse a header once for all replies: it costs more than checking a small array."""
    stream = BytesIO(header)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in "biufc":
        raise ValueError(f"{dtype} is not numeric")
    return shape, fortran, dtype


def _inspect(
    update: Update, model: Mapping[str, Array], loose: bool
) -> tuple[str | None, Hashable]:
    """Return what is wrong with an update on its own, if anything, and its shapes."""
    if update.flaw:
        return update.flaw, None
    try:
        records = [{key: view(data) for key, data in record.items()} for record in update.records]
    except ValueError:
        return None if loose else "its arrays cannot be read", None
    whole = [record for record in records if record.keys() == model.keys() and not loose]
    if whole and not any(all(r[key].shape == model[key].shape for key in r) for r in whole):
        return MISSHAPEN, None
    if not all(_is_finite(a, model.get(key)) for record in records for key, a in record.items()):
        return "its arrays hold non-finite values", None
    return None, tuple(_shapes(record, loose) for record in records)


def _shapes(arrays: Mapping[str, Array], loose: bool) -> Hashable:
    """Return what must match between replies: keys, shapes, and whether arrays are complex.

    If `loose`, a shape only says which axes have length one, which NumPy would silently broadcast.
    """
    return frozenset(
        (key, tuple(n == 1 for n in a.shape) if loose else a.shape, a.dtype.kind == "c")
        for key, a in arrays.items()
    )


def _is_finite(array: Array, sent: Array | None) -> bool:
    """Infinities that were sent, as in an attention mask, may come back."""
    finite = np.isfinite(array)
    if finite.all():
        return True
    return sent is not None and sent.shape == array.shape and bool((finite | (array == sent)).all())


class QuickFedAvg(FedAvg):
    """FedAvg with the same arithmetic in the same order, but without copying each array."""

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
            [record] = records_of(content, ArrayRecord).values()
            for key, array in record.items():
                if key in sums:
                    sums[key] += view(array.data) * (weight / total)
                else:
                    sums[key] = view(array.data) * (weight / total)
        arrays = ArrayRecord({key: FlowerArray(np.asarray(value)) for key, value in sums.items()})
        return arrays, self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def _weight(self, content: RecordDict) -> float:
        [metrics] = records_of(content, MetricRecord).values()
        return cast(float, metrics[self.weighted_by_key])
