"""A history, as the moments at which something happened."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import get_args

from flwr_robust.history import Entry, Event

WORDS: dict[Event, str] = {
    "removed": "Removed",
    "excluded": "Excluded by the operator",
    "overruled": "Trusted by the operator, against screening",
    "readmitted": "Readmitted",
    "cleaned": "Cleaned",
    "unscreened": "Did not answer",
    "screened": "Screened, and trusted",
    "reused": "Taken over from a saved verdict",
}


@dataclass(frozen=True)
class Moment:
    """What one screening or restart did. The most notable `events` come first."""

    time: datetime
    round: int | None
    enforced: bool
    events: dict[Event, list[Entry]]


def moments(entries: Iterable[Entry]) -> list[Moment]:
    found = []
    by_moment = groupby(entries, lambda entry: (entry.time, entry.round, entry.enforced))
    for (time, server_round, enforced), together in by_moment:
        events = defaultdict(list)
        for entry in sorted(together, key=lambda entry: -entry.score):
            events[entry.event].append(entry)
        ranked = {event: events[event] for event in get_args(Event) if event in events}
        found.append(Moment(time.astimezone(UTC), server_round, enforced, ranked))
    return found
