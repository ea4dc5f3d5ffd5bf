"""Telling each node its outcome once, and again when it changes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from flwr_robust.protocol.notice import MAX_LENGTH, NOTICE_KEY, Notice
from flwr_robust.protocol.wire import encode
from flwr_robust.server.transport import Transport
from flwr_robust.verdict import ClientVerdict

_LONGEST_WAIT = 30
"""Seconds. Nothing depends on the replies, so a silent node holds training up no longer."""


@dataclass
class Notices:
    """A node that trains gets its notice with its first training message, and others at once."""

    _told: dict[str, tuple[str, str]] = field(default_factory=dict)
    _waiting: dict[str, ClientVerdict] = field(default_factory=dict)

    def post(
        self,
        clients: Iterable[ClientVerdict],
        wrapped: Collection[str],
        transport: Transport,
        timeout: float,
    ) -> None:
        """Only `wrapped` nodes take a notice out of a training message before their app sees it."""
        requests = {}
        for client in clients:
            if self._told.get(client.id) == (client.status, client.code):
                continue
            self._told[client.id] = client.status, client.code
            self._waiting.pop(client.id, None)
            if client.trusted and client.id in wrapped:
                self._waiting[client.id] = client
            else:
                requests[client.id] = encode(Notice(text=_text(client)))
        if requests:
            transport.exchange(requests, min(timeout, _LONGEST_WAIT))

    def enclosed(self, node: str) -> dict[str, str]:
        """Return what to add to the config of this node's training message."""
        client = self._waiting.pop(node, None)
        return {NOTICE_KEY: _text(client)} if client else {}


def _text(client: ClientVerdict) -> str:
    outcome = "This node trains." if client.trusted else "This node does not train."
    return f"{outcome} {client.reason}"[:MAX_LENGTH]
