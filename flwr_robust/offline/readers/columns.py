"""The layout of tables: which columns count, and how each becomes numbers.

Every choice is a majority's or a median, and a category needs two clients that hold it. So no
client alone can add a column, drop one, or change its type.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from statistics import fmean, median
from typing import Self

import numpy as np

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.arrays import Arrays
from flwr_robust.offline.readers.options import ReadOptions
from flwr_robust.offline.readers.table import BLANKS, Table, column_key, no_such_column
from flwr_robust.schema import Array

MAX_CATEGORIES = 100

# Row numbers tell clients apart, and say nothing about their samples.
_IDENTIFIER = re.compile(r"(.+ )?id|index|index level \d+|unnamed: \d+")


@dataclass(frozen=True)
class Column:
    """A number, whose gaps take the value `fill`, and a 0 or 1 for each category. Or either."""

    key: str
    fill: float | None
    categories: tuple[str, ...]

    @classmethod
    def agree(cls, key: str, tables: Collection[Table]) -> Self | None:
        """Return None for free text and for names, of which clients share too few."""
        cells = [(t.numbers[:, t.index[key]], t.words[:, t.index[key]]) for t in tables]
        numbers = [column[~np.isnan(column)] for column, _ in cells]
        words = [_categories(column[column != ""]) for _, column in cells]
        leads = [len(held) - np.count_nonzero(w) for held, w in zip(numbers, words, strict=True)]
        numeric = np.sign(leads).sum() > 0
        if not numeric:
            words = [_categories(table.text(table.index[key])) for table in tables]
        holders = Counter(chain.from_iterable(set(held) - {""} for held in words))
        shared = [word for word in sorted(holders) if holders[word] >= min(2, len(tables))]
        common = set(sorted(shared, key=holders.__getitem__, reverse=True)[:MAX_CATEGORIES])
        if numeric:
            fill = median(median(held.tolist()) for held in numbers if len(held))
            return cls(key, fill if np.isfinite(fill) else 0.0, tuple(sorted(common)))
        known = [[word in common for word in held if word] for held in words]
        covered = [fmean(each) for each in known if each]
        return cls(key, None, tuple(sorted(common))) if median(covered or [0]) > 0.5 else None

    def encode(self, table: Table) -> tuple[list[Array], str | None]:
        """Return the features, and a note on the cells that none of them shows."""
        position = table.index[self.key]
        name, numbers = table.names[position], table.numbers[:, position]
        gaps = np.isnan(numbers)
        if self.fill is not None and not self.categories and not gaps.any():
            return [numbers], None
        text = table.text(position) if self.fill is None else table.words[:, position]
        words = _categories(text)
        features: list[Array] = [words == category for category in self.categories]
        unknown = (words != "") & ~np.any(features, axis=0)
        if self.fill is not None:
            features.append(np.where(gaps, self.fill, numbers))
        if not unknown.any():
            empty = gaps.all() and not np.count_nonzero(words)
            return features, f"column {name!r} is empty" if empty else None
        first = unknown.argmax()
        example = f"such as {text[first][:40]!r} in row {table.rows[first]}"
        if self.fill is not None and unknown.sum() > (~gaps).sum():
            raise DataError(f"column {name!r} holds words, {example}, where most have numbers")
        return features, f"in column {name!r}, rare words count as empty, {example}"


@dataclass(frozen=True)
class Columns:
    """`spellings` pairs a label with the way in which most clients write it."""

    columns: tuple[Column, ...]
    spellings: tuple[tuple[str, str], ...]
    notes: tuple[str, ...]

    @classmethod
    def agree(cls, tables: Collection[Table], options: ReadOptions) -> Self:
        holders = Counter(chain.from_iterable(table.index for table in tables))
        for name in options.ignore_column:
            if column_key(name) not in holders:
                raise no_such_column(name, list(holders), "--ignore-column")
        ignored = (options.label_column, options.client_column or "", *options.ignore_column)
        columns, left_out = [], defaultdict(list)
        for key in sorted(holders.keys() - set(map(column_key, ignored))):
            if holders[key] <= len(tables) / 2:
                left_out["most clients lack them"].append(key)
            elif _IDENTIFIER.fullmatch(key):
                left_out["they are named like identifiers"].append(key)
            elif column := Column.agree(key, [table for table in tables if key in table.index]):
                columns.append(column)
            else:
                left_out["they are empty, or clients share few of their words"].append(key)
        notes = [f"Columns left out, as {why}: {_some(keys)}." for why, keys in left_out.items()]
        if not columns:
            raise DataError(" ".join(["no column holds numbers or categories.", *notes]))
        return cls(tuple(columns), spellings(tables), tuple(notes))

    @property
    def features(self) -> list[str]:
        """The column that each feature comes from."""
        return [
            c.key for c in self.columns for _ in range(len(c.categories) + (c.fill is not None))
        ]

    def encode(self, table: Table) -> tuple[Arrays, list[str]]:
        if lacking := [column.key for column in self.columns if column.key not in table.index]:
            raise DataError(f"it lacks columns that most clients have: {_some(lacking)}")
        labelled = labelled_rows(table)
        kept = table if labelled.all() else table.take(labelled)
        encoded = [column.encode(kept) for column in self.columns]
        x = np.array([each for features, _ in encoded for each in features], dtype=float).T
        if not (finite := np.isfinite(x)).all():
            row, feature = np.argwhere(~finite)[0]
            where = f"column {self.features[feature]!r}, row {kept.rows[row]}"
            raise DataError(f"it holds a non-finite value in {where}; empty that cell")
        notes = [note for _, note in encoded if note]
        if not labelled.all():
            notes.append(f"rows without a label are left out: {_some(table.rows[~labelled])}")
        usual = dict(self.spellings)
        labels = np.array([usual.get(label, label) for label in table.labels[labelled]])
        return Arrays(x, labels), notes


def _categories(text: Array) -> Array:
    return np.array(["" if word in BLANKS else word for word in map(fold, text)], dtype=object)


def _some(items: Collection[object]) -> str:
    shown = ", ".join(str(item)[:40] for item in list(items)[:6])
    return shown + (f" and {len(items) - 6} more" if len(items) > 6 else "")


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
