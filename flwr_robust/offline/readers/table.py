"""One file's table, whatever its format."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from flwr_robust.data.dates import read_dates
from flwr_robust.data.tables import BLANKS, VOID, fold
from flwr_robust.data.tasks import label_set
from flwr_robust.errors import DataError
from flwr_robust.layout import column_key
from flwr_robust.offline.readers.arrays import Origins
from flwr_robust.offline.readers.cells import decimal_mark, plain_numbers, read_cells, tidy
from flwr_robust.offline.readers.options import ReadOptions, some
from flwr_robust.schema import Array


@dataclass(frozen=True, eq=False)
class Table:
    """A cell is either a number or a word. An absent label is an empty string."""

    names: tuple[str, ...]
    numbers: Array
    """Of shape (rows, columns), with NaN where a cell is a word or a gap."""
    words: dict[int, Array]
    """By position, the columns that hold words, with "" where a cell is a number."""
    labels: Array
    origins: Origins
    texts: Array
    """Each row's `--text-column` cells, joined. Those columns are not among the `names`."""
    listed: bool
    """Whether the labels were lists, and so are joined by |."""
    dated: frozenset[int]
    """The positions of the columns that mostly hold dates, whose numbers are days."""
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, arrow: pa.Table, origins: Origins, options: ReadOptions, commas: bool = True
    ) -> Self:
        """Read columns of numbers or text. Clients' names stay as written, so 007 is not 7."""
        arrow, texts = _without_texts(arrow, options.text_column)
        arrow, listed = _with_lists_joined(arrow, options.label_column)
        parts = map(_scalars, arrow.column_names, map(_whole, arrow.columns))
        named = [each for part in parts for each in part]
        names, columns = tuple(name for name, _ in named), [column for _, column in named]
        label = _position(names, options.label_column, "--label-column")
        key = options.client_column and column_key(options.client_column)
        owner = [i for i, name in enumerate(names) if column_key(name) == key]
        worded = listed or options.task in ("multilabel", "generation")
        raw = [*owner, label] if worded else owner
        text = {str(i): c for i, c in enumerate(columns) if c.type == pa.string() and i not in raw}
        decimal = decimal_mark(pa.table(text), options.decimal, commas=commas)

        numbers, others = np.empty((len(names), len(arrow))), []
        for i, column in enumerate(columns):
            if i in (label, *owner) or (plain := plain_numbers(column, decimal)) is None:
                others.append(i)
            else:
                numbers[i] = plain
        flat = pa.concat_arrays([columns[i].cast(pa.string()) for i in others])
        read = (part.reshape(len(others), len(arrow)) for part in read_cells(flat, decimal))
        numbers[others], written = read
        as_written = written[others.index(label)]
        labels = as_written if worded else _labels(numbers[label], as_written)
        numbers[owner] = np.nan
        words = dict(zip(others, np.where(np.isnan(numbers[others]), written, ""), strict=True))
        dated, notes, ignored = set(), [], {*map(column_key, options.ignore_column)}
        for i in others:
            if i not in (label, *owner) and column_key(names[i]) not in ignored:
                mostly, doubt = _convert_dates(numbers[i], words[i])
                if mostly:
                    dated.add(i)
                if doubt:
                    notes.append(f"in column {names[i]!r}, {doubt}")
        return cls(
            names, numbers.T, words, labels, origins, texts, listed, frozenset(dated), (*notes,)
        )

    @cached_property
    def index(self) -> dict[str, int]:
        """Each column's position, by its key. Nameless columns, such as an index, have none."""
        return {key: i for i, key in enumerate(map(column_key, self.names)) if key}

    def position(self, name: str, option: str) -> int:
        return _position(self.names, name, option)

    def column(self, key: str) -> tuple[Array, Array | None]:
        """Return a column's numbers, and its words if it has any."""
        words = self.words.get(self.index[key])
        return self.numbers[:, self.index[key]], None if words is None or not any(words) else words

    def text(self, key: str) -> Array:
        """Return a column as text, in which 1.0 is 1."""
        numbers, words = self.column(key)
        text = np.full(len(numbers), "", object) if words is None else words.copy()
        held = ~np.isnan(numbers)
        text[held] = [f"{number + 0:.15g}" for number in numbers[held].tolist()]
        return text

    def cells(self, key: str) -> Array:
        """Return a column's numbers, mixed with its words if it has any."""
        numbers, words = self.column(key)
        return numbers if words is None else np.where(np.isnan(numbers), words, numbers)

    def accented(self) -> set[str]:
        """Return the names and words that are not ASCII, tidied."""
        names = tidy(pa.array(self.names, pa.string())).to_pylist()
        return {word for word in chain(names, *self.words.values()) if not word.isascii()}

    def take(self, indices: Array) -> Self:
        """Return these rows. Each column stays contiguous, since all later work goes by column."""
        rows = np.arange(len(self.labels))[indices]
        return replace(
            self,
            numbers=self.numbers.T.take(rows, axis=1).T,
            words={position: words[rows] for position, words in self.words.items()},
            labels=self.labels[rows],
            origins=self.origins.take(rows),
            texts=self.texts[rows],
        )


def no_such_column(name: str, names: Sequence[str], option: str) -> DataError:
    return DataError(f"no column is named {name!r} among {some(names)}; name one with {option}")


def _position(names: Sequence[str], name: str, option: str) -> int:
    keys = [column_key(each) for each in names]
    if twice := [key for key, count in Counter(keys).items() if key and count > 1]:
        raise DataError(f"two columns are named {twice[0]!r}; rename one")
    if column_key(name) not in keys:
        raise no_such_column(name, names, option)
    return keys.index(column_key(name))


def _without_texts(arrow: pa.Table, names: Sequence[str]) -> tuple[pa.Table, Array]:
    texts = np.full(len(arrow), "", dtype=object)
    for name in names:
        position = _position(arrow.column_names, name, "--text-column")
        if pa.types.is_nested((column := arrow.column(position).combine_chunks()).type):
            raise DataError(f"column {name!r} holds lists, not text; join them")
        texts += " " + np.asarray(tidy(column.cast(pa.string())))
        arrow = arrow.remove_column(position)
    return arrow, np.array([text.strip() for text in texts], object) if names else texts


def _with_lists_joined(arrow: pa.Table, label: str) -> tuple[pa.Table, bool]:
    for position, name in enumerate(arrow.column_names):
        if column_key(name) == column_key(label) and "list" in str(arrow.field(position).type):
            sets = ["|".join(label_set(row)) for row in arrow.column(position).to_pylist()]
            return arrow.set_column(position, name, pa.array(sets, pa.string())), True
    return arrow, False


def _labels(numbers: Array, written: Array) -> Array:
    """Return the labels. 1.0 becomes 1, but codes stay as written: 01, and 250.0 beside 250.1."""
    rows, distinct = pd.factorize(written)
    values = np.empty(len(distinct))
    values[rows] = numbers
    has_fractions = (values[np.isfinite(values)] % 1).any()

    def spelling(label: str, number: float) -> str:
        if np.isnan(number):
            return "" if label.casefold() in VOID else label
        is_code = has_fractions or re.match(r"0\d", label)
        return label.replace(",", ".") if is_code else f"{number + 0:.15g}"

    spellings: Array = np.array([*map(spelling, distinct, values.tolist())], object)
    return np.asarray(spellings[rows])


def _convert_dates(numbers: Array, words: Array) -> tuple[bool, str]:
    """Move a column's dates from its words to its numbers, in place.

    Return whether most of its filled cells are dates, and any doubt about them.
    """
    rows, distinct = pd.factorize(words)
    filled = [word for word in distinct if fold(word) not in BLANKS]
    dates = read_dates(filled)
    if not dates.days:
        return False, ""
    days = np.array([dates.days.get(word, np.nan) for word in distinct])[rows]
    are_dates = ~np.isnan(days)
    cells = (~np.isnan(numbers)).sum() + pd.Index(distinct).isin(filled)[rows].sum()
    numbers[are_dates], words[are_dates] = days[are_dates], ""
    return bool(2 * are_dates.sum() > cells), dates.doubt


def _whole(column: pa.ChunkedArray) -> pa.Array:
    """Return a column as one array. `combine_chunks` would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _scalars(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Yield a column as numbers or text, or one for each place in its lists, as of an embedding."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lengths = column.value_lengths().unique().to_pylist() or [0]
        if len(lengths) > 1 or lengths[0] is None:
            raise DataError(f"the lists in column {name!r} differ in length; pad them")
        values = column.flatten()
        for place in range(lengths[0]):
            yield from _scalars(f"{name}[{place}]", values[place :: lengths[0]])
    elif pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        yield name, column
    elif not pa.types.is_nested(column.type) and "binary" not in str(column.type):
        yield name, column.cast(pa.string())
