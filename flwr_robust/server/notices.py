"""Telling each node its outcome once, and again when it changes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache

from flwr_robust.protocol.notice import MAX_LENGTH, NOTICE_KEY, Notice
from flwr_robust.protocol.wire import encode
from flwr_robust.server.transport import Transport
from flwr_robust.verdict import ClientVerdict

_LONGEST_WAIT = 30
"""Seconds. Nothing depends on the replies, so a silent node holds training up no longer."""
_TRIES = 3


@dataclass
class Notices:
    """A node that trains gets its notice with its training messages, and any other by itself.

    Both are repeated until the node answers, but those of the second kind only `_TRIES` times.
    """

    _told: dict[str, tuple[str, str]] = field(default_factory=dict)
    _to_enclose: dict[str, ClientVerdict] = field(default_factory=dict)
    _to_send: dict[str, tuple[ClientVerdict, int]] = field(default_factory=dict)

    def post(self, clients: Iterable[ClientVerdict], wrapped: Collection[str]) -> None:
        """Only `wrapped` nodes take a notice out of a training message before their app sees it."""
        for client in clients:
            if self._told.get(client.id) == (client.status, client.code):
                continue
            self._told[client.id] = client.status, client.code
            if client.trusted and client.id in wrapped:
                self._to_enclose[client.id] = client
                self._to_send.pop(client.id, None)
            else:
                self._to_send[client.id] = client, _TRIES
                self._to_enclose.pop(client.id, None)

    def send(self, transport: Transport, timeout: float) -> None:
        """Send the notices that travel by themselves, to those of their nodes that are online."""
        online = self._to_send.keys() & transport.connected() if self._to_send else ()
        if not (due := {node: self._to_send.pop(node) for node in sorted(online)}):
            return
        payload = cache(lambda text: encode(Notice(text=text)))  # many nodes hear the same
        requests = {node: payload(_text(client)) for node, (client, _) in due.items()}
        outcomes = transport.exchange(requests, min(timeout, _LONGEST_WAIT))
        for node, (client, tries) in due.items():
            if tries > 1 and isinstance(outcomes.get(node, "no reply"), str):
                self._to_send[node] = client, tries - 1

    def enclosed(self, node: str) -> dict[str, str]:
        """Return what to add to the config of this node's training message."""
        client = self._to_enclose.get(node)
        return {NOTICE_KEY: _text(client)} if client else {}

    def received(self, nodes: Iterable[str]) -> None:
        """Note the nodes that have answered a training message."""
        for node in nodes:
            self._to_enclose.pop(node, None)


def _text(client: ClientVerdict) -> str:
    outcome = "This node trains." if client.trusted else "This node does not train."
    return f"{outcome} {client.reason}"[:MAX_LENGTH]
