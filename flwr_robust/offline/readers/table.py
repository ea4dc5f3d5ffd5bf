"""One file's table, whatever its format."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pyarrow as pa

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.cells import read_cells, tidy
from flwr_robust.offline.readers.options import ReadOptions
from flwr_robust.schema import Array


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """Return what a column is matched by: `Mean radius` and `mean_radius` are one column."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


@dataclass(frozen=True, eq=False)
class Table:
    """A cell is in `numbers`, or else NaN there and in `words`. `rows` count from one."""

    names: tuple[str, ...]
    numbers: Array
    words: Array
    rows: Array
    label_column: str

    @classmethod
    def of_text(
        cls, names: Sequence[str], cells: Array, rows: Array, options: ReadOptions, *, commas: bool
    ) -> Self:
        """Read a grid of text. ClientData' names stay as they are written, so that 007 is not 7."""
        owner = column_key(options.client_column) if options.client_column else None
        verbatim = np.array([column_key(name) == owner for name in names], dtype=bool)
        numbers, words = np.full(cells.shape, np.nan), np.empty(cells.shape, dtype=object)

        def flat(columns: Array) -> pa.Array:
            return pa.array(cells[:, columns].ravel(), pa.large_string(), from_pandas=True)

        read = read_cells(flat(~verbatim), decimal=options.decimal, commas=commas)
        shape = len(cells), int((~verbatim).sum())
        numbers[:, ~verbatim], words[:, ~verbatim] = (part.reshape(shape) for part in read)
        words[:, verbatim] = np.asarray(tidy(flat(verbatim))).reshape(len(cells), verbatim.sum())
        return cls(tuple(names), numbers, words, rows, options.label_column)

    @cached_property
    def index(self) -> dict[str, int]:
        """Each column's position, by its key. Nameless columns, such as an index, have none."""
        keys = [column_key(name) for name in self.names]
        if twice := [key for key, count in Counter(keys).items() if key and count > 1]:
            raise DataError(f"two columns are named {twice[0]!r}; rename one")
        return {key: position for position, key in enumerate(keys) if key}

    @cached_property
    def labels(self) -> Array:
        """Each row's label as text, which is empty if it has none."""
        labels = self.text(self.position(self.label_column, "--label-column"))
        return np.where(np.isin(labels, ("nan", "NaN", "#N/A")), "", labels)

    def position(self, name: str, option: str) -> int:
        if column_key(name) not in self.index:
            raise no_such_column(name, self.names, option)
        return self.index[column_key(name)]

    def text(self, position: int) -> Array:
        """Return a column as text, in which 1.0 is 1."""
        numbers, text = self.numbers[:, position], self.words[:, position].copy()
        held = ~np.isnan(numbers)
        text[held] = [f"{number + 0:.15g}" for number in numbers[held].tolist()]
        return text

    def take(self, indices: Array) -> Self:
        numbers, words, rows = (part[indices] for part in (self.numbers, self.words, self.rows))
        return replace(self, numbers=numbers, words=words, rows=rows)


def no_such_column(name: str, names: Sequence[str], option: str) -> DataError:
    shown = ", ".join(each[:30] for each in names[:8]) + ", ..." * (len(names) > 8)
    return DataError(f"no column is named {name!r} among {shown}; name one with {option}")
