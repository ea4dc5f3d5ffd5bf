"""Views of a Grid: one that shows only some nodes, and one that counts what crosses it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid

from flwr_robust.server.views import GridView


class Traffic(NamedTuple):
    """Messages sent to clients, and bytes of content in both directions."""

    messages: int = 0
    bytes: int = 0


class SomeNodes(GridView):
    """The given nodes of a Grid."""

    def __init__(self, grid: Grid, node_ids: Sequence[int]) -> None:
        super().__init__(grid)
        self._node_ids = node_ids

    def get_node_ids(self) -> list[int]:
        return list(self._node_ids)


class MeteredGrid(SomeNodes):
    """Adds up the traffic, and tells `on_round` how many rounds of messages are done."""

    def __init__(
        self, grid: Grid, node_ids: Sequence[int], on_round: Callable[[int], None] = lambda _: None
    ) -> None:
        super().__init__(grid, node_ids)
        self.traffic = Traffic()
        self._on_round, self._rounds = on_round, 0

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        if not (messages := list(messages)):
            return []
        replies = list(super().send_and_receive(messages, timeout=timeout))
        contents = (message.content for message in (*messages, *replies) if message.has_content())
        size = sum(record.count_bytes() for content in contents for record in content.values())
        self.traffic = Traffic(self.traffic.messages + len(messages), self.traffic.bytes + size)
        self._rounds += 1
        self._on_round(self._rounds)
        return replies
