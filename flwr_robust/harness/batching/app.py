"""Choosing which of a simulation's messages are answered together."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod

from flwr.app import Message, MessageType
from flwr.clientapp import ClientApp

from flwr_robust.discriminators.device import pick_device
from flwr_robust.harness.batching.screening import REQUESTS, screen
from flwr_robust.harness.batching.training import train
from flwr_robust.harness.clients import Clients, partition_id
from flwr_robust.harness.engines.batching import BatchingApp, Call
from flwr_robust.protocol.messages import request_payload

Answer = Callable[[Clients, Sequence[Call]], list[Message]]
"""Returns a reply for each call, or none at all."""

_SMALL_CLIENT = 2**17  # input values; a larger client keeps a device busy by itself
_SMALLEST_GROUP = 4
_SCREENED_AT_ONCE = {"cpu": 16, "gpu": 64}
_PARAMETERS_AT_ONCE = {"cpu": 2**21, "gpu": 2**25}  # a CPU gains only within its cache
_MODELS = {"cpu": {"mlp"}, "gpu": {"mlp", "cnn"}}  # on a CPU, grouped convolutions are slower
_KINDS = {request.__name__ for request in REQUESTS}


def batched(app: ClientApp, clients: Clients) -> BatchingApp:
    """Wrap the app of `clients`, so that an engine batches them where that saves time."""
    return BatchingApp(app, partial(_answer, clients))


def _answer(clients: Clients, calls: Sequence[Call]) -> dict[int, Message]:
    replies: dict[int, Message] = {}
    for (answer, _), group in _groups(clients, calls).items():
        for part in _parts(group, _capacity(clients, answer)):
            replies.update(zip(part, answer(clients, [calls[i] for i in part]), strict=False))
    return replies


def _groups(clients: Clients, calls: Sequence[Call]) -> dict[tuple[Answer, Hashable], list[int]]:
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


def _capacity(clients: Clients, answer: Answer) -> int:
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
