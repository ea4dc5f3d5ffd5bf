"""The server's time and memory for the default verdict on very many clients."""

from collections.abc import Iterable
from time import perf_counter

import numpy as np
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from flwr_robust import RobustFedAvg, screenable
from flwr_robust.engines import LocalGrid
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.settings import Settings


class TimedGrid(LocalGrid):
    """`seconds` is the time that the clients took."""

    seconds = 0.0

    def send_and_receive(self, messages: Iterable[Message], **_: object) -> list[Message]:
        messages, start = list(messages), perf_counter()
        replies = list(super().send_and_receive(messages))
        self.seconds += perf_counter() - start
        return replies


def verdict(settings: Settings, data_dir: str) -> dict[str, float]:
    federation = Federation.load(settings, data_dir)

    def data(context: Context) -> tuple[np.ndarray, np.ndarray]:
        return federation[int(context.node_config["partition-id"])][:2]

    app = screenable(ClientApp(), data=data, device="cpu")
    with TimedGrid(app, num_nodes=settings.clients) as grid:
        start = perf_counter()
        found = RobustFedAvg(seed=settings.seed, expected_nodes=settings.clients).screen(grid)
        seconds = perf_counter() - start - grid.seconds
    kept = np.zeros(settings.clients, dtype=bool)
    kept[[int(client.name) for client in found.clients if client.trusted]] = True
    return {
        "server_seconds": seconds,
        "poisoned_kept": kept[federation.poisoned].mean(),
        "honest_kept": kept[~federation.poisoned].mean(),
    }
