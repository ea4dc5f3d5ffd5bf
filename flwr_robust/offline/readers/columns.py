"""Which columns of the clients' tables count, and the numbers on which a model can train.

Screening does not use those numbers. It gets the columns' `cells`, as a deployed node would.

Every choice is a majority's or a median, and a category needs two clients that hold it. So no
client alone can add a column, drop one, or change its type.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd

from flwr_robust.data.dates import DAY, EPOCH
from flwr_robust.data.tables import BLANKS, fold, is_text, without_codes
from flwr_robust.errors import DataError
from flwr_robust.layout import column_key, is_identifier
from flwr_robust.offline.readers.arrays import Arrays
from flwr_robust.offline.readers.labels import Targets
from flwr_robust.offline.readers.options import ReadOptions, some
from flwr_robust.offline.readers.table import Table, no_such_column
from flwr_robust.schema import Array

MAX_CATEGORIES = 100
_LAST_SERIAL = 100_000
"""As a spreadsheet's date, this number is in the year 2173."""


@dataclass(frozen=True)
class Column:
    """A column's features: a 0 or 1 for each category, and if `numeric` its number or NaN."""

    key: str
    numeric: bool
    categories: tuple[str, ...]

    @classmethod
    def agree(cls, key: str, tables: Collection[Table]) -> Self | None:
        """Return None for free text and for names, of which clients share too few."""
        columns = [table.column(key) for table in tables]
        words = [_counts(text) for _, text in columns]
        numbers = [np.count_nonzero(~np.isnan(values)) for values, _ in columns]
        numeric = sum(np.sign(n - held.total()) for n, held in zip(numbers, words, strict=True)) > 0
        if not numeric:
            words = [_counts(table.text(key)) for table in tables]
        holders = Counter(chain.from_iterable(words))
        shared = [word for word in sorted(holders) if holders[word] >= min(2, len(tables))]
        common = set(sorted(shared, key=holders.__getitem__, reverse=True)[:MAX_CATEGORIES])
        if numeric:
            return cls(key, True, tuple(sorted(common)))
        covered = [sum(held[word] for word in common) / held.total() for held in words if held]
        return cls(key, False, tuple(sorted(common))) if np.median(covered or [0]) > 0.5 else None

    def encode(self, table: Table) -> tuple[list[Array], str | None]:
        """Return the features, and a note on any cells that they leave out."""
        if self.key not in table.index:
            gaps = np.full(len(table.labels), np.nan)
            return [gaps] * (len(self.categories) + self.numeric), None
        name, (numbers, text) = table.names[table.index[self.key]], table.column(self.key)
        gaps = np.isnan(numbers)
        filled = [without_codes(numbers)] if self.numeric else []
        if filled and text is None and not self.categories and not gaps.all():
            return filled, None
        if not self.numeric:
            text = table.text(self.key)
        elif text is None:
            text = np.full(len(numbers), "", object)
        codes, distinct = pd.factorize(text)
        words = np.array([_category(word) for word in distinct], dtype=object)
        features = [(words == category)[codes] for category in self.categories] + filled
        unknown = ~np.isin(words, ("", *self.categories))[codes]
        if not unknown.any():
            return features, f"column {name!r} is empty" if gaps.all() and not any(words) else None
        first = int(unknown.argmax())
        example = f"such as {text[first][:40]!r} in {table.origins[first]}"
        if filled and unknown.sum() > (~gaps).sum():
            return features, f"column {name!r} holds words, {example}, where most have numbers"
        return features, f"in column {name!r}, rare words count as empty, {example}"

    def cells(self, table: Table) -> Array:
        """Return what a deployed node would hold."""
        return table.cells(self.key)


@dataclass(frozen=True)
class DateColumn(Column):
    """A column in which most clients have dates. Others may have spreadsheets' serial numbers."""

    @classmethod
    def agree(cls, key: str, tables: Collection[Table]) -> Self | None:
        """Return None if the clients' periods differ, since dates would then tell them apart."""
        column = cls(key, True, ())
        held = [days[~np.isnan(days)] for days in map(column.days, tables)]
        held = [days for days in held if len(days)]
        start, end = np.median([(days.min(), days.max()) for days in held], axis=0)
        within = [np.mean((start <= days) & (days <= end)) for days in held]
        return column if np.median(within) > 0.5 else None

    def days(self, table: Table) -> Array:
        """Return the dates, with NaN for words and for numbers that are no serial dates."""
        numbers, _ = table.column(self.key)
        if table.index[self.key] in table.dated:
            return numbers
        return np.where((numbers >= 1) & (numbers <= _LAST_SERIAL), numbers, np.nan)

    def encode(self, table: Table) -> tuple[list[Array], str | None]:
        features, note = super().encode(table)
        if self.key not in table.index:
            return features, note
        days, (numbers, _) = self.days(table), table.column(self.key)
        if len(odd := np.flatnonzero(np.isnan(days) & ~np.isnan(numbers))):
            note = (
                f"in column {self.key!r}, numbers that are no dates count as empty, such as "
                f"{numbers[odd[0]]:.15g} in {table.origins[odd[0]]}; write them as 2021-01-31"
            )
        return [days], note

    def cells(self, table: Table) -> Array:
        """Return times and not numbers, so that a page of suspects shows them as dates."""
        seconds = self.days(table) * DAY.total_seconds() + EPOCH.timestamp()
        return np.asarray(seconds.round().astype("datetime64[s]"))


@dataclass(frozen=True)
class Columns:
    """The layout of tables. With no `columns`, the inputs are the tables' texts."""

    columns: tuple[Column, ...]
    targets: Targets
    notes: tuple[str, ...]
    worded: tuple[str, ...] = ()
    """The columns of free text."""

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
        columns: list[Column] = []
        worded, left_out = [], defaultdict(list)
        for key in sorted(holders.keys() - set(map(column_key, ignored))):
            holding = [table for table in tables if key in table.index]
            if holders[key] <= len(tables) / 2:
                left_out["most clients lack them"].append(key)
            elif is_identifier(key):
                left_out["they are named like identifiers"].append(key)
            elif 2 * sum(table.index[key] in table.dated for table in holding) > len(holding):
                if dates := DateColumn.agree(key, holding):
                    columns.append(dates)
                else:
                    left_out["the clients' dates are of different periods"].append(key)
            elif column := Column.agree(key, holding):
                columns.append(column)
            elif 2 * sum(is_text(key, table.cells(key)) for table in holding) > len(holding):
                worded.append(key)
            else:
                left_out["they are empty, or clients share few of their words"].append(key)
        notes = [f"Columns left out, as {why}: {some(keys)}." for why, keys in left_out.items()]
        if columns and worded:
            notes.append(f"Columns that are screened as text, but not trained on: {some(worded)}.")
        if not columns and not worded:
            remedy = "Name any column of text with --text-column."
            raise DataError(" ".join(["no column holds numbers or categories.", *notes, remedy]))
        return cls(tuple(columns), targets, (*notes, *targets.notes), tuple(worded))

    @property
    def features(self) -> list[str]:
        """The column that each feature comes from."""
        return [c.key for c in self.columns for _ in range(len(c.categories) + c.numeric)]

    @property
    def headings(self) -> list[str]:
        """Each feature's column, with the category that it stands for."""
        return [
            heading
            for c in self.columns
            for heading in [f"{c.key}: {w}" for w in c.categories] + [c.key] * c.numeric
        ]

    def encode(self, table: Table) -> tuple[Arrays, list[str]]:
        if self._keys and table.index.keys().isdisjoint(self._keys):
            raise DataError(f"it lacks the columns that most clients have: {some(self._keys)}")
        labels, labelled = self.targets.encode(table)
        if not labelled.any():
            raise DataError("the data are empty: no row has a label")
        kept = table if labelled.all() else table.take(labelled)
        encoded = [column.encode(kept) for column in self.columns]
        x = np.array([each for features, _ in encoded for each in features], dtype=float).T
        notes = [note for _, note in encoded if note]
        if not labelled.all():
            notes.append(f"rows without a label are left out: {table.origins.take(~labelled)}")
        if not self.columns:
            texts = [kept.text(key) for key in self.worded if key in kept.index]
            x = (
                np.array([*map("\n".join, zip(*texts, strict=True))], object)
                if texts
                else kept.texts
            )
        return Arrays(x, labels[labelled], kept.origins), notes

    def cells(self, table: Table) -> dict[str, Array]:
        """Return the columns that count, in the rows that `encode` keeps."""
        labelled = self.targets.encode(table)[1]
        kept = table if labelled.all() else table.take(labelled)
        cells = {c.key: c.cells(kept) for c in self.columns if c.key in kept.index}
        return cells | {key: kept.cells(key) for key in self.worded if key in kept.index}

    @property
    def _keys(self) -> list[str]:
        return [column.key for column in self.columns] + [*self.worded]


def _category(word: str) -> str:
    return "" if fold(word) in BLANKS else fold(word)


def _counts(text: Array | None) -> Counter[str]:
    """Return how many cells each category has."""
    counts: Counter[str] = Counter()
    for word, count in Counter(() if text is None else text).items():
        counts[_category(word)] += count
    del counts[""]
    return counts
