"""Choosing which of a simulation's messages are answered together."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial

from flwr.app import Message, MessageType
from flwr.clientapp import ClientApp

from flwr_robust.harness.batching.training import train
from flwr_robust.harness.clients import Clients, partition_id
from flwr_robust.harness.engines.batching import BatchingApp, Call

MAX_SAMPLES = 512
"""A client with more keeps a device busy by itself."""

_SMALLEST_GROUP = 4
_MODELS = {"cpu": {"mlp"}, "cuda": {"mlp", "cnn"}}  # on a CPU, grouped convolutions are slower
_PARAMETERS_AT_ONCE = {"cpu": 2**21, "cuda": 2**25}  # a CPU gains only within its cache


def batched(app: ClientApp, clients: Clients) -> BatchingApp:
    """Wrap the app of `clients`, so that an engine batches them where that saves time."""
    return BatchingApp(app, partial(_answer, clients))


def _answer(clients: Clients, calls: Sequence[Call]) -> dict[int, Message]:
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for position, (message, context) in enumerate(calls):
        size = clients.federation.sizes[partition_id(context)]
        if size <= MAX_SAMPLES and message.metadata.message_type == MessageType.TRAIN:
            # Flower's strategies give all of a round's messages the very same content.
            groups[id(message.content), min(size, clients.settings.batch_size)].append(position)
    replies: dict[int, Message] = {}
    for group in groups.values():
        for part in _parts(group, _training_capacity(clients)):
            replies.update(zip(part, train(clients, [calls[i] for i in part]), strict=True))
    return replies


def _training_capacity(clients: Clients) -> int:
    device = clients.model.mean.device.type
    if clients.settings.model not in _MODELS[device]:
        return 1
    return _PARAMETERS_AT_ONCE[device] // sum(p.numel() for p in clients.model.parameters())


def _parts(group: list[int], capacity: int) -> list[list[int]]:
    """Split evenly into parts that fit, or into none if they would be too small to gain."""
    if min(len(group), capacity) < _SMALLEST_GROUP:
        return []
    count = -(-len(group) // capacity)
    return [group[start::count] for start in range(count)]
