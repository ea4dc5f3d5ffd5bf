"""Screening with the clients' time told apart from the server's. It runs on any release."""

from collections.abc import Callable, Iterable, Sequence
from time import process_time

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from benchmarks.attacks import Samples
from flwr_robust import Screened, screenable
from flwr_robust.harness.engines import LocalGrid

Clock = Callable[[], float]


class TimedApp(ClientApp):
    """Answers screening, and adds up each client's time."""

    def __init__(
        self, data: Sequence[Samples], device: str = "cpu", clock: Clock = process_time
    ) -> None:
        super().__init__()
        self.clock, self.seconds = clock, [0.0] * len(data)
        self.app = screenable(ClientApp(), data=lambda c: data[partition(c)], device=device)

    def __call__(self, message: Message, context: Context) -> Message:
        start, reply = self.clock(), self.app(message, context)
        self.seconds[partition(context)] += self.clock() - start
        return reply


class TimedGrid(LocalGrid):
    """Adds up the time of the clients and of the simulated network."""

    seconds = 0.0

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        start, ids = process_time(), super().push_messages(messages)
        self.seconds += process_time() - start
        return ids


def partition(context: Context) -> int:
    return int(context.node_config["partition-id"])


def screen_all(app: ClientApp, nodes: int, *, late: int = 0) -> float:
    """Screen so many nodes, and return the server's own time.

    The `late` ones connect once the others have their verdict.
    """
    strategy = Screened(FedAvg(), seed=0, expected_nodes=nodes - late, out=False)
    with TimedGrid(app, num_nodes=nodes) as grid:
        start, everyone = process_time(), grid.node_ids
        for online in sorted({nodes - late, nodes}):
            grid.node_ids = everyone[:online]
            verdict = strategy.screen(grid)
        seconds = process_time() - start - grid.seconds
    assert len(verdict.clients) == nodes, verdict
    assert not verdict.counts()["unscreened"], verdict
    return seconds


def server_seconds(data: Sequence[Samples]) -> float:
    """Return the server's time for these clients, once the method has been imported."""
    screen_all(TimedApp([(x[:100], y[:100] % 2) for x, y in data[:5]]), 5)
    return screen_all(TimedApp(data), len(data))
