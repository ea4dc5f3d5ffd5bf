"""The server's time and memory for the default verdict on very many clients.

The server is the real one, and gets real messages. To spare many minutes of the clients' work,
they take turns at holding the data of a smaller federation, and each answer is computed once.
"""

from collections.abc import Iterable
from dataclasses import replace
from time import perf_counter

import numpy as np
from flwr.app import Message
from flwr.clientapp import ClientApp

from flwr_robust import RobustFedAvg
from flwr_robust.client.answers import respond
from flwr_robust.data.options import ClientOptions, Node
from flwr_robust.engines import LocalGrid
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.settings import Settings
from flwr_robust.protocol.describe import Introduction
from flwr_robust.protocol.messages import reply_message, request_payload
from flwr_robust.protocol.wire import Payload, decode, encode

DISTINCT = 1000


def verdict(settings: Settings, data_dir: str) -> dict[str, float]:
    federation = Federation.load(settings.model_copy(update={"clients": DISTINCT}), data_dir)
    grid = QuickClients(federation, settings.clients)
    start = perf_counter()
    found = RobustFedAvg(seed=settings.seed, expected_nodes=settings.clients, out=False).screen(
        grid
    )
    seconds = perf_counter() - start - grid.seconds
    kept = np.zeros(settings.clients, dtype=bool)
    kept[[int(client.name) for client in found.clients if client.trusted]] = True
    poisoned = np.resize(federation.poisoned, settings.clients)
    return {
        "server_seconds": seconds,
        "poisoned_kept": kept[poisoned].mean(),
        "honest_kept": kept[~poisoned].mean(),
    }


class QuickClients(LocalGrid):
    """`seconds` is the time that the clients took."""

    def __init__(self, federation: Federation, clients: int) -> None:
        super().__init__(ClientApp(), num_nodes=clients)
        self.federation, self.seconds = federation, 0.0

    def send_and_receive(self, messages: Iterable[Message], **_: object) -> list[Message]:
        messages, start = list(messages), perf_counter()
        self._answers: dict[object, Payload] = {}
        replies = [reply_message(self._answer(message), message) for message in messages]
        self.seconds += perf_counter() - start
        return replies

    def _answer(self, message: Message) -> Payload:
        request, client = request_payload(message), message.metadata.dst_node_id - self.node_ids[0]
        if (key := (client % DISTINCT, *request.values())) not in self._answers:
            node = Node({}, lambda: self.federation[key[0]][:2], False, wrapped=True)
            self._answers[key] = respond(request, node, ClientOptions(device="cpu"))
        answer = self._answers[key]
        if answer["kind"] != Introduction.__name__:  # each reply has bytes of its own
            return {k: bytes(bytearray(v)) if type(v) is bytes else v for k, v in answer.items()}
        own = decode(answer, Introduction)
        data = replace(own.data, mean=own.data.mean + client * 1e-9)  # or all would be copies
        return encode(own.model_copy(update={"name": str(client), "data": data}))
