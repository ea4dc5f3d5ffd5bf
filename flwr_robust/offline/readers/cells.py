"""Telling numbers from words in a table's text, however they are formatted."""

from contextlib import suppress
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flwr_robust.errors import DataError
from flwr_robust.schema import Array

_BLOCK = 1000  # rows that are searched at a time for the decimal mark
_GAPS = pa.array(["", "NA", "NULL"])  # the usual gaps, which `plain_numbers` can read
# Curly quotes, dashes, invisible characters and runs of spaces, and their plain forms.
_TYPOGRAPHY = {
    r"[\x{2018}\x{2019}]": "'",
    r"[\x{2010}-\x{2015}\x{2212}]": "-",
    r"[\x{200b}\x{feff}]": "",
    r"\s\s+|[\x00-\x1f]": " ",
}
# Applied in turn, these leave a number with only its sign, digits, marks and percent sign.
_FORMATTING = {
    r"^\p{Sc} ?|^([-(])\p{Sc} ?| ?\p{Sc}$": r"\1",
    r"^\((.+)\)$|^([\d.,]+)-$": r"-\1\2",
    r"\b[ '](\d{3})": r"\1",
}


def decimal_mark(text: pa.Table, given: str | None, *, commas: bool) -> str:
    """Return "point" or "comma": the mark that the first unambiguous numbers use, or else `given`.

    In a file with `commas` between its cells, 1.234 is not ambiguous.
    """
    shown, doubtful = set(), []
    for block in text.to_batches(_BLOCK) if text.columns else ():
        bare, point, comma = _forms(tidy(pa.concat_arrays(block.columns).unique()))
        doubtful += bare.filter(point & comma & _matches(bare, "," if commas else "[.,]"))[:1]
        only = {"point": point & ~comma, "comma": comma & ~point}
        if shown := {mark for mark in only if only[mark].any()}:
            break
    if len(shown) == 1:
        return shown.pop()
    if doubtful and not given:
        raise DataError(
            f"the number {doubtful[0]} is ambiguous, as its mark may set off decimals or "
            "thousands; pass --decimal point or --decimal comma"
        )
    return given or "point"


def plain_numbers(column: pa.Array, decimal: str) -> Array | None:
    """Return the column, if Arrow alone can read it as numbers. That is many times faster."""
    if column.type == pa.string():
        column = pc.if_else(pc.is_in(column, _GAPS), None, column)
        if decimal == "comma":
            column = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return np.asarray(column.cast(pa.float64(), safe=False))
    return None


def read_cells(cells: pa.Array, decimal: str) -> tuple[Array, Array]:
    """Return each cell's number, or else NaN, and its tidied text."""
    coded = cells.fill_null("").dictionary_encode()
    text = tidy(coded.dictionary)
    bare, point, comma = _forms(text)
    plain = pc.if_else(
        comma & (~point | (decimal == "comma")),
        _replace(bare, {r"\.": "", ",": "."}),
        pc.replace_substring(bare, ",", ""),
    )
    numbers = pc.if_else(point | comma, pc.utf8_rtrim(plain, " %"), None).cast(pa.float64())
    numbers = np.asarray(numbers) / np.where(_matches(bare, "%$"), 100, 1)
    return numbers[coded.indices], np.asarray(text)[coded.indices]


def tidy(cells: pa.Array) -> pa.Array:
    """Return the text with one spelling of each character, and no stray spaces."""
    text = cells.fill_null("")
    if pc.any(pc.invert(pc.string_is_ascii(text))).as_py():
        # Not pc.utf8_normalize, which leaves accents decomposed in pyarrow 25 and older.
        text = pa.array([normalize("NFKC", each) for each in text.to_pylist()], text.type)
    return pc.utf8_trim_whitespace(_replace(text, _TYPOGRAPHY))


def _forms(text: pa.Array) -> tuple[pa.Array, Array, Array]:
    """Return the text unformatted, and which cells are numbers by each decimal mark."""
    bare = _replace(text, _FORMATTING)
    return bare, _matches(bare, _number(".", ",")), _matches(bare, _number(",", "."))


def _number(point: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)"
    return rf"(?i)^[+-]?(({whole}([{point}]\d*)?|[{point}]\d+)(e[+-]?\d+)?( ?%)?|inf|infinity)$"


def _replace(cells: pa.Array, replacements: dict[str, str]) -> pa.Array:
    for pattern, replacement in replacements.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _matches(cells: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(cells, pattern))
