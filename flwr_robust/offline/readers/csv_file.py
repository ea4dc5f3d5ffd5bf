"""Reading CSV as spreadsheets save it."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.options import MAX_CELLS, ReadOptions, blaming, require_size
from flwr_robust.offline.readers.table import Table, column_key, no_such_column
from flwr_robust.schema import Array

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
_TOTALS = ("total", "totals", "grand total", "sum")


def read_csv(path: Path, options: ReadOptions) -> Table:
    require_size(path.stat().st_size)
    remedy = "save it as CSV UTF-8, or pass --encoding"
    with blaming(f"the file is not {options.encoding} text", remedy):
        text = path.read_text(encoding=options.encoding).removeprefix("\N{BYTE ORDER MARK}")
    if not text.strip():
        raise DataError("the file is empty")

    with blaming("the file is not a well-formed table", "quote cells that hold the separator"):
        *top, _ = (text + "\n").split("\n", _MAX_TITLE_LINES)
        start, separator = _find_header(top, options.label_column)
        width = len(_fields(top[start], separator))
        require_size(text.count("\n") * width, MAX_CELLS, "cells")
        last_line = text.rpartition("\n")[2]
        if last_line.strip() and last_line.count(separator) < width - 1:
            raise DataError("the file is cut short in its last row; copy it again")
        cells = pd.read_csv(
            io.StringIO("\n" * start + text.split("\n", start)[-1]),  # keeps the lines' numbers
            sep=separator,
            skiprows=start,
            header=None,
            dtype=object,
            na_filter=False,
            low_memory=False,
            skipinitialspace=True,
            skip_blank_lines=False,
        ).to_numpy()

    rows = np.flatnonzero((cells != "").any(axis=1))[1:]
    if len(rows) and _is_totals_row(cells[rows[-1]], cells[rows[:-1]]):
        rows = rows[:-1]
    names = [name.strip() for name in cells[0]]
    return Table.of_text(names, cells[rows], rows + start + 1, options, commas=separator == ",")


def _find_header(lines: list[str], label: str) -> tuple[int, str]:
    """Return the widest line that names the label column, and the separator that makes it so."""
    key = column_key(label)

    def rank(place: tuple[int, str]) -> tuple[bool, int]:
        fields = _fields(lines[place[0]], place[1])
        return key in map(column_key, fields), sum(map(bool, fields))

    likely = [number for number, line in enumerate(lines) if key in column_key(line)]
    places = [(number, mark) for number in likely or range(len(lines)) for mark in _SEPARATORS]
    start, separator = best = max(places, key=rank)
    if not rank(best)[0]:
        raise no_such_column(label, _fields(lines[start], separator), "--label-column")
    return start, separator


def _fields(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _is_totals_row(row: Array, above: Array) -> bool:
    return row[0].strip(" :").casefold() in _TOTALS and row[0] not in above[:, 0]
