"""Recognising a removed node when it returns, so that a restart launders nobody."""

from collections.abc import Collection, Container

from flwr_robust.screening.verdict import ClientVerdict
from flwr_robust.server.policy import EXCLUDED

RETURNED = "It was removed before, under another id. "


class Removals:
    """The clients that a method or the operator removed, by their data and by their names.

    A client whose data were merely broken is not among them: repaired, it may return.
    """

    def __init__(self, clients: Collection[ClientVerdict], connected: Container[str]) -> None:
        removed = [
            client
            for client in clients
            if client.status == "removed" and (client.score > 0 or EXCLUDED in client.reason)
        ]
        # A name under which a trusted node is online belongs to several, and proves nothing.
        shared = {c.name for c in clients if c.trusted and c.id in connected} | {""}
        self._by_name = {client.name: client for client in removed if client.name not in shared}
        self._by_data = {
            client.fingerprint: client for client in reversed(removed) if client.fingerprint
        }
        self._judged = {client.id: client for client in clients if client.status != "unscreened"}

    def recognise(self, node: str, name: str, fingerprint: str) -> ClientVerdict | None:
        """Return the removal that still holds for this node, if one does.

        It holds for the same data, and for the same name on a new id. A node that keeps its id
        and changes its data is judged afresh.
        """
        if known := self._judged.get(node):
            unchanged = known.fingerprint == fingerprint in self._by_data
            return known if unchanged and not known.trusted else None
        if earlier := self._by_data.get(fingerprint) or self._by_name.get(name):
            cause = earlier.reason.removeprefix(RETURNED)
            return earlier.model_copy(update={"id": node, "reason": f"{RETURNED}{cause}"})
        return None
