"""The layout of tables: which columns count, and how each becomes numbers.

Every choice is a majority's or a median, and a category needs two clients that hold it. So no
client alone can add a column, drop one, or change its type.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from statistics import median
from typing import Self

import numpy as np
import pandas as pd

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.arrays import Arrays
from flwr_robust.offline.readers.labels import Targets, fold
from flwr_robust.offline.readers.options import ReadOptions, some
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
        words = [_counts(text[np.isnan(column)]) for column, text in cells]
        leads = [len(held) - w.total() for held, w in zip(numbers, words, strict=True)]
        numeric = np.sign(leads).sum() > 0
        if not numeric:
            words = [_counts(table.text(table.index[key])) for table in tables]
        holders = Counter(chain.from_iterable(words))
        shared = [word for word in sorted(holders) if holders[word] >= min(2, len(tables))]
        common = set(sorted(shared, key=holders.__getitem__, reverse=True)[:MAX_CATEGORIES])
        if numeric:
            fill = median(float(np.median(held)) for held in numbers if len(held))
            return cls(key, fill if np.isfinite(fill) else 0.0, tuple(sorted(common)))
        covered = [sum(held[word] for word in common) / held.total() for held in words if held]
        return cls(key, None, tuple(sorted(common))) if median(covered or [0]) > 0.5 else None

    def encode(self, table: Table) -> tuple[list[Array], str | None]:
        """Return the features, and a note on the cells that none of them shows."""
        position = table.index[self.key]
        name, numbers = table.names[position], table.numbers[:, position]
        gaps = np.isnan(numbers)
        filled = [] if self.fill is None else [np.where(gaps, self.fill, numbers)]
        text = table.text(position) if self.fill is None else table.words[:, position]
        if filled and not self.categories and not any(text[gaps]) and not gaps.all():
            return filled, None
        codes, distinct = pd.factorize(text)
        words = np.array([_category(word) for word in distinct], dtype=object)
        features = [(words == category)[codes] for category in self.categories] + filled
        unknown = ~np.isin(words, ("", *self.categories))[codes]
        if not unknown.any():
            return features, f"column {name!r} is empty" if gaps.all() and not any(words) else None
        first = int(unknown.argmax())
        example = f"such as {text[first][:40]!r} in {table.origins[first]}"
        if filled and unknown.sum() > (~gaps).sum():
            raise DataError(f"column {name!r} holds words, {example}, where most have numbers")
        return features, f"in column {name!r}, rare words count as empty, {example}"


@dataclass(frozen=True)
class Columns:
    """With no `columns`, the inputs are the tables' texts."""

    columns: tuple[Column, ...]
    targets: Targets
    notes: tuple[str, ...]

    @classmethod
    def agree(cls, tables: Collection[Table], options: ReadOptions) -> Self:
        targets = Targets.agree(tables, options)
        if options.text_column:
            return cls((), targets, targets.notes)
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
        notes = [f"Columns left out, as {why}: {some(keys)}." for why, keys in left_out.items()]
        if not columns:
            remedy = "Name any column of text with --text-column."
            raise DataError(" ".join(["no column holds numbers or categories.", *notes, remedy]))
        return cls(tuple(columns), targets, (*notes, *targets.notes))

    @property
    def features(self) -> list[str]:
        """The column that each feature comes from."""
        return [
            c.key for c in self.columns for _ in range(len(c.categories) + (c.fill is not None))
        ]

    @property
    def headings(self) -> list[str]:
        """Likewise, with the category that a feature stands for."""
        return [
            heading
            for c in self.columns
            for heading in [f"{c.key}: {w}" for w in c.categories] + [c.key] * (c.fill is not None)
        ]

    def encode(self, table: Table) -> tuple[Arrays, list[str]]:
        if lacking := [column.key for column in self.columns if column.key not in table.index]:
            raise DataError(f"it lacks columns that most clients have: {some(lacking)}")
        labels, labelled = self.targets.encode(table)
        if not labelled.any():
            raise DataError("the data are empty: no row has a label")
        kept = table if labelled.all() else table.take(labelled)
        encoded = [column.encode(kept) for column in self.columns]
        x = np.array([each for features, _ in encoded for each in features], dtype=float).T
        notes = [note for _, note in encoded if note]
        if not labelled.all():
            notes.append(f"rows without a label are left out: {table.origins.take(~labelled)}")
        return Arrays(x if self.columns else kept.texts, labels[labelled], kept.origins), notes


def _category(word: str) -> str:
    return "" if fold(word) in BLANKS else fold(word)


def _counts(text: Array) -> Counter[str]:
    return Counter(filter(None, map(_category, filter(None, text))))
