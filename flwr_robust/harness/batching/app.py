"""Choosing which of a simulation's messages are answered together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import Any

from flwr.app import Message, MessageType
from flwr.clientapp import ClientApp

from flwr_robust.data.node_data import NodeData, pick_device
from flwr_robust.data.options import ClientOptions
from flwr_robust.engines.node import BatchingApp, Call
from flwr_robust.harness.batching.training import train
from flwr_robust.harness.clients import SimulatedClients, partition_id
from flwr_robust.methods.trained.answers import REQUESTS, answer_together
from flwr_robust.protocol.messages import reply_message, request_payload
from flwr_robust.protocol.wire import decode, encode

Answer = Callable[[SimulatedClients, Sequence[Call]], list[Message]]
"""Returns a reply for each call, or none at all."""

_SMALL_CLIENT = 2**17  # input values; a larger client keeps a device busy by itself
_SMALLEST_GROUP = 4
_SCREENED_AT_ONCE = {"cpu": 16, "gpu": 64}
_PARAMETERS_AT_ONCE = {"cpu": 2**21, "gpu": 2**25}  # a CPU gains only within its cache
_MODELS = {"cpu": {"mlp"}, "gpu": {"mlp", "cnn"}}  # on a CPU, grouped convolutions are slower
_KINDS = {request.__name__ for request in REQUESTS}


def batched(app: ClientApp, clients: SimulatedClients) -> BatchingApp:
    """Wrap the app of `clients`, so that an engine batches them where that saves time."""
    return BatchingApp(app, partial(_answer, clients))


def _answer(clients: SimulatedClients, calls: Sequence[Call]) -> dict[int, Message]:
    replies: dict[int, Message] = {}
    for (answer, _), group in _groups(clients, calls).items():
        for part in _parts(group, _capacity(clients, answer)):
            replies.update(zip(part, answer(clients, [calls[i] for i in part]), strict=False))
    return replies


def screen(clients: SimulatedClients, calls: Sequence[Call]) -> list[Message]:
    """Return the replies of `screenable` to calls that all hold the same one of `REQUESTS`.

    A private request gets none: each client must clip, add noise and keep its own ledger.
    """
    request: Any = decode(request_payload(calls[0][0]) or {}, *REQUESTS)
    if request.release is not None:
        return []
    device = pick_device(clients.device)
    datas = [NodeData(clients.named_data(context), device) for _, context in calls]
    packets = answer_together(request, datas, ClientOptions())
    return [reply_message(encode(p), call[0]) for p, call in zip(packets, calls, strict=True)]


def _groups(
    clients: SimulatedClients, calls: Sequence[Call]
) -> dict[tuple[Answer, Hashable], list[int]]:
    """Group the positions of small clients that are asked the same thing."""
    federation = clients.federation
    width = prod(federation.dataset.train_x.shape[1:])
    groups: dict[tuple[Answer, Hashable], list[int]] = defaultdict(list)
    for position, (message, context) in enumerate(calls):
        size = federation.sizes[partition_id(context)]
        if size * width > _SMALL_CLIENT:
            continue
        if message.metadata.message_type == MessageType.TRAIN:
            # Flower's strategies give all of a round's messages the very same content.
            alike = id(message.content), min(size, clients.settings.batch_size)
            groups[train, alike].append(position)
        elif (request := request_payload(message)) and request["kind"] in _KINDS:
            groups[screen, tuple(request.items())].append(position)
    return groups


def _capacity(clients: SimulatedClients, answer: Answer) -> int:
    device = "cpu" if pick_device(clients.device).type == "cpu" else "gpu"
    if answer is screen:
        return _SCREENED_AT_ONCE[device]
    if clients.settings.model not in _MODELS[device] or clients.noise:
        return 1
    return _PARAMETERS_AT_ONCE[device] // sum(p.numel() for p in clients.model.parameters())


def _parts(group: list[int], capacity: int) -> list[list[int]]:
    """Split evenly into parts that fit, or into none if they would be too small to gain."""
    if min(len(group), capacity) < _SMALLEST_GROUP:
        return []
    count = -(-len(group) // capacity)
    return [group[start::count] for start in range(count)]
