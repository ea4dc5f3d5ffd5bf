"""The append-only log of each client's judgements, a line of JSON for each entry."""

import json
from collections.abc import Container, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict

from flwr_robust.errors import DataError
from flwr_robust.files import append_lines
from flwr_robust.verdict import CLEANED, EXCLUDED, OVERRULED, ClientVerdict, Status, Verdict

FILE_NAME = "history.jsonl"
VERSION = 1

Event = Literal[
    "removed", "excluded", "overruled", "readmitted", "cleaned", "unscreened", "screened", "reused"
]
"""From the most notable to the least. `reused` is a judgement taken over from a saved verdict."""


class Entry(BaseModel):
    """A line of the history: one client's judgement from this time on. `on_event` gets each.

    Attributes:
        version: That of the line's format.
        time: When it was judged.
        round: The training round that it preceded or came in, if it belongs to a run.
        event: What happened, such as `"removed"`, `"cleaned"` or `"readmitted"`.
        id: The node's id.
        name: What the node calls itself.
        status: `"trusted"`, `"removed"` or `"unscreened"`.
        score: How far its data stand apart.
        threshold: The score past which a client is removed.
        code: The kind of reason, for programs.
        reason: Why it was judged so, for people.
        dropped: How many records it has in quarantine.
        enforced: False if the verdict was only reported, so that the client trained anyway.

    Example:
        >>> from flwr_robust import Entry, RobustFedAvg
        >>> def alert(entry: Entry) -> None:
        ...     if entry.event == "removed":
        ...         print(f"{entry.name}: {entry.reason}")
        >>> strategy = RobustFedAvg(on_event=alert)
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    time: AwareDatetime
    round: int | None
    event: Event
    id: str
    name: str
    status: Status
    score: float
    threshold: float
    code: str
    reason: str
    dropped: int
    enforced: bool


class History:
    """The log in a folder. Reading skips the lines that a crash has `damaged`, and counts them."""

    def __init__(self, folder: Path) -> None:
        self.path, self.damaged = folder / FILE_NAME, 0

    def __iter__(self) -> Iterator[Entry]:
        self.damaged = 0
        if not self.path.exists():
            return
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            for line in filter(str.strip, file):
                try:
                    yield Entry.model_validate_json(line)
                except ValueError:
                    self._refuse_later_version(line)
                    self.damaged += 1

    def append(self, entries: Iterable[Entry]) -> None:
        append_lines(self.path, (entry.model_dump_json() for entry in entries))

    def _refuse_later_version(self, line: str) -> None:
        try:
            is_later = json.loads(line)["version"] > VERSION
        except (KeyError, TypeError, ValueError, RecursionError):
            return
        if is_later:
            raise DataError(f"{self.path} has entries of a later version; upgrade flwr-robust")


class Chronicle:
    """Turns successive verdicts into entries. A resumed run gives it the `earlier` ones."""

    def __init__(self, earlier: Iterable[Entry] = ()) -> None:
        self._latest: dict[str, tuple[Status, str]] = {}
        self._removed: dict[tuple[str, str], bool] = {}
        """Whether the last judgement of each id, and of each name, was a removal."""
        for entry in earlier:
            self._note(entry)

    def news(
        self, verdict: Verdict, screened: Container[str], server_round: int | None
    ) -> list[Entry]:
        """Return an entry for each client that was just `screened`, or whose fate has changed."""
        now = datetime.now(UTC)
        entries = [
            Entry(
                time=now,
                round=server_round,
                event=self._event(client, client.id in screened or client.id in self._latest),
                id=client.id,
                name=client.name,
                status=client.status,
                score=client.score,
                threshold=verdict.threshold,
                code=client.code,
                reason=client.reason,
                dropped=client.dropped,
                enforced=verdict.enforced,
            )
            for client in verdict.clients
            if self._latest.get(client.id) != (client.status, client.code)
            or (client.id in screened and client.status != "unscreened")
        ]
        for entry in entries:
            self._note(entry)
        return entries

    def _event(self, client: ClientVerdict, is_news: bool) -> Event:
        if client.code == OVERRULED.code:
            return "overruled"
        if client.code == EXCLUDED.code:
            return "excluded"
        if not is_news:
            return "reused"
        if client.status != "trusted":
            return client.status
        if self._removed.get(("id", client.id), self._removed.get(("name", client.name))):
            return "readmitted"
        return "cleaned" if client.code == CLEANED.code else "screened"

    def _note(self, entry: Entry) -> None:
        self._latest[entry.id] = entry.status, entry.code
        for key in ("id", entry.id), ("name", entry.name):
            if key[1] and entry.status != "unscreened":
                self._removed[key] = entry.status == "removed"
