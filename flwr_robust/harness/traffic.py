"""Views of a Grid: one that shows only some nodes, and one that counts what crosses it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid


class Traffic(NamedTuple):
    """Messages sent to clients, and bytes of content in both directions."""

    messages: int = 0
    bytes: int = 0


class GridView(Grid):
    """The given nodes of a Grid."""

    def __init__(self, grid: Grid, node_ids: Sequence[int]) -> None:
        self._grid, self._node_ids = grid, node_ids

    def get_node_ids(self) -> list[int]:
        return list(self._node_ids)

    @property
    def run(self) -> Any:
        return self._grid.run

    def set_run(self, run: Any) -> None:
        self._grid.set_run(run)

    def create_message(self, *args: Any, **kwargs: Any) -> Message:
        return self._grid.create_message(*args, **kwargs)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self._grid.send_and_receive(messages, timeout=timeout)


class MeteredGrid(GridView):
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
