"""What a path holds: a folder with one entry a client, or one central data set."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from flwr_robust.errors import DataError
from flwr_robust.offline.readers import images
from flwr_robust.offline.readers.arrays import Arrays, has_test_split, read_npz
from flwr_robust.offline.readers.images import Images, entries, image_files
from flwr_robust.offline.readers.options import ReadOptions, blaming
from flwr_robust.offline.readers.table import Table, column_key
from flwr_robust.offline.readers.table_files import read_arrow, read_csv, read_parquet
from flwr_robust.schema import Array

Entry: TypeAlias = Arrays | Table | Images

_KINDS = {".npz": "arrays", ".csv": "tables", ".tsv": "tables", ".parquet": "tables"}
_FORMATS = ".npz, .csv, .tsv or .parquet"
HUB = "hf:"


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


@dataclass(frozen=True)
class Central:
    """`table` holds the training samples' named columns, if they have any."""

    train: Entry
    test: Entry | None = None
    table: Table | None = None

    def column(self, name: str, options: ReadOptions, option: str) -> Array:
        """Return a column to split by: numbers if it holds nothing else, or else text."""
        if column_key(name) == column_key(options.label_column):
            return self.train.labels
        if self.table is None:
            raise DataError(f"only tables have a column such as {name!r}; drop {option}")
        position = self.table.position(name, option)
        numbers = self.table.numbers[:, position]
        return self.table.text(position) if np.isnan(numbers).any() else numbers


def read_central(source: str, options: ReadOptions) -> Central | None:
    """Return None if the source is a folder with one entry a client."""
    path = Path(source).expanduser()
    if source.startswith(HUB) or _saved_by_hugging_face(path):
        return _read_hugging_face(source, options)
    if not path.exists():
        raise DataError("it does not exist; give a folder of clients, a file or hf:NAME")
    if any(image_files(path / "train")):
        test = read_entry(path / "test", options) if (path / "test").is_dir() else None
        return Central(read_entry(path / "train", options), test)
    if path.is_dir() and not holds_classes(path):
        return None
    train = read_entry(path, options)
    if isinstance(train, Arrays) and has_test_split(path):
        return Central(train, read_npz(path, "test_"))
    return Central(train, table=train if isinstance(train, Table) else None)


def _saved_by_hugging_face(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or (path / "dataset_info.json").is_file()


def _read_hugging_face(source: str, options: ReadOptions) -> Central:
    """`hf:NAME` or `hf:NAME:SUBSET` is what Flower Datasets' FederatedDataset would load."""
    import datasets

    datasets.disable_progress_bars()
    with blaming("Hugging Face cannot load it", "check its name, and that it can be reached"):
        if source.startswith(HUB):
            name, _, subset = source.removeprefix(HUB).partition(":")
            loaded = datasets.load_dataset(name, subset or None)
        else:
            loaded = datasets.load_from_disk(Path(source).expanduser())
        splits = loaded if isinstance(loaded, dict) else {"train": loaded}
        if "train" not in splits:
            raise DataError(f"it has no split named train, only {', '.join(splits)}")
        train, table = _read_split(splits["train"], options)
        test = _read_split(splits["test"], options)[0] if "test" in splits else None
    return Central(train, test if test and len(test.labels) else None, table)


def _read_split(split: Any, options: ReadOptions) -> tuple[Entry, Table]:
    """Return the labelled samples: its first column of images, or else the whole table."""
    import datasets

    arrow = split.with_format("arrow")[:]
    for position, name in enumerate(arrow.column_names):
        if isinstance(feature := split.features[name], datasets.ClassLabel):
            names = dict(enumerate(feature.names))
            words = pa.array(map(names.get, arrow[name].to_pylist()), pa.string())
            arrow = arrow.set_column(position, name, words)
    table = read_arrow(arrow, options)
    table = table.take(labelled := table.labels != "")
    for name, feature in split.features.items():
        if isinstance(feature, datasets.Image):
            files = [image["bytes"] or Path(image["path"]) for image in arrow[name].to_pylist()]
            return Images(np.array(files, dtype=object)[labelled], table.labels.astype(str)), table
    return table, table
