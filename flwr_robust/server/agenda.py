"""When a node is asked again, and when the reference is formed again."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from pydantic import BaseModel

from flwr_robust.protocol import masks
from flwr_robust.protocol.describe import HOLDERS
from flwr_robust.verdict import ClientVerdict

MAX_GAP = 32
"""The most rounds between two tries."""


@dataclass
class Backoff:
    """Tries a node after `first` rounds, and then after twice as many each time."""

    first: int = 1
    _next: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The round of each node's next try, and the gap before it."""

    def is_due(self, node: str, server_round: int) -> bool:
        return server_round >= self._next.get(node, (0, 0))[0]

    def gap(self, node: str) -> int:
        """Return how many rounds the node last had to wait, or 0."""
        return self._next.get(node, (0, 0))[1]

    def postpone(self, node: str, server_round: int) -> None:
        gap = min(2 * self.gap(node) or self.first, MAX_GAP)
        self._next[node] = server_round + gap, gap

    def forget(self, node: str) -> None:
        self._next.pop(node, None)


class Tenure(BaseModel):
    """How many nodes were screened together, and which have been judged by them since."""

    size: int = 0
    late: list[str] = []
    """Newcomers, and nodes whose data have changed."""
    partial: list[str] = []
    """Those of them that hold classes which the reference lacks."""
    patience: int = HOLDERS
    """So many `partial` nodes renew the reference. It then doubles, as some classes stay rare."""

    def note(self, late: Collection[str], partial: Collection[str]) -> None:
        self.late = sorted({*self.late, *late})
        self.partial = sorted({*self.partial, *partial})

    def objection(self, online: Collection[str], clients: Mapping[str, ClientVerdict]) -> str:
        """Return why the reference should be formed again, or nothing."""
        if 0 < self.size < masks.MOST and 2 * self.size <= len(online):
            return "the federation has doubled"
        if len(self.partial) >= self.patience:
            return "several nodes hold classes that the reference lacks"
        if any(clients[node].status == "removed" for node in self.late):
            statuses = [clients[node].status for node in clients.keys() & {*online, *self.late}]
            if statuses.count("removed") > statuses.count("trusted"):
                return "most nodes contradict the reference"
        return ""

    def renewed(self, size: int) -> "Tenure":
        """Return the tenure of a new reference of this size."""
        tried = len(self.partial) >= self.patience
        return Tenure(size=size, patience=self.patience * (2 if tried else 1))
