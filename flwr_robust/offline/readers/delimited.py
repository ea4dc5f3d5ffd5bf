"""Finding the table in delimited text, among the titles and footers that exports add."""

import csv
import io
import re
from collections import Counter
from itertools import islice, pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from flwr_robust.errors import DataError
from flwr_robust.layout import column_key
from flwr_robust.offline.readers.arrays import Origins
from flwr_robust.offline.readers.options import MAX_CELLS, ReadOptions, blaming, require_size, some
from flwr_robust.offline.readers.table import Table, no_such_column
from flwr_robust.schema import Array

_MAX_TITLE_LINES = 50
_MARKS = "\t;|,"
"""Commas come last, since they also stand in numbers."""
_NUMBER = re.compile(r"-?\d[\d.,]*")
_TOTALS = r"(?i)\s*(totals?|grand total|sum)[ :]*"


def read_delimited(text: str, source: str, options: ReadOptions, notes: list[str]) -> Table:
    """Read the table in the text. Rows are named by `source` and their line's number."""
    with blaming("the file is not a well-formed table", "quote cells that hold the separator"):
        start, separator, names = find_header(text, options)
        if options.no_header:  # pandas would take a longer first row's cells for an index
            body = f"{separator.join(names)}\n{text}"
        else:
            body = "\n" * start + text[len(_head(text, start)) :]  # keeps the lines' numbers
        width, length = len(names), text.count("\n") + (not text.endswith("\n"))
        require_size(length * width, MAX_CELLS, "cells")
        cells = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=separator,
            names=range(width + 1),  # one to spare, for R's row names
            dtype=pd.ArrowDtype(pa.string()),
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        ).fillna("")
    cells = cells.iloc[int(options.no_header) :].reset_index(drop=True)
    cells.index += 1
    if len(cells) < length:  # some cells hold line breaks
        breaks = sum(cells[column].str.count("\n").to_numpy(int) for column in cells)
        cells.index += np.cumsum(breaks) - breaks
    cells = _records(cells.iloc[start + 1 :], None if options.no_header else names, notes)

    spare = cells[width] != ""
    if spare.sum() > max(1, len(cells) / 2) and cells[0].is_unique and not options.no_header:
        notes.append("rows have one cell more than the header, so the first is taken as a row name")
        cells = cells.drop(columns=0)
    elif spare.any():
        raise DataError(
            f"line {spare.idxmax()} has more cells than the {width} columns; "
            "quote cells that hold the separator"
        )
    # A short last line with no end is cut, unless other rows omit their empty last cells too.
    short = 0 < text.count(separator, text.rfind("\n") + 1) < width - 1
    if short and list(cells.index[cells.iloc[:, width - 1] == ""]) == [length]:
        notes.append(f"line {length} is left out, as the file seems cut short there")
        cells = cells.iloc[:-1]
    arrow = pa.Table.from_pandas(cells.iloc[:, :width], preserve_index=False).rename_columns(names)
    return Table.of(arrow, Origins(source, cells.index.to_numpy()), options, separator == ",")


def find_header(text: str, options: ReadOptions) -> tuple[int, str, list[str]]:
    """Return the widest line that names the label column: its index, separator and fields.

    Without a header, the index is -1.
    """
    lines = _head(text, _MAX_TITLE_LINES).split("\n")[:_MAX_TITLE_LINES]
    label = options.label_column
    usual, width = _usual_layout(lines)
    if options.no_header:
        return -1, usual, _numbered(width, label)
    headers = [
        (number, mark, _fields(line, mark))
        for number, line in enumerate(lines)
        for mark in _MARKS + " " * (usual == " " or line.startswith('"'))  # as R writes
        if mark in line
    ]
    key = column_key(label)
    named = [header for header in headers if key in map(column_key, header[2])]
    start, mark, fields = max(
        named or headers or [(0, ",", [text[:40].strip()])],
        key=lambda header: (
            len(header[2]) == width and header[1] == " ",
            sum(map(bool, header[2])),
        ),
    )
    if not named:
        raise no_such_column(
            label, fields, "--label-column, and pass --no-header if none has a name"
        )
    numbers = [field.strip() for field in fields if _NUMBER.fullmatch(field.strip())]
    if label in numbers and not _counts_up(numbers):
        raise DataError(f"line {start + 1} looks like a record, not a header; pass --no-header")
    return start, mark, [name.strip() for name in fields]


def _head(text: str, lines: int) -> str:
    """Return the first lines. Splitting the text would copy all the rest."""
    return "".join(line[0] for line in islice(re.finditer(".*\n|.+", text), lines))


def _fields(line: str, mark: str) -> list[str]:
    return next(csv.reader([line.strip(" ")], delimiter=mark, skipinitialspace=True), [])


def _usual_layout(lines: list[str]) -> tuple[str, int]:
    """Return the first separator that gives most lines one number of cells, and that number.

    The number is 0 if no separator does.
    """
    lines = [line for line in lines if line.strip()]
    for mark in _MARKS + " ":
        held = [len(_fields(line, mark)) for line in lines if mark in line.strip(" ")]
        if len(held) > len(lines) / 2:
            width, count = Counter(held).most_common(1)[0]
            if count > len(lines) / 2 and width > 1:
                return mark, width
    return ",", 0


def _numbered(width: int, label: str) -> list[str]:
    if not width:
        raise DataError("its lines differ in their number of cells; give each row all its cells")
    if label not in (names := [str(number + 1) for number in range(width)]):
        raise DataError(f"its columns are numbered 1 to {width}; give one as --label-column")
    return names


def _counts_up(numbers: list[str]) -> bool:
    """Whether these could be columns' names, as 0, 1, 2 or years are."""
    return all(map(str.isdecimal, numbers)) and all(int(a) < int(b) for a, b in pairwise(numbers))


def _records(cells: pd.DataFrame, names: list[str] | None, notes: list[str]) -> pd.DataFrame:
    """Drop blank rows, rules, remarks, repeated headers and a last row of totals."""
    filled = (cells != "").to_numpy(bool)
    cells, filled = cells[filled.any(axis=1)], filled[filled.any(axis=1)]
    first, alone = cells[0], ~filled[:, 1:].any(axis=1)
    # A lone first cell is a remark, unless full rows begin with the same value.
    junk = alone & ~first.isin(first[~alone] if alone.any() else []).to_numpy(bool)
    if len(cells) and first.tail(1).str.fullmatch(_TOTALS).item():
        junk[-1] |= (first == first.iloc[-1]).sum() == 1
    if names:
        junk |= _headers_and_rules(cells, names)
    if junk.any():
        notes.append(f"lines that are not records are left out: {some(cells.index[junk])}")
    return cells[~junk]


def _headers_and_rules(cells: pd.DataFrame, names: list[str]) -> Array:
    """Return which rows repeat the header, or are lines such as `-----`."""
    junk, keys = np.zeros(len(cells), bool), [key for key in map(column_key, names) if key]
    leading = cells[next(i for i, name in enumerate(names) if name)]
    words = leading[~leading.str.fullmatch(r"-?\d[\d.,]*|")].unique()
    likely = [word for word in words if column_key(word) in keys or not word.strip("-=: ")]
    rows = np.flatnonzero(leading.isin([*likely, *filter(None, names)]))
    for row, values in zip(rows, cells.iloc[rows].to_numpy(), strict=True):
        held = [key for key in map(column_key, values) if key]
        if held != keys and sorted(held) == sorted(keys):
            raise DataError(f"line {cells.index[row]} is a header in another order; use one order")
        junk[row] |= held == keys or not "".join(held).strip("-=: ")
    return junk
