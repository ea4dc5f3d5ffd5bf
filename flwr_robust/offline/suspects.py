"""Saving each cleaned or removed client's suspects, with their files and lines."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from flwr_robust.client.quarantine import SUSPECT_COLUMNS, write_suspects
from flwr_robust.files import file_stems
from flwr_robust.offline.evidence import Evidence, Listing
from flwr_robust.offline.readers.clients import ClientFiles
from flwr_robust.report.render import write_records


def save_suspects(folder: Path, clients: ClientFiles, listings: Mapping[str, Listing]) -> None:
    """Write each one's NAME.csv and NAME.html, and beside the folder the report's evidence.

    They replace an earlier screening's.
    """
    earlier = {path for path in folder.glob("*.csv") if _is_list(path)}
    stems = file_stems([*clients.data, *clients.unfit])
    for name, listing in listings.items():
        origins, path = clients.data[name].origins, folder / f"{stems[name]}.csv"
        rows = [replace(each, row=int(origins.rows[each.row])) for each in listing.suspects]
        write_suspects(path, rows, [origins[each.row] for each in listing.suspects])
        page = folder / f"{stems[name]}.html"
        write_records(page, name, listing.client.reason, listing.exhibit(clients))
        earlier.discard(path)
    for path in earlier:
        path.with_suffix(".html").unlink(missing_ok=True)
        path.unlink()
    Evidence.of(clients, listings).save(folder.parent)


def _is_list(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(100).rstrip() == ",".join(SUSPECT_COLUMNS).encode()
