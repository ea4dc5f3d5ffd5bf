"""The labels in the clients' tables: their task, and which spellings mean the same class."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from flwr_robust.data.tables import BLANKS, fold
from flwr_robust.errors import DataError
from flwr_robust.offline.readers.options import ReadOptions, some
from flwr_robust.offline.readers.table import Table
from flwr_robust.schema import Array
from flwr_robust.verdict import Task

_NUMBER = re.compile(r"(-?)0*(\d+)(?:\.0*|(\.\d*?)0*)?")
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*(e.*)?")


@dataclass(frozen=True)
class Targets:
    """`spellings` gives each label's class."""

    task: Task | None
    column: str
    spellings: dict[str, str]
    notes: tuple[str, ...] = ()

    @classmethod
    def agree(cls, tables: Collection[Table], options: ReadOptions) -> Self:
        evident = Counter(map(_evident_task, tables)).most_common(1)[0][0]
        if (task := options.task or evident) not in (None, "classification"):
            notes = [] if options.task else [f"The task is taken to be {task}; --task names it."]
            return cls(task, options.label_column, {}, (*notes,))
        classes, doubts = spellings(tables)
        if not task and (fractions := _shared_fractions(tables, classes)):
            raise DataError(
                f"the labels include fractions that recur, {some(fractions)}; say what they are "
                "with --task regression or --task classification"
            )
        return cls(task, options.label_column, classes, (*doubts,))

    def encode(self, table: Table) -> tuple[Array, Array]:
        """Return the targets, and which rows have one."""
        if self.task == "regression":
            numbers = table.numbers[:, table.position(self.column, "--label-column")]
            for row in np.flatnonzero(np.isnan(numbers)).tolist():
                if fold(word := table.labels[row]) not in BLANKS:
                    where = table.origins[row]
                    raise DataError(f"the target {word[:40]!r} in {where} is no number; correct it")
            return numbers, np.isfinite(numbers)
        if self.task in ("multilabel", "generation"):
            return table.labels, (table.labels != "") | (self.task == "multilabel")
        if self.task is None and _evident_task(table) == "regression":
            fractions = some(sorted(filter(_FRACTION.fullmatch, set(table.labels))))
            raise DataError(
                f"its labels are like a regression target, {fractions}; bin them into classes"
            )
        rows, distinct = pd.factorize(table.labels)
        labels = np.array([self.spellings.get(label, label) for label in distinct], str)[rows]
        return labels, labels != ""


def spellings(tables: Collection[Table]) -> tuple[dict[str, str], list[str]]:
    """Map each label to its class as most clients write it, or to "" if it marks a missing one.

    Return notes on the choices that could be wrong, too.
    """
    holders: dict[str, set[int]] = defaultdict(set)
    rows: Counter[str] = Counter()
    for client, table in enumerate(tables):
        rows.update(table.labels)
        for label in set(table.labels):
            holders[label].add(client)
    shared = {label for label in rows if len(holders[label]) >= min(2, len(tables))}
    words = any(fold(label) not in BLANKS and not _NUMBER.fullmatch(label) for label in shared)

    usual: dict[str, str] = {}
    classes = {}
    for label in sorted(rows, key=lambda label: (-len(holders[label]), -rows[label], label)):
        number = _NUMBER.fullmatch(label)
        first = usual.setdefault("".join(number.groups("")) if number else fold(label), label)
        padded = all(re.match(r"0\d", each) for each in (first, label))
        apart = padded or len(holders[first] & holders[label]) >= (1 if number else 2)
        missing = fold(label) in BLANKS and not (words and label in shared)
        classes[label] = "" if missing else label if apart else first

    kept = sorted(set(classes.values()) - {""})
    doubtful = [label for label in kept if fold(label) in BLANKS]
    note = f"Labels that count as classes, unless you empty those cells: {some(doubtful)}."
    return classes, [note] if doubtful else []


def _shared_fractions(tables: Collection[Table], classes: dict[str, str]) -> list[str]:
    """Return the fractions that several clients use, which may be ratings or codes like 250.1."""
    holders = Counter(each for table in tables for each in {classes[k] for k in set(table.labels)})
    shared = [label for label, count in holders.items() if count >= min(2, len(tables))]
    are_numbers = all(_NUMBER.fullmatch(label) for label in shared if label)
    return sorted(filter(_FRACTION.fullmatch, shared)) if are_numbers else []


def _evident_task(table: Table) -> Task | None:
    """Return the task that the labels imply. Fractions that recur, like 250.1, may be codes."""
    if table.listed:
        return "multilabel"
    fractions = [*filter(_FRACTION.fullmatch, set(table.labels))]
    return "regression" if len(fractions) > max(10, len(table.labels) / 2) else None
