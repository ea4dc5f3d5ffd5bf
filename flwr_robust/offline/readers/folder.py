"""A folder with one entry a client: finding the entries, and reading each."""

import os
from collections import Counter
from pathlib import Path
from typing import TypeAlias

from flwr_robust.errors import DataError
from flwr_robust.offline.readers import images
from flwr_robust.offline.readers.arrays import Arrays, read_npz
from flwr_robust.offline.readers.arrow_file import read_parquet
from flwr_robust.offline.readers.csv_file import read_csv
from flwr_robust.offline.readers.images import Images, entries, image_files
from flwr_robust.offline.readers.options import ReadOptions, blaming
from flwr_robust.offline.readers.table import Table

Entry: TypeAlias = Arrays | Table | Images

_KINDS = {".npz": "arrays", ".csv": "tables", ".tsv": "tables", ".parquet": "tables"}
_FORMATS = ".npz, .csv, .tsv or .parquet"


def read_entry(path: Path, options: ReadOptions) -> Entry:
    """Read a file, or an ImageFolder tree."""
    with blaming("it cannot be read", "check that it exists and may be opened"):
        if path.is_dir():
            return images.read_image_folder(path)
        if path.suffix.lower() not in _KINDS or (path.exists() and not path.is_file()):
            raise DataError(f"its format is unknown; save it as {_FORMATS}")
        if path.suffix.lower() == ".npz":
            return read_npz(path)
        table = (read_parquet if path.suffix.lower() == ".parquet" else read_csv)(path, options)
        if not len(table.labels):
            raise DataError("the data are empty: there is a header, but no row")
        return table


def client_entries(folder: Path) -> tuple[dict[str, Path], list[Path]]:
    """Return the clients' entries by name, and the strays. Most entries say what a client is."""
    kinds = {
        entry: "images" if entry.is_dir() else _KINDS.get(entry.suffix.lower())
        for entry in entries(folder)
    }
    votes = Counter(
        kind
        for entry, kind in kinds.items()
        if kind and (kind != "images" or any(image_files(entry)))
    )
    if not votes:
        raise DataError(
            f"{folder} holds no clients; give each a file ({_FORMATS}) or a folder of images"
        )
    ((usual, _),) = votes.most_common(1)
    clients = [entry for entry, kind in kinds.items() if kind == usual]
    stems = Counter(entry.stem for entry in clients)
    named = {
        _text(entry.name if entry.is_dir() or stems[entry.stem] > 1 else entry.stem): entry
        for entry in clients
    }
    return named, [entry for entry, kind in kinds.items() if kind != usual]


def holds_classes(folder: Path) -> bool:
    """Whether the folder is one ImageFolder tree, whose subfolders are classes and not clients."""
    firsts = {entry: next(image_files(entry), None) for entry in entries(folder)}
    direct = [first.parent == entry for entry, first in firsts.items() if first]
    files = sum(entry.suffix.lower() in _KINDS for entry in firsts)
    return sum(direct) > max(len(direct) / 2, files)


def _text(name: str) -> str:
    """A file's name may hold any bytes, which JSON cannot."""
    return os.fsencode(name).decode(errors="backslashreplace")
