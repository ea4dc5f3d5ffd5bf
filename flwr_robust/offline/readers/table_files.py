"""Reading CSV as spreadsheets save it, and Parquet and Arrow."""

import csv
import io
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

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


def read_parquet(path: Path, options: ReadOptions) -> Table:
    with blaming("the file is cut short, or is not Parquet", "save it again"):
        with pq.ParquetFile(path) as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
            require_size(sum(chunk.total_uncompressed_size for chunk in chunks))
            require_size(sum(chunk.num_values for chunk in chunks), MAX_CELLS, "cells")
            arrow = file.read()
        return read_arrow(arrow, options)


def read_arrow(arrow: pa.Table, options: ReadOptions) -> Table:
    """Numbers are taken as they are, and all else is read as a CSV file's text would be."""
    owner = column_key(options.client_column or "")
    numeric: list[tuple[str, Array]] = []
    textual: list[tuple[str, Array]] = []
    for name, column in zip(arrow.column_names, arrow.columns, strict=True):
        for part, values in _scalars(name, column.combine_chunks()):
            is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
            if is_number and column_key(part) != owner:
                numeric.append((part, np.asarray(values.cast(pa.float64(), safe=False))))
            else:
                textual.append((part, np.asarray(values.cast(pa.large_string()))))

    def grid(columns: list[tuple[str, Array]], kind: type) -> Array:
        cells: Array = np.array([values for _, values in columns], dtype=kind)
        return cells.reshape(len(columns), len(arrow)).T

    names, rows = [name for name, _ in textual], np.arange(len(arrow)) + 1
    text = Table.of_text(names, grid(textual, object), rows, options, commas=True)
    numbers = grid(numeric, float)
    return replace(
        text,
        names=(*names, *(name for name, _ in numeric)),
        numbers=np.hstack([text.numbers, numbers]),
        words=np.hstack([text.words, np.full(numbers.shape, "", dtype=object)]),
    )


def _scalars(name: str, column: pa.Array) -> Iterator[tuple[str, pa.Array]]:
    """Yield a column, or one for each place in its lists, as of an embedding."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        lengths = column.value_lengths().unique().to_pylist() or [0]
        if len(lengths) > 1 or lengths[0] is None:
            raise DataError(f"the lists in column {name!r} differ in length; pad them")
        values = column.flatten()
        for place in range(lengths[0]):
            yield from _scalars(f"{name}[{place}]", values[place :: lengths[0]])
    elif not pa.types.is_nested(column.type) and "binary" not in str(column.type):
        yield name, column
