"""Encoding a table. A column's kind follows from its cells, and not from its dtype."""

import datetime as dt
import math
import re
import unicodedata
import zlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from logging import WARNING
from typing import Any

import numpy as np
from flwr.common import log

from flwr_robust.data.dates import DAY, as_days, read_dates
from flwr_robust.errors import DataError
from flwr_robust.layout import MAX_NAME_LENGTH, column_key, is_identifier
from flwr_robust.schema import Array

BUCKETS = 32
"""A column of categories becomes this many columns, and each category is hashed to two."""
FEWEST_VALUES = 5
"""A node says nothing of a column or target with fewer values, as that would reveal records."""
VOID = frozenset({"", "nan", "#n/a", "#div/0!", "#value!", "#num!"})
BLANKS = VOID | {"na", "n/a", "null", "?"}
"""What is written in a cell that has no value. Those not in `VOID` could also name a class."""

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_MISSING_CODES = [-99, *(sign * (10**digits - 1) for digits in range(3, 10) for sign in (-1, 1))]
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s\u3040-\u9fff]+")
_UNIX_EPOCH = as_days(dt.date(1970, 1, 1))


@dataclass(frozen=True, eq=False)
class Categories:
    """An array whose row i is `buckets[codes[i]]`. To save memory, only slices are built."""

    codes: Array
    buckets: Array

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice) -> Array:
        return np.asarray(self.buckets[self.codes[rows]])


class Table(dict[str, Any]):
    """A table's encoded columns, or a slice of each."""


def encode_table(columns: Iterable[tuple[Any, Any]]) -> Table | list[str]:
    """Return each named column as numbers, `Categories` or texts, with NaN in its gaps.

    Identifiers and empty columns are left out. A lone column of words is returned as its texts.
    """
    named = _keyed([*columns])
    encoded = {key: _field(key, cells, alone=len(named) == 1) for key, cells in named.items()}
    if not (fields := Table({key: field for key, field in encoded.items() if field is not None})):
        raise DataError("no column holds numbers, categories or text; fill them")
    if all(isinstance(field, list) for field in fields.values()):
        return ["\n".join(texts) for texts in zip(*fields.values(), strict=True)]
    return fields


def is_gap(cell: Any) -> bool:
    """Whether a cell is None, NaN, NaT or pandas's NA, which raises when it is compared."""
    try:
        return cell is None or (not isinstance(cell, np.ndarray) and bool(cell != cell))
    except TypeError:
        return True


def is_text(key: str, cells: Array) -> bool:
    """Whether a column holds free text."""
    return isinstance(_field(key, cells, alone=False), list)


def without_codes(rows: Array) -> Array:
    """Return rows with NaN for -99, and for 999, -9999 and the like, which mark gaps."""
    if not (np.abs(rows) >= 99).any() or not (coded := np.isin(rows, _MISSING_CODES)).any():
        return rows
    return np.where(coded, np.nan, rows)


def fold(word: str) -> str:
    """Return a word without its letter case and a final full stop."""
    return word.casefold().removesuffix(".") or word


def _keyed(columns: list[tuple[Any, Any]]) -> dict[str, Array]:
    """Return the columns by key, without identifiers.

    If most names are numbers, they may be a record that was taken for the header. They must not
    leave the node, so the columns' positions replace them.
    """
    keys = [column_key(str(name))[:MAX_NAME_LENGTH] for name, _ in columns]
    if 2 * sum(isinstance(value, float) for value in _values(keys)[0]) > len(keys):
        keys = [*map(str, range(len(keys)))]
    named: dict[str, Array] = {}
    for key, (_, cells) in zip(keys, columns, strict=True):
        if len(columns) == 1 or not is_identifier(key):
            while key in named:  # columns of one name are matched in their order
                key += "'"
            named[key] = np.asarray(cells, object if isinstance(cells, list) else None)
    return named


def _field(key: str, cells: Array, *, alone: bool) -> Array | Categories | list[str] | None:
    """Return a column as numbers, categories or texts, or None if it is left out."""
    least = min(FEWEST_VALUES, len(cells))
    if cells.dtype.kind == "M":
        cells = (cells - np.datetime64(0, "D")) / np.timedelta64(1, "D") + _UNIX_EPOCH
    elif cells.dtype.kind == "m":
        cells = cells / np.timedelta64(1, "D")
    elif cells.dtype == object and len(cells) and np.ndim(cells[0]):  # as of an embedding
        try:
            cells = np.array(cells.tolist(), float)
        except (TypeError, ValueError):
            raise DataError("the lists in a column differ in length or kind; pad them") from None
    if cells.dtype.kind in "biuf":
        return cells if (cells == cells).sum() >= least else None

    index: dict[Any, int] = {}
    codes = np.array([index.setdefault(_hashable(cell), len(index)) for cell in cells], int)
    (values, doubt), counts = _values(index), np.bincount(codes, minlength=len(index))
    if doubt:
        _warn_once(f"In column {key!r}, {doubt}.")
    numbers = np.array([value if isinstance(value, float) else math.nan for value in values])
    worded = np.array([isinstance(value, str) for value in values], bool)
    numeric, words = counts[~np.isnan(numbers)].sum(), counts[worded].sum()
    if numeric + words < least:
        return None
    if numeric > words:
        return np.asarray(numbers[codes])

    pairs = zip(values, index, strict=True)
    texts = ["" if value != value else _text(value, cell) for value, cell in pairs]
    length = np.average([len(_WORD.findall(text)) for text in texts], weights=counts * worded)
    recurring = 2 * len(set(texts)) <= numeric + words
    if alone or length > (6 if recurring else 2):
        return [texts[code] for code in codes]
    return Categories(codes, np.array([*map(_buckets, texts)])) if recurring else None


def _hashable(cell: Any) -> Any:
    if isinstance(cell, str):
        return cell
    return None if is_gap(cell) else cell if isinstance(cell, Hashable) else str(cell)


@lru_cache(maxsize=256)
def _warn_once(message: str) -> None:
    log(WARNING, "%s", message)


def _values(cells: Iterable[Any]) -> tuple[list[float | str], str]:
    """Return each cell as a number or a word, and any doubt about the dates among them."""
    values = [*map(_value, cells)]
    dates = read_dates({value for value in values if isinstance(value, str)})
    return [dates.days.get(v, v) if isinstance(v, str) else v for v in values], dates.doubt


def _value(cell: Any) -> float | str:
    """Return a cell as a number, which is NaN for a gap and days for a time, or else as a word."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    if isinstance(cell, str):
        cell = " ".join(unicodedata.normalize("NFKC", cell).split())
        if fold(cell) in BLANKS or fold(cell) in _TRUTHS:
            return _TRUTHS.get(fold(cell), math.nan)
    elif isinstance(cell, dt.date):
        return as_days(cell)
    elif isinstance(cell, dt.timedelta):
        return cell / DAY
    try:
        return math.nan if cell is None else float(cell)
    except (TypeError, ValueError):
        return str(cell)


def _text(value: float | str, cell: Any) -> str:
    """Return a cell of a column of words as text: 1.0 becomes `1`, but `no` stays `no`."""
    if isinstance(value, str):
        return value
    return cell.strip() if isinstance(cell, str) and cell.strip().isalpha() else f"{value:.15g}"


def _buckets(category: str) -> Array:
    row = np.full(BUCKETS, 0 if category else np.nan, np.float32)
    if category:
        digest = zlib.crc32(fold(category).encode(errors="replace"))
        row[[digest % BUCKETS, (digest >> 16) % BUCKETS]] = 1
    return row
