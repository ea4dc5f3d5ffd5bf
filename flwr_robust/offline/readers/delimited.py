"""Finding the table in delimited text, among the titles and footers that exports add."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.arrays import Origins
from flwr_robust.offline.readers.options import MAX_CELLS, ReadOptions, blaming, require_size, some
from flwr_robust.offline.readers.table import Table, column_key, no_such_column

_MAX_TITLE_LINES = 50
_TOTALS = r"(?i)\s*(totals?|grand total|sum)[ :]*"


def read_delimited(text: str, source: str, options: ReadOptions, notes: list[str]) -> Table:
    """`source` is what precedes a line's number in an origin."""
    text = io.StringIO(text, newline=None).read() if "\r" in text else text
    with blaming("the file is not a well-formed table", "quote cells that hold the separator"):
        start, separator, names = find_header(text, options.label_column)
        width, length = len(names), text.count("\n") + (not text.endswith("\n"))
        require_size(length * width, MAX_CELLS, "cells")
        cells = pd.read_csv(
            io.BytesIO(("\n" * start + text.split("\n", start)[-1]).encode()),  # keeps line numbers
            sep=separator,
            names=range(width + 1),  # one to spare, for R's row names
            dtype=pd.ArrowDtype(pa.string()),
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        ).fillna("")
    cells.index += 1
    if len(cells) < length:  # some cells hold line breaks
        breaks = sum(cells[column].str.count("\n").to_numpy(int) for column in cells)
        cells.index += np.cumsum(breaks) - breaks
    cells = _records(cells.iloc[start + 1 :], names, notes)

    spare = cells[width] != ""
    if spare.sum() > max(1, len(cells) / 2) and cells[0].is_unique:
        notes.append("rows have one cell more than the header, so the first is taken as a row name")
        cells = cells.drop(columns=0)
    elif spare.any():
        raise DataError(
            f"line {spare.idxmax()} has more cells than the header; "
            "quote cells that hold the separator"
        )
    # A short last line with no end is cut, unless other rows omit their empty last cells too.
    short = 0 < text.rpartition("\n")[2].count(separator) < width - 1
    if short and list(cells.index[cells.iloc[:, width - 1] == ""]) == [length]:
        notes.append(f"line {length} is left out, as the file seems cut short there")
        cells = cells.iloc[:-1]
    arrow = pa.Table.from_pandas(cells.iloc[:, :width], preserve_index=False).rename_columns(names)
    return Table.of(arrow, Origins(source, cells.index.to_numpy()), options, separator == ",")


def find_header(text: str, label: str) -> tuple[int, str, list[str]]:
    """Return the widest line that names the label column: its index, separator and fields."""
    headers = [
        (number, mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for number, line in enumerate(text.split("\n", _MAX_TITLE_LINES)[:_MAX_TITLE_LINES])
        for mark in ",;\t|" + " " * line.startswith('"')  # R quotes, and separates by spaces
        if mark in line
    ]
    key = column_key(label)
    named = [header for header in headers if key in map(column_key, header[2])]
    start, mark, fields = max(
        named or headers or [(0, ",", [text[:40].strip()])],
        key=lambda header: sum(map(bool, header[2])),
    )
    if not named:
        raise no_such_column(label, fields, "--label-column")
    return start, mark, [name.strip() for name in fields]


def _records(cells: pd.DataFrame, names: list[str], notes: list[str]) -> pd.DataFrame:
    """Drop blank rows, rules, remarks, repeated headers and a last row of totals."""
    filled = (cells != "").to_numpy(bool)
    cells, filled = cells[filled.any(axis=1)], filled[filled.any(axis=1)]
    first, alone = cells[0], ~filled[:, 1:].any(axis=1)
    junk = alone & ~first.isin(first[~alone] if alone.any() else []).to_numpy(bool)
    if len(cells) and first.tail(1).str.fullmatch(_TOTALS).item():
        junk[-1] |= (first == first.iloc[-1]).sum() == 1

    keys = [key for key in map(column_key, names) if key]
    leading = cells[next(i for i, name in enumerate(names) if name)]
    words = leading[~leading.str.fullmatch(r"-?\d[\d.,]*|")].unique()
    likely = [word for word in words if column_key(word) in keys or not word.strip("-=: ")]
    rows = np.flatnonzero(leading.isin([*likely, *filter(None, names)]))
    for row, values in zip(rows, cells.iloc[rows].to_numpy(), strict=True):
        held = [key for key in map(column_key, values) if key]
        if held != keys and sorted(held) == sorted(keys):
            raise DataError(f"line {cells.index[row]} is a header in another order; use one order")
        junk[row] |= held == keys or not "".join(held).strip("-=: ")
    if junk.any():
        notes.append(f"lines that are not records are left out: {some(cells.index[junk])}")
    return cells[~junk]
