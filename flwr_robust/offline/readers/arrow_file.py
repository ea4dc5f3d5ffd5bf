"""Reading Parquet files, and the Arrow tables in which Hugging Face keeps data sets."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.options import MAX_CELLS, ReadOptions, blaming, require_size
from flwr_robust.offline.readers.table import Table, column_key
from flwr_robust.schema import Array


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
