"""A table's labels: which rows have one, and which spellings mean the same class."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.table import Table, column_key
from flwr_robust.schema import Array


def labelled_rows(table: Table) -> Array:
    numbers = table.numbers[:, table.index[column_key(table.label_column)]]
    if (fractional := np.isfinite(numbers) & (numbers != numbers.round())).any():
        row = fractional.argmax()
        raise DataError(
            f"the label in row {table.rows[row]} is {numbers[row]:g}, like a regression target; "
            "bin the labels into classes"
        )
    labelled: Array = table.labels != ""
    if not labelled.any():
        raise DataError("the data are empty: no row has a label")
    return labelled


def fold(word: str) -> str:
    return word.casefold().removesuffix(".") or word


def spellings(tables: Collection[Table]) -> tuple[tuple[str, str], ...]:
    """Labels that differ in case or a full stop are one class, unless two clients hold both."""
    holders: dict[str, set[int]] = defaultdict(set)
    rows: Counter[str] = Counter()
    for client, table in enumerate(tables):
        rows.update(table.labels)
        for label in set(table.labels):
            holders[label].add(client)
    usual: dict[str, str] = {}
    pairs = []
    for label in sorted(holders, key=lambda label: (-len(holders[label]), -rows[label], label)):
        first = usual.setdefault(fold(label), label)
        if first != label and len(holders[first] & holders[label]) < 2:
            pairs.append((label, first))
    return tuple(pairs)
