"""Telling each node its outcome once, and again when it changes."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from flwr_robust.protocol.notice import MAX_LENGTH, NOTICE_KEY, Inspection, Notice
from flwr_robust.protocol.wire import Payload, Request, encode, kind_of
from flwr_robust.server.transport import Transport
from flwr_robust.verdict import EXCLUDED, RETURNED, ClientVerdict

_LONGEST_WAIT = 30
"""Seconds. Nothing depends on the replies, so a silent node holds training up no longer."""
_TRIES = 3


@dataclass
class Notices:
    """A node that trains gets its notice with its training messages, and any other by itself.

    Both are repeated until the node answers, but those of the second kind only `_TRIES` times.
    """

    _told: dict[str, tuple[str, str, str]] = field(default_factory=dict)
    _to_enclose: dict[str, str] = field(default_factory=dict)
    _to_send: dict[str, tuple[Payload, int]] = field(default_factory=dict)

    def post(
        self,
        clients: Iterable[ClientVerdict],
        wrapped: Collection[str],
        enclosures: Mapping[str, Request[Any]],
    ) -> None:
        """Queue a notice for each client whose outcome is new.

        Only nodes `wrapped` in `screenable` can take one out of a training message.
        A removed node is told again when its data have changed, since its suspects have too.
        """
        payloads: dict[tuple[str, int], Payload] = {}  # many nodes hear the same
        for client in clients:
            outcome = client.status, client.code, "" if client.trusted else client.fingerprint
            if self._told.get(client.id) == outcome:
                continue
            self._told[client.id], text = outcome, _text(client)
            if client.trusted and client.id in wrapped:
                self._to_enclose[client.id] = text
                self._to_send.pop(client.id, None)
                continue
            if (key := (text, id(request := enclosures.get(client.id)))) not in payloads:
                payloads[key] = encode(Notice(text=text, inspection=_inspection(client, request)))
            self._to_send[client.id] = payloads[key], _TRIES
            self._to_enclose.pop(client.id, None)

    def send(self, transport: Transport, timeout: float) -> None:
        """Send the notices that travel by themselves, to those of their nodes that are online."""
        online = self._to_send.keys() & transport.connected() if self._to_send else ()
        if not (due := {node: self._to_send.pop(node) for node in sorted(online)}):
            return
        requests = {node: payload for node, (payload, _) in due.items()}
        outcomes = transport.exchange(requests, min(timeout, _LONGEST_WAIT))
        for node, (payload, tries) in due.items():
            if tries > 1 and isinstance(outcomes.get(node, "no reply"), str):
                self._to_send[node] = payload, tries - 1

    def enclosed(self, node: str) -> dict[str, str]:
        """Return what to add to the config of this node's training message."""
        return {NOTICE_KEY: self._to_enclose[node]} if node in self._to_enclose else {}

    def received(self, nodes: Iterable[str]) -> None:
        """Note the nodes that have answered a training message."""
        for node in nodes:
            self._to_enclose.pop(node, None)


def _text(client: ClientVerdict) -> str:
    outcome = "This node trains." if client.trusted else "This node does not train."
    return f"{outcome} {client.reason}"[:MAX_LENGTH]


def _inspection(client: ClientVerdict, request: Request[Any] | None) -> Inspection | None:
    """Return how a removed node should list its suspects. Without a score, it seeks broken ones."""
    if client.trusted or client.code == EXCLUDED.code:
        return None
    if request:
        return Inspection(kind=kind_of(type(request)), request=dict(request))
    return None if client.score or client.code == RETURNED.code else Inspection()
