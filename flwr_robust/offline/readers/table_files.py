"""The formats of tables. Each reader adds to `notes` what it has left out or assumed."""

import csv
import gzip
import io
import json
import zipfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from flwr_robust.errors import DataError
from flwr_robust.offline.readers.arrays import Origins, file_name
from flwr_robust.offline.readers.delimited import find_header, read_delimited
from flwr_robust.offline.readers.options import (
    MAX_CELLS,
    ReadOptions,
    blaming,
    require_size,
    require_unpacked,
    some,
    unpacked_limit,
)
from flwr_robust.offline.readers.table import Table


def read_csv(path: Path, options: ReadOptions, notes: list[str]) -> Table:
    return read_delimited(_text(path, options, notes), f"{file_name(path)}, line ", options, notes)


def read_json_lines(path: Path, options: ReadOptions, notes: list[str]) -> Table:
    records = {}
    for number, line in enumerate(_text(path, options, notes).split("\n"), 1):
        if line.strip():
            with blaming(f"line {number} is not a JSON object", "mend or delete it"):
                records[number] = {**json.loads(line)}
    require_size(len(records) * len(set().union(*records.values())), MAX_CELLS, "cells")
    frame = pd.DataFrame(records.values(), dtype=object)
    mixed = [name for name in frame if pd.api.types.infer_dtype(frame[name]) != "floating"]
    text = {name: "string" for name in mixed if not isinstance(frame[name][0], list)}
    origins = Origins(f"{file_name(path)}, line ", np.array(list(records)))
    return Table.of(pa.Table.from_pandas(frame.astype(text)), origins, options)


def read_parquet(path: Path, options: ReadOptions, _: list[str]) -> Table:
    with blaming("the file is cut short, or is not Parquet", "save it again"):
        with pq.ParquetFile(path) as file:
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
            require_size(sum(chunk.total_uncompressed_size for chunk in chunks))
            require_size(sum(chunk.num_values for chunk in chunks), MAX_CELLS, "cells")
            arrow = file.read()
        origins = Origins(f"{file_name(path)}, row ", np.arange(len(arrow)) + 1)
        return Table.of(arrow, origins, options)


def read_xlsx(path: Path, options: ReadOptions, notes: list[str]) -> Table:
    """Read the one visible sheet that has the label column, as if it were saved as CSV."""
    texts, cells, size = {}, 0, 0
    with blaming("the file is cut short, locked or not a workbook", "save it again, or as CSV"):
        with zipfile.ZipFile(path) as archive:
            require_unpacked(archive.infolist(), "the workbook", "save it as CSV")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            for sheet in (each for each in book if each.sheet_state == "visible"):
                sheet.reset_dimensions()  # which some programs state wrongly
                writer = csv.writer(text := io.StringIO(), lineterminator="\n")
                for row in sheet.values:
                    require_size(cells := cells + max(1, len(row)), MAX_CELLS, "cells")
                    row = ["" if cell is None else " ".join(str(cell).split()) for cell in row]
                    require_size(size := size + writer.writerow(row))
                texts[sheet.title] = text.getvalue()
    labelled = {}
    for title in texts:
        with suppress(DataError):
            labelled[title] = find_header(texts[title], options.label_column)
    if len(labelled) > 1:
        raise DataError(f"several sheets have the label column: {some(labelled)}; hide all but one")
    title = next(iter(labelled or texts))
    return read_delimited(texts[title], f"{file_name(path)}, row ", options, notes)


def _text(path: Path, options: ReadOptions, notes: list[str]) -> str:
    require_size(size := path.stat().st_size)
    if path.suffix.lower() == ".gz":
        with blaming("the file is cut short, or is not gzip", "copy it again"):
            with gzip.open(path) as file:
                content = file.read(unpacked_limit(size) + 1)
            if len(content) > unpacked_limit(size):
                raise DataError(f"it unpacks to over {len(content) - 1:,} bytes; unpack it first")
    else:
        content = path.read_bytes()
    decoded = UnicodeDammit(content, user_encodings=options.encodings)
    if not content or not (text := decoded.unicode_markup) or text.isspace():
        raise DataError("the file is empty")
    if not (used := str(decoded.original_encoding)).startswith(("utf", options.encoding.lower())):
        notes.append(f"the text is not UTF-8, and is read as {used}; --encoding names another")
    return text


READERS = {
    ".parquet": read_parquet,
    ".xlsx": read_xlsx,
    **{kind + gz: read_csv for kind in (".csv", ".tsv", ".txt") for gz in ("", ".gz")},
    **{kind + gz: read_json_lines for kind in (".jsonl", ".ndjson") for gz in ("", ".gz")},
}
