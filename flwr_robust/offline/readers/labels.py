"""Which of the labels in the clients' tables are one class, and which are none."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.options import some
from flwr_robust.offline.readers.table import BLANKS, Table

_NUMBER = re.compile(r"(-?)0*(\d+)(?:\.0*|(\.\d*?)0*)?")
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*(e.*)?")


def fold(word: str) -> str:
    return word.casefold().removesuffix(".") or word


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
    doubts = {
        "Labels that count as classes, unless you empty those cells": [
            label for label in kept if fold(label) in BLANKS
        ],
        "Labels with fractions count as class codes": list(filter(_FRACTION.fullmatch, kept)),
    }
    return classes, [f"{what}: {some(labels)}." for what, labels in doubts.items() if labels]


def require_classes(table: Table) -> None:
    """Codes such as 250.1 recur, and measurements hardly do."""
    fractions = sorted(filter(_FRACTION.fullmatch, set(table.labels)))
    if len(fractions) > max(10, len(table.labels) / 2):
        raise DataError(
            f"its labels are like a regression target, {some(fractions)}; bin them into classes"
        )
