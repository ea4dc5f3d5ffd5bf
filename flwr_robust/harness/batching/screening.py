"""Answering one screening request for many small clients together."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from flwr.app import Message

from flwr_robust.discriminators.device import pick_device
from flwr_robust.discriminators.network import Batches, Network, halve, perceptron
from flwr_robust.discriminators.samples import Samples
from flwr_robust.harness.batching import discriminators
from flwr_robust.harness.batching.discriminators import Client
from flwr_robust.harness.clients import Clients
from flwr_robust.harness.engines.batching import Call
from flwr_robust.protocol.linear import ClassSums, Summarise
from flwr_robust.protocol.messages import reply_message, request_payload
from flwr_robust.protocol.neural import ClassOutputs, Differentiate, Evaluate, Slope
from flwr_robust.protocol.wire import Packet, Request, decode, encode

REQUESTS: tuple[type[Request[Any]], ...] = (Summarise, Evaluate, Differentiate)

_network = lru_cache(maxsize=1)(Network.build)


def screen(clients: Clients, calls: Sequence[Call]) -> list[Message]:
    """Return the replies of `screenable` to calls that all hold the same one of `REQUESTS`.

    A private request gets none: each client must clip, add noise and keep its own ledger.
    """
    request = decode(request_payload(calls[0][0]) or {}, *REQUESTS)
    if request.release is not None:
        return []
    device = pick_device(clients.device)
    samples = [Samples(clients.named_data(context), device) for _, context in calls]
    if isinstance(request, Summarise):
        packets = _summarise(request, samples)
    else:
        assert isinstance(request, Evaluate | Differentiate)
        packets = _discriminate(request, samples, device)
    return [
        reply_message(encode(packet), message)
        for packet, (message, _) in zip(packets, calls, strict=True)
    ]


def _summarise(request: Summarise, samples: Sequence[Samples]) -> list[Packet]:
    clients = [_whole(each.batches(request.data)) for each in samples]
    cells = discriminators.feature_sums(clients, len(request.data.labels), request.seed)
    return [
        ClassSums(classes=held, counts=counts, sums=sums.astype(np.float32))
        for held, counts, sums in cells
    ]


def _discriminate(
    request: Evaluate | Differentiate, samples: Sequence[Samples], device: torch.device
) -> list[Packet]:
    asked = request.discriminator
    sources: list[Batches] = [each.batches(asked.data) for each in samples]
    if asked.half is not None:
        sources = [halve(batches, asked.half, asked.seed) for batches in sources]
    clients = [_whole(batches) for batches in sources]
    shape, classes = tuple(clients[0][0].shape[1:]), len(asked.data.labels)
    network = _network(perceptron, shape, classes, asked.output, asked.seed, device)
    parameters = network.moved(asked.offset)
    if isinstance(request, Evaluate):
        sums, counts = discriminators.output_sums(network, parameters, clients)
        rows = zip(sums.cpu().numpy(), counts.cpu().numpy(), strict=True)
        return [ClassOutputs(sums=total, counts=count) for total, count in rows]
    weights = torch.tensor(request.class_weights, dtype=torch.float32, device=device)
    means, gradients = discriminators.means_and_gradients(network, parameters, clients, weights)
    slopes = zip(means.tolist(), gradients.cpu().numpy(), strict=True)
    return [Slope(value=value, gradient=gradient) for value, gradient in slopes]


def _whole(batches: Batches) -> Client:
    inputs, classes = zip(*batches, strict=True)
    return torch.cat(inputs), torch.cat(classes)
