"""What a path holds: a folder with one entry a client, or one central data set."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from flwr_robust.errors import DataError
from flwr_robust.layout import FEWEST_HOLDERS, column_key
from flwr_robust.offline.readers import images
from flwr_robust.offline.readers.arrays import Arrays, Origins, file_name, has_test_split, read_npz
from flwr_robust.offline.readers.images import Images, entries, image_files
from flwr_robust.offline.readers.options import ReadOptions, blaming
from flwr_robust.offline.readers.table import Table
from flwr_robust.offline.readers.table_files import FORMATS, READERS, read_csv, suffix
from flwr_robust.schema import Array

Entry: TypeAlias = Arrays | Table | Images

HUB = "hf:"
SURE = (".npz", ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
"""Endings of files that surely hold data. Any other may be a README, a code book or a script."""

_KINDS = {".npz": "arrays"} | dict.fromkeys(READERS, "tables")


def read_entry(path: Path, options: ReadOptions, notes: list[str]) -> Entry:
    """Read a file, or an ImageFolder tree."""
    with blaming("it cannot be read", "check that it exists and may be opened"):
        if path.is_dir():
            return images.read_image_folder(path)
        if path.exists() and not path.is_file():
            raise DataError(f"it is no ordinary file; save it as {FORMATS}")
        if suffix(path) == ".npz":
            return read_npz(path, notes)
        table = READERS.get(suffix(path), read_csv)(path, options, notes)
        if not len(table.labels):
            raise DataError("the data are empty: there is a header, but no row")
        notes += table.notes
        return table


def client_entries(folder: Path) -> tuple[dict[str, Path], list[Path]]:
    """Return the clients' entries by name, and the other entries.

    Clients are the entries of the commonest kind: tables, arrays or folders of images.
    """
    held = entries(folder)
    stems = {e: e.name if e.is_dir() else e.name[: -len(suffix(e)) or None] for e in held}
    endings = dict.fromkeys(_own_endings(held), "tables") | _KINDS
    kinds = {e: "images" if e.is_dir() else endings.get(suffix(e)) for e in held}
    sure = [e for e in held if suffix(e) in SURE or any(image_files(e))]
    taken = {stems[entry] for entry in sure}
    others = [e for e in held if kinds[e] == "tables" and stems[e] not in taken]
    voters = sure if len(sure) >= FEWEST_HOLDERS else sure + others
    if not (votes := Counter(kinds[entry] for entry in voters)):
        raise DataError(
            f"{folder} holds no clients; give each a file ({FORMATS}) or a folder of images"
        )
    ((usual, _),) = votes.most_common(1)
    chosen = {e for e in (held if usual == "images" else sure + others) if kinds[e] == usual}
    uses = Counter(stems[entry] for entry in chosen)
    named = {file_name(e if uses[stems[e]] > 1 else stems[e]): e for e in sorted(chosen)}
    return named, [entry for entry in held if entry not in chosen]


def _own_endings(held: list[Path]) -> list[str]:
    """Return which unknown endings are read as delimited text.

    That is the ending of most entries, or all if no entry has a known one. A README or a backup
    is thus not taken for a client.
    """
    counts = Counter(suffix(e) for e in held if e.is_file() and suffix(e) not in images.SUFFIXES)
    known = counts.keys() & _KINDS or any(any(image_files(entry)) for entry in held)
    return [ending for ending, count in counts.items() if not known or count > len(held) / 2]


def misnumbered(samples: Mapping[str, Entry]) -> dict[str, str]:
    """Return why some tables' columns cannot be matched with the others' by number."""
    widths = {name: len(each.names) for name, each in samples.items() if isinstance(each, Table)}
    usual = mode(widths.values() or [0])
    return {
        name: f"it has {width} columns and no header, but most have {usual}; give all the same"
        for name, width in widths.items()
        if width != usual
    }


def holds_classes(folder: Path) -> bool:
    """Whether the folder is one ImageFolder tree, whose subfolders are classes and not clients."""
    firsts = {entry: next(image_files(entry), None) for entry in entries(folder)}
    direct = [first.parent == entry for entry, first in firsts.items() if first]
    files = sum(suffix(entry) in SURE for entry in firsts)
    return sum(direct) > max(len(direct) / 2, files)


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
        numbers = self.table.numbers[:, self.table.position(name, option)]
        return self.table.text(column_key(name)) if np.isnan(numbers).any() else numbers


def read_central(source: str, options: ReadOptions, notes: list[str]) -> Central | None:
    """Return None if the source is a folder with one entry a client."""
    path = Path(source).expanduser()
    if source.startswith(HUB) or _saved_by_hugging_face(path):
        central = _read_hugging_face(source, options)
        notes += central.table.notes if central.table else ()
        return central
    if not path.exists():
        raise DataError("it does not exist; give a folder of clients, a file or hf:NAME")
    if any(image_files(path / "train")):
        test = read_entry(path / "test", options, notes) if (path / "test").is_dir() else None
        return Central(read_entry(path / "train", options, notes), test)
    if path.is_dir() and not holds_classes(path):
        return None
    train = read_entry(path, options, notes)
    if isinstance(train, Arrays) and has_test_split(path):
        return Central(train, read_npz(path, notes, "test_"))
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
    table = Table.of(arrow, Origins("row ", np.arange(len(arrow)) + 1), options)
    table = table.take(labelled := table.labels != "")
    for name, feature in split.features.items():
        if isinstance(feature, datasets.Image):
            files = [image["bytes"] or Path(image["path"]) for image in arrow[name].to_pylist()]
            kept = np.array(files, dtype=object)[labelled]
            return Images(kept, table.labels.astype(str), table.origins), table
    return table, table
