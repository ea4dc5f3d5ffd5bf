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
import pyarrow.compute as pc

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.options import ReadOptions
from flwr_robust.schema import Array

BLANKS = frozenset({"", "na", "n/a", "nan", "null", "?", "#n/a", "#div/0!", "#value!", "#num!"})
"""What people and spreadsheets write in a cell that has no value."""

# What word processors and exports do to text, and its undoing.
_TYPOGRAPHY = {
    r"[\x{2018}\x{2019}]": "'",
    r"[\x{2010}-\x{2015}\x{2212}]": "-",
    r"\s\s+|[\x00-\x1f]": " ",
}
# Applied in turn, these leave a number with only its sign, digits, marks and percent sign.
_FORMATTING = {
    r"^\p{Sc} ?|^([-(])\p{Sc} ?| ?\p{Sc}$": r"\1",
    r"^\((.+)\)$|^([\d.,]+)-$": r"-\1\2",
    r"\b[ '](\d{3})": r"\1",
}


def _number(point: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole}([{point}]\d*)?|[{point}]\d+)(e[+-]?\d+)?( ?%)?|inf|infinity)$"


def read_cells(cells: pa.Array, *, decimal: str | None, commas: bool) -> tuple[Array, Array]:
    """Return each cell's number, or else NaN, and its words, or else the empty string.

    A number such as 1,234 follows the file's other numbers. Where those do not settle it,
    `decimal` does. With `commas` between the fields, 1.234 needs no settling.
    """
    words = tidy(cells)
    bare = _replace(words, _FORMATTING)
    point, comma = _matches(bare, _number(".", ",")), _matches(bare, _number(",", "."))

    doubtful = point & comma & _matches(bare, "[.,]")
    shown = {"point": (point & ~comma).any(), "comma": (comma & ~point).any()}
    if sum(shown.values()) == 1:
        decimal = "point" if shown["point"] else "comma"
    elif decimal is None:
        open_ = doubtful & _matches(bare, ",") if commas else doubtful
        if open_.any():
            raise DataError(
                f"the number {words[int(open_.argmax())].as_py()} is ambiguous, as its mark may "
                "set off decimals or thousands; pass --decimal point or --decimal comma"
            )
    by_comma = comma & (~point | (decimal == "comma"))

    plain = pc.if_else(
        by_comma,
        pc.replace_substring(pc.replace_substring(bare, ".", ""), ",", "."),
        pc.replace_substring(bare, ",", ""),
    )
    numeric = point | comma
    numbers = np.full(len(cells), np.nan)
    numbers[numeric] = pc.cast(pc.utf8_rtrim(plain.filter(numeric), " %"), pa.float64())
    numbers[_matches(bare, "%$")] /= 100
    return numbers, pc.if_else(numeric, "", words).to_numpy(zero_copy_only=False)


def tidy(cells: pa.Array) -> pa.Array:
    """Return the text with one spelling of each character, and no stray spaces."""
    text = pc.utf8_normalize(cells.fill_null(""), "NFKC")
    return pc.utf8_trim_whitespace(_replace(text, _TYPOGRAPHY))


def _replace(cells: pa.Array, replacements: dict[str, str]) -> pa.Array:
    for pattern, replacement in replacements.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _matches(cells: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, pattern))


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
        """Read a grid of text. Clients' names stay as they are written, so that 007 is not 7."""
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
