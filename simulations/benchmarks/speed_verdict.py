"""The server's time and memory for the default verdict on very many clients.

The server is the real one, and gets real messages. To spare minutes of the clients' work, each
image's features are computed once and each client adds up those of the images that it draws.
"""

from collections.abc import Iterable
from functools import partial
from time import perf_counter

import numpy as np
import torch
from flwr.app import Message
from flwr.clientapp import ClientApp

from flwr_robust import RobustFedAvg
from flwr_robust.data.node_data import NodeData
from flwr_robust.harness.datasets import load_dataset, to_float
from flwr_robust.harness.engines import LocalGrid
from flwr_robust.harness.settings import Settings
from flwr_robust.methods.linear.answers import class_sums
from flwr_robust.methods.linear.messages import ClassSums, Summarise
from flwr_robust.protocol.describe import Describe, Introduction
from flwr_robust.protocol.messages import reply_message, request_payload
from flwr_robust.protocol.wire import decode, encode
from flwr_robust.schema import Description


def verdict(settings: Settings, data_dir: str) -> dict[str, float]:
    grid = QuickClients(settings, data_dir)
    start = perf_counter()
    found = RobustFedAvg(seed=settings.seed, expected_nodes=settings.clients).screen(grid)
    seconds = perf_counter() - start - grid.seconds
    kept = np.zeros(settings.clients, dtype=bool)
    kept[[int(client.name) for client in found.clients if client.trusted]] = True
    return {
        "server_seconds": seconds,
        "poisoned_kept": kept[grid.poisoned].mean(),
        "honest_kept": kept[~grid.poisoned].mean(),
    }


class QuickClients(LocalGrid):
    """Clients with drawn images, some with shifted labels. `seconds` is the time that they took."""

    def __init__(self, settings: Settings, data_dir: str) -> None:
        super().__init__(ClientApp(), num_nodes=settings.clients)
        self.dataset = dataset = load_dataset(settings.dataset, data_dir)
        rng = np.random.default_rng(settings.seed)
        self.poisoned = rng.permutation(settings.clients) < settings.poisoned * settings.clients
        self.held = rng.integers(len(dataset.train_y), size=(settings.clients, settings.samples))
        self.labels = (dataset.train_y[self.held] + self.poisoned[:, None]) % dataset.num_classes
        self.seconds = 0.0

    def send_and_receive(self, messages: Iterable[Message], **_: object) -> list[Message]:
        messages, start = list(messages), perf_counter()
        request = decode(request_payload(messages[0]), Describe, Summarise)
        if isinstance(request, Describe):
            answer = self._introduce
        else:
            answer = partial(self._summarise, self._features(request))
        replies = [
            reply_message(encode(answer(message.metadata.dst_node_id - self.node_ids[0])), message)
            for message in messages
        ]
        self.seconds += perf_counter() - start
        return replies

    def _introduce(self, client: int) -> Introduction:
        x = to_float(self.dataset.train_x[self.held[client]])
        labels, counts = np.unique(self.labels[client], return_counts=True)
        outline = (tuple(map(str, labels)), tuple(counts.tolist()))
        scales = (np.array([value], dtype=float) for value in (x.mean(), x.std()))
        return Introduction(name=str(client), data=Description(x.shape[1:], *outline, *scales))

    def _summarise(self, features: np.ndarray, client: int) -> ClassSums:
        classes, counts = np.unique(self.labels[client], return_counts=True)
        members = (classes[:, None] == self.labels[client]).astype(np.float32)
        return ClassSums(classes=classes, counts=counts, sums=members @ features[self.held[client]])

    def _features(self, request: Summarise) -> np.ndarray:
        """Each image's features, as the sum of a class that holds that image alone."""
        data = (to_float(self.dataset.train_x), self.dataset.train_y)
        rows = [
            class_sums([(x, torch.arange(len(x)))], len(x), request.seed)[1].astype(np.float32)
            for x, _ in NodeData(data, torch.device("cpu"), batch_size=64).batches(request.data)
        ]
        return np.concatenate(rows)
