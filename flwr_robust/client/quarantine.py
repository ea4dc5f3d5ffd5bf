"""The samples that a node has set aside, and keeping them out of its training."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from logging import INFO, WARNING
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MessageType
from flwr.common import log

from flwr_robust._flower import records_of
from flwr_robust.data import records
from flwr_robust.data.augmentation import unaugmented
from flwr_robust.data.likeness import line_up, ranks_in_class
from flwr_robust.data.options import Columns, TrainingData
from flwr_robust.data.records import Records, label_digest, label_order, without
from flwr_robust.errors import DataError, ScreeningError, explain
from flwr_robust.files import atomic_path
from flwr_robust.protocol.cleaning import DROPPED_KEY, MOST_DROPPED, Suspect
from flwr_robust.protocol.wire import ENCLOSURE, Packet, pack, unpack
from flwr_robust.schema import Array
from flwr_robust.verdict import Task

T = TypeVar("T")

_HELD, _AWAITED = "flwr-robust-quarantine", "flwr-robust-awaiting-cleaned"
"""Keys in `context.state`, which stays on the node and outlasts each message's process."""

SUSPECT_COLUMNS = "row", "score", "label", "likelier_label", "finding", "origin"

_LEAST_KNOWN = 1 / 3
"""Data in which fewer of the records are recognised are other data, to be screened again."""

CHANGED = (
    "these are not the data that were screened, so the quarantined samples cannot be found; give "
    "`cleaned` what `data` returns, and augment or scale the result, or keep the records in one "
    "order, with sorted files and a seeded split. Data that have changed are screened again"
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

    A node that held poison also leaves out the records that screening has not seen.

    Args:
        context: The node's Context, which holds its quarantine.
        data: A tuple of arrays, a table, a DMatrix, a torch or Hugging Face Dataset or a
            DataLoader. It is left as it is.

    Returns:
        Data of the same kind, or `data` itself if nothing is in quarantine.

    Raises:
        DataError: These are not the data that were screened, or none can be left out of them.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> from flwr_robust import cleaned, screenable
        >>> def load(context): ...  # returns the node's (x, y)
        >>> app = screenable(ClientApp(), data=load, clean=True)
        >>> @app.train()
        ... def train(message, context):
        ...     x, y = cleaned(context, load(context))  # and train on these
    """
    if (quarantine := Quarantine.held(context)) is None:
        return data
    if not records.can_clean(data, quarantine.columns):
        raise DataError(records.UNCLEANABLE)
    kept: T = without(data, quarantine.locate(data))
    context.state.pop(_AWAITED, None)
    return kept


class Quarantine(Packet):
    """The `suspects`, the most suspect first, and what their data are recognised by.

    The arrays have a row for each record that was screened, as it reads `unaugmented`.
    """

    suspects: tuple[Suspect, ...]
    count: int
    """The size that the server is told. It stays when suspects leave the data."""
    withheld: Array
    digests: Array
    trait_ranks: Array
    label_order: int
    label_digest: int
    kind: str
    columns: Columns | None
    task: Task

    @classmethod
    def held(cls, context: Context) -> Quarantine | None:
        record = cast(ConfigRecord | None, context.state.get(_HELD))
        return None if record is None else cls.model_validate(unpack(record))

    @property
    def poison(self) -> list[Suspect]:
        return [suspect for suspect in self.suspects if suspect.finding != "broken"]

    def locate(self, data: TrainingData) -> Array:
        """Return the positions in `data` of the records that may not train."""
        with unaugmented():
            table = records.table_columns(data) if type(data).__name__ != self.kind else None
            if table is not None and Records.first(data, self.columns).unusable(self.task).all():
                # It is the raw table behind the records, so only its labels can be compared.
                if self.label_order in map(label_order, table):
                    return np.flatnonzero(self.withheld)
            elif records.is_addressable(data, self.columns):
                found = Records.of(data, self.columns)
                return np.unique(found.positions[self.among(found, data)])
        raise DataError(CHANGED)

    def among(self, found: Records, data: TrainingData) -> Array:
        """Return whether each of the records `found` in `data` may not train.

        Records are matched by content, in any order, or by position if augmentation or scaling has
        changed them. A new record may be poison too, so it is left out until it is screened.
        """
        unusable = found.unusable(self.task)
        if not self.poison and unusable.sum() <= MOST_DROPPED * len(unusable):
            return unusable
        known = np.isin(found.digests, self.digests)
        suspect = unusable | np.isin(found.digests, self.digests[self.withheld])
        recognised = known.sum() > _LEAST_KNOWN * len(known)
        altered = not recognised or (not known.all() and records.is_augmented(data, self.columns))
        if altered and self._in_order(found, data):
            return np.asarray(suspect | self.withheld)
        if not recognised:
            raise DataError(CHANGED)
        if new := int((~known & ~suspect).sum()):
            log(INFO, "%d records have not been screened, and are left out until they are", new)
        return np.asarray(suspect | ~known)

    def _in_order(self, found: Records, data: TrainingData) -> bool:
        """Whether these are the screened records in the same order, though their values differ."""
        same_labels = label_digest(found.labels) == self.label_digest
        if type(data).__name__ != self.kind:  # which may spell them in its own way
            same_labels = label_order(found.labels) == self.label_order
        return same_labels and line_up(
            self.trait_ranks,
            ranks_in_class(found.traits, found.labels),
            found.labels,
            self.withheld & ~found.unusable(self.task),
        )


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
            try:
                write_suspects(Path(str(path)).expanduser(), suspects)
            except (OSError, RuntimeError, ValueError) as error:  # the last two are of odd paths
                log(WARNING, "Cleaning goes on without its list of suspects: %s", explain(error))

    @property
    def count(self) -> int:
        return self.quarantine.count if self.quarantine else 0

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
        held = self.quarantine
        with unaugmented():
            found = Records.of(data, columns)
            before = held.among(found, data) if held else np.zeros(len(found.labels), bool)
        by_row = {suspect.row: suspect for suspect in with_broken(found, new, task)}
        withheld = before | np.isin(found.positions, [*by_row])
        added = len(set(found.positions[withheld & ~before].tolist()))
        if not added or withheld.sum() > MOST_DROPPED * len(withheld):
            return
        suspects = [*(held.poison if held else ()), *by_row.values()]
        self.quarantine = Quarantine(
            suspects=tuple(sorted(suspects, key=lambda suspect: -suspect.score)),
            count=self.count + added,
            withheld=withheld,
            digests=found.digests,
            trait_ranks=ranks_in_class(found.traits, found.labels),
            label_order=label_order(found.labels),
            label_digest=label_digest(found.labels),
            kind=type(data).__name__,
            columns=columns,
            task=task,
        )


def with_broken(found: Records, suspects: Sequence[Suspect], task: Task) -> list[Suspect]:
    """Return the unusable records, and then these suspects, each with its own target."""
    labels = dict(zip(found.positions.tolist(), found.labels, strict=True))
    broken = found.positions[found.unusable(task)].tolist()
    if task != "classification":  # whose classes would mean nothing to the site
        suspects = [replace(each, label=labels[each.row], likelier_label="") for each in suspects]
    return [*(Suspect(row, 1.0, labels[row]) for row in broken), *suspects]


@contextmanager
def enforced(message: Message, context: Context) -> Iterator[None]:
    """Raise if the app trains in this block on data that it should have cleaned."""
    if message.metadata.message_type.partition(".")[0] != MessageType.TRAIN:
        yield
        return
    records = records_of(message.content, ConfigRecord)
    expected = max((cast(int, r.pop(DROPPED_KEY, 0)) for r in records.values()), default=0)
    message.content.pop(ENCLOSURE, None)
    count = quarantine.count if (quarantine := Quarantine.held(context)) else 0
    if count < expected:  # it is larger if the reply that told of it was lost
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
