"""The samples that a node has set aside, and keeping them out of its training."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MessageType

from flwr_robust._flower import records_of
from flwr_robust.data import records
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.records import Records, label_order, without
from flwr_robust.errors import DataError, ScreeningError
from flwr_robust.files import atomic_path
from flwr_robust.protocol.cleaning import DROPPED_KEY, MOST_DROPPED, Suspect
from flwr_robust.protocol.wire import ENCLOSURE, Packet, pack, unpack
from flwr_robust.schema import Array
from flwr_robust.verdict import Task

T = TypeVar("T")

_HELD, _AWAITED = "flwr-robust-quarantine", "flwr-robust-awaiting-cleaned"
"""Keys in `context.state`, which stays on the node and outlasts each message's process."""

SUSPECT_COLUMNS = "row", "score", "label", "likelier_label", "finding", "origin"

CHANGED = (
    "these are not the data that were screened, so the quarantined samples cannot be found; give "
    "`cleaned` what `data` returns, in a fixed order if it is augmented. Data that have changed "
    "are screened again"
)
UNCLEANED = (
    "this node has {count} samples in quarantine, but trained without calling `cleaned`, so its "
    "update is withheld; train on flwr_robust.cleaned(context, data)"
)
LOST = (
    "this node has lost its quarantine, as in a restart, and trains again once it has been "
    "screened again"
)


def cleaned(context: Context, data: T) -> T:
    """Return the node's training data without the samples that it has quarantined.

    `data` is a tuple of arrays, a table, a DMatrix, a torch or Hugging Face Dataset or a
    DataLoader, and is left as it is. With nothing in quarantine, it is returned itself.

    Raises:
        DataError: These are not the data that were screened.
    """
    if (quarantine := Quarantine.held(context)) is None:
        return data
    kept: T = without(data, quarantine.locate(data))
    context.state.pop(_AWAITED, None)
    return kept


class Quarantine(Packet):
    """The `suspects`, the most suspect first, and what they and their data are recognised by."""

    suspects: tuple[Suspect, ...]
    ranks: Array
    digests: Array
    kind: str
    columns: Columns | None
    content: int
    order: int

    @classmethod
    def of(
        cls,
        data: TrainingData,
        columns: Columns | None,
        found: Records,
        suspects: Sequence[Suspect],
    ) -> Quarantine:
        """`found` are the records of `data`."""
        ranks = np.searchsorted(found.positions, sorted(suspect.row for suspect in suspects))
        return cls(
            suspects=tuple(sorted(suspects, key=lambda suspect: -suspect.score)),
            ranks=ranks,
            digests=found.digests[ranks],
            kind=type(data).__name__,
            columns=columns,
            content=found.content,
            order=label_order(found.labels),
        )

    @classmethod
    def held(cls, context: Context) -> Quarantine | None:
        record = cast(ConfigRecord | None, context.state.get(_HELD))
        return None if record is None else cls.model_validate(unpack(record))

    def moved_to(self, found: Records) -> list[Suspect]:
        """Return the suspects at the rows that they have among these records."""
        if found.content != self.content:
            return [*self.suspects]
        by_row = sorted(self.suspects, key=lambda suspect: suspect.row)
        known = dict(zip(self.digests.tolist(), by_row, strict=True))
        rows = zip(found.positions.tolist(), found.digests.tolist(), strict=True)
        return [replace(known[digest], row=row) for row, digest in rows if digest in known]

    def locate(self, data: TrainingData) -> Array:
        """Return the suspects' positions in `data`.

        Records that read the same each time are found by their digests, in any order. Augmented
        ones, and another form of the same data, go by position if their labels' order is the same.
        """
        other_form = type(data).__name__ != self.kind
        if other_form and (columns := records.table_columns(data)) is not None:
            if self.order in map(records.label_order, columns):
                return self.ranks
        elif records.is_addressable(data, self.columns):
            found = records.Records.of(data, self.columns)
            if found.content == self.content:
                return np.array([suspect.row for suspect in self.moved_to(found)])
            in_order = records.label_order(found.labels) == self.order
            if in_order and (other_form or records.is_augmented(data, self.columns)):
                return np.asarray(found.positions[self.ranks])
        raise DataError(CHANGED)


class Cleaner:
    """A node's quarantine while it answers one of screening's requests.

    The quarantine is out of the context meanwhile, so `data` may itself call `cleaned`.
    """

    def __init__(self, context: Context) -> None:
        self._context, self.quarantine = context, Quarantine.held(context)
        self._before = self.quarantine

    def __enter__(self) -> Cleaner:
        self._context.state.pop(_HELD, None)
        return self

    def __exit__(self, *_: object) -> None:
        if self.quarantine:
            self._context.state[_HELD] = ConfigRecord({**pack(self.quarantine)})
        path = self._context.node_config.get("suspects")
        if path and self.quarantine is not self._before:
            suspects = self.quarantine.suspects if self.quarantine else ()
            write_suspects(Path(str(path)).expanduser(), suspects)

    @property
    def count(self) -> int:
        return len(self.quarantine.suspects) if self.quarantine else 0

    def skipped(self, data: TrainingData) -> frozenset[int]:
        """Return the positions that screening must pass over."""
        return frozenset(self.quarantine.locate(data).tolist() if self.quarantine else ())

    def add(
        self,
        data: TrainingData,
        columns: Columns | None,
        new: Sequence[Suspect],
        task: Task = "classification",
    ) -> None:
        """Set these aside, and any record that is broken, unless that makes too many."""
        found = Records.of(data, columns)
        labels = dict(zip(found.positions.tolist(), found.labels, strict=True))
        broken = found.broken | (found.unclassed & (task == "classification"))
        suspects = [Suspect(row, 1.0, labels[row]) for row in found.positions[broken].tolist()]
        if task != "classification":  # whose classes would mean nothing to the site
            new = [replace(each, label=labels[each.row], likelier_label="") for each in new]
        if self.quarantine:  # whose rows differ if the data come in another order this time
            suspects += self.quarantine.moved_to(found)
        suspects += new
        distinct = [*{suspect.row: suspect for suspect in suspects}.values()]
        if 0 < len(distinct) <= MOST_DROPPED * len(found.labels):
            self.quarantine = Quarantine.of(data, columns, found, distinct)


@contextmanager
def enforced(message: Message, context: Context) -> Iterator[None]:
    """Raise if the app trains in this block on data that it should have cleaned."""
    if message.metadata.message_type.partition(".")[0] != MessageType.TRAIN:
        yield
        return
    records = records_of(message.content, ConfigRecord)
    expected = max((cast(int, r.pop(DROPPED_KEY, 0)) for r in records.values()), default=0)
    message.content.pop(ENCLOSURE, None)
    count = len(quarantine.suspects) if (quarantine := Quarantine.held(context)) else 0
    if expected not in (0, count):
        raise ScreeningError(LOST)
    # The other stages of secure aggregation are training messages too, but bring no model.
    if count and (expected or message.content.array_records):
        context.state[_AWAITED] = ConfigRecord({"count": count})
    try:
        yield
    finally:
        ignored = context.state.pop(_AWAITED, None)
    if ignored:
        raise ScreeningError(UNCLEANED.format(count=count))


def write_suspects(path: Path, suspects: Sequence[Suspect], origins: Sequence[str] = ()) -> None:
    """Write the list for a site's own staff. `origins` names each one's file or line."""
    with atomic_path(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(SUSPECT_COLUMNS)
        for each, origin in zip(suspects, origins or [""] * len(suspects), strict=True):
            texts = each.label, each.likelier_label, each.finding, origin
            table.writerow([each.row, f"{each.score:.3f}", *map(_as_text, texts)])


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    formula = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not cell[1:].isdigit()
    return f"'{cell}" if formula else cell
