"""Each cleaned client's list of suspects, in the terms of its own files."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from flwr_robust.client.quarantine import SUSPECT_COLUMNS, write_suspects
from flwr_robust.offline.readers.clients import ClientFiles
from flwr_robust.protocol.cleaning import Suspect

_LONGEST_NAME = 200
_UNSAFE = re.compile(r'[\x00-\x1f\\/:*?"<>|%]')


def save_suspects(
    folder: Path, clients: ClientFiles, suspects: Mapping[str, Sequence[Suspect]]
) -> None:
    """Write NAME.csv for each of these clients, in place of an earlier screening's lists."""
    earlier = {path for path in folder.glob("*.csv") if _is_list(path)}
    for name, found in suspects.items():
        origins, path = clients.data[name].origins, folder / f"{_file_stem(name)}.csv"
        places = [origins[suspect.row] for suspect in found]
        write_suspects(path, [replace(s, row=int(origins.rows[s.row])) for s in found], places)
        earlier.discard(path)
    for path in earlier:
        path.unlink()


def _is_list(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).rstrip() == ",".join(SUSPECT_COLUMNS).encode()


def _file_stem(name: str) -> str:
    """A name from a table's column may be any text."""
    stem = _UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", name)
    if len(stem.encode()) <= _LONGEST_NAME:
        return stem
    return f"{stem[:40]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
