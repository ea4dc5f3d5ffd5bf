"""Telling a table's numbers from its words, however a spreadsheet has formatted them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flwr_robust.errors import DataError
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
