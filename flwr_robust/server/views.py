"""What an inner strategy sees of the federation: only the nodes that may train."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from flwr.app import Message
from flwr.server import ClientManager, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.criterion import Criterion
from flwr.serverapp import Grid

from flwr_robust.server.screener import Screener
from flwr_robust.server.transport import GridTransport, ProxyTransport, shortage

Shown = Callable[[str], bool]


class GridView(Grid):
    """A Grid that sends through another. A subclass says which of its nodes to show."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid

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


class FilteredGrid(GridView):
    """A Grid that lists only the nodes of `whole` that are `shown`."""

    def __init__(self, whole: Grid, shown: Shown) -> None:
        super().__init__(whole)
        self.whole, self._shown = whole, shown

    def get_node_ids(self) -> list[int]:
        return [node for node in self._grid.get_node_ids() if self._shown(str(node))]

    def get_nodes(self) -> Iterable[Any]:
        return [node for node in self._grid.get_nodes() if self._shown(str(node.node_id))]


class TrustedGrid(FilteredGrid):
    """The Grid for one call of an inner strategy. If that waits for nodes, it screens new ones."""

    def __init__(self, grid: Grid, screener: Screener, server_round: int, shown: Shown) -> None:
        super().__init__(grid, shown)
        self._screener, self._round = screener, server_round
        self._deadline = time.monotonic() + screener.wait
        self._polls = self._late_polls = 0
        self._online: list[int] = []
        self._listed: list[int] = []

    def get_node_ids(self) -> list[int]:
        self._polls += 1
        if waiting := self._polls > 2:  # Flower's strategies look twice, unless they lack nodes
            self._screener.admit_newcomers(GridTransport(self._grid), self._round)
        if (online := list(self._grid.get_node_ids())) != self._online or waiting:
            shown = _ordered(self._screener, filter(self._shown, map(str, online)))
            self._online, self._listed = online, list(map(int, shown))
        # A strategy that lacks nodes polls for ever, and this is the only place to notice.
        self._late_polls += time.monotonic() > self._deadline
        if self._late_polls > 5:
            raise shortage(len(self._listed), "more")
        return list(self._listed)


class TrustedClients(ClientManager):
    """A legacy ClientManager for one call of an inner strategy. The app's own does the sampling."""

    def __init__(
        self, manager: ClientManager, screener: Screener, server_round: int, shown: Shown
    ) -> None:
        self._manager, self._screener = manager, screener
        self._round, self._shown = server_round, shown

    def all(self) -> dict[str, ClientProxy]:
        proxies = dict(self._manager.all())
        return {n: proxies[n] for n in _ordered(self._screener, filter(self._shown, proxies))}

    def num_available(self) -> int:
        return len(self.all())

    def wait_for(self, num_clients: int, timeout: int = 0) -> bool:
        self._screener.require(ProxyTransport(self._manager), num_clients, self._round, self._shown)
        return True

    def sample(
        self,
        num_clients: int,
        min_num_clients: int | None = None,
        criterion: Criterion | None = None,
    ) -> list[ClientProxy]:
        self.wait_for(max(num_clients, min_num_clients or 0))
        manager = self._manager
        if type(manager) is SimpleClientManager:  # its draw depends on who connected first
            manager = SimpleClientManager()
            manager.clients = self.all()
        return manager.sample(num_clients, 0, _Trusted(self._shown, criterion))

    def register(self, client: ClientProxy) -> bool:
        return self._manager.register(client)

    def unregister(self, client: ClientProxy) -> None:
        self._manager.unregister(client)


def _ordered(screener: Screener, nodes: Iterable[str]) -> list[str]:
    """With a seed, sort by name and then by id, since ids differ from run to run."""
    if screener.seed is None:
        return list(nodes)
    known = screener.register.state.clients
    return sorted(sorted(nodes), key=lambda node: known[node].name if node in known else "")


class _Trusted(Criterion):
    def __init__(self, shown: Shown, also: Criterion | None) -> None:
        self._shown, self._also = shown, also

    def select(self, client: ClientProxy) -> bool:
        return self._shown(client.cid) and (not self._also or self._also.select(client))
