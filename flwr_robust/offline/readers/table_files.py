"""The formats of tables. Each reader adds to `notes` what it has left out or assumed."""

import codecs
import csv
import gzip
import io
import json
import zipfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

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

FORMATS = ".npz, .csv, .xlsx, .json or .parquet"
_RECORDS = 'save an array with an object for each row, as orient="records" does in pandas'


def read_csv(path: Path, options: ReadOptions, notes: list[str]) -> Table:
    return read_delimited(_text(path, options), f"{file_name(path)}, line ", options, notes)


def read_json(path: Path, options: ReadOptions, _: list[str]) -> Table:
    """Read an array of objects, or else an object a line. Either comes under any JSON ending."""
    text = _text(path, options)
    if text.lstrip().startswith("["):
        with blaming("the file is not well-formed JSON", "mend it, or save it again"):
            unit, records = "record", dict(enumerate(json.loads(text), 1))
    else:
        unit, records = "line", _json_lines(text)
    for number, record in records.items():
        if not isinstance(record, dict):
            raise DataError(f"{unit} {number} is not a JSON object; {_RECORDS}")
    if len(records) < 2 and not any(np.isscalar(v) for r in records.values() for v in r.values()):
        raise DataError(f"the file holds no list of records; {_RECORDS}")
    require_size(len(records) * len(set().union(*records.values())), MAX_CELLS, "cells")
    frame = pd.DataFrame(records.values(), dtype=object)
    mixed = [name for name in frame if pd.api.types.infer_dtype(frame[name]) != "floating"]
    words = {name: "string" for name in mixed if not isinstance(frame[name][0], list)}
    origins = Origins(f"{file_name(path)}, {unit} ", np.array(list(records)))
    return Table.of(pa.Table.from_pandas(frame.astype(words)), origins, options)


def _json_lines(text: str) -> dict[int, Any]:
    records: dict[int, Any] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            remedy = "mend or delete it" if records else _RECORDS
            with blaming(f"line {number} is not a JSON object", remedy):
                records[number] = json.loads(line)
    return records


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
            labelled[title] = find_header(texts[title], options)
    if len(labelled) > 1:
        raise DataError(f"several sheets have the label column: {some(labelled)}; hide all but one")
    title = next(iter(labelled or texts))
    return read_delimited(texts[title], f"{file_name(path)}, row ", options, notes)


def _text(path: Path, options: ReadOptions) -> str:
    require_size(size := path.stat().st_size)
    if path.suffix.lower() == ".gz":
        with blaming("the file is cut short, or is not gzip", "copy it again"):
            with gzip.open(path) as file:
                content = file.read(unpacked_limit(size) + 1)
            if len(content) > unpacked_limit(size):
                raise DataError(f"it unpacks to over {len(content) - 1:,} bytes; unpack it first")
    else:
        content = path.read_bytes()
    remedy = "save it as UTF-8, or name all the files' encoding, as in --encoding cp1252 or utf-16"
    if suffix(path) not in READERS:
        remedy = f"if it is no text, save it as {FORMATS}; or else {remedy}"
    content = content.removeprefix(codecs.BOM_UTF8)  # or another encoding would read it as letters
    try:
        text = content.decode(options.encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DataError(f"line {line} is not {options.encoding} text; {remedy}") from None
    text = io.StringIO(text, newline=None).read() if "\r" in text else text
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError(f"line {line} has a NUL, and so is not {options.encoding} text; {remedy}")
    if not text or text.isspace():
        raise DataError("the file is empty")
    return text


def suffix(path: Path) -> str:
    """Return a file's format, such as `.csv.gz`."""
    return "".join(path.suffixes[-2 if path.suffix.lower() == ".gz" else -1 :]).lower()


_DELIMITED = ".csv", ".tsv", ".txt", ".data", ".dat", ".tab", ".psv"
READERS = {
    ".parquet": read_parquet,
    ".xlsx": read_xlsx,
    **{kind + gz: read_csv for kind in _DELIMITED for gz in ("", ".gz")},
    **{kind + gz: read_json for kind in (".json", ".jsonl", ".ndjson") for gz in ("", ".gz")},
}
"""By a file's ending. A file with any other is taken for delimited text."""
