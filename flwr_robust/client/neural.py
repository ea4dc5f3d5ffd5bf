"""A client's answers to the `paper` and `neural` methods."""

import threading
from functools import lru_cache
from itertools import chain

import torch

from flwr_robust.discriminators.network import (
    Batches,
    Network,
    NetworkFactory,
    class_sums,
    halve,
    mean_and_gradient,
)
from flwr_robust.discriminators.samples import Samples
from flwr_robust.protocol.neural import ClassOutputs, Differentiate, Evaluate, Slope

# The clients of one process share a network, and seed it through torch's global generator.
_shared_network = lru_cache(maxsize=1)(Network.build)
_turn = threading.Lock()


def answer(
    request: Evaluate | Differentiate, samples: Samples, factory: NetworkFactory
) -> ClassOutputs | Slope:
    asked = request.discriminator
    rest = samples.batches(asked.data)
    first = next(rest)
    batches: Batches = chain([first], rest)
    if asked.half is not None:
        batches = halve(batches, asked.half, asked.seed)
    shape, classes = tuple(first[0].shape[1:]), len(asked.data.labels)
    with _turn:
        network = _shared_network(factory, shape, classes, asked.output, asked.seed, samples.device)
        parameters = network.moved(asked.offset)
        if isinstance(request, Evaluate):
            sums, counts = class_sums(network, parameters, batches)
            return ClassOutputs(sums=sums.cpu().numpy(), counts=counts.cpu().numpy())
        weights = torch.tensor(request.class_weights, dtype=torch.float32, device=samples.device)
        value, gradient = mean_and_gradient(network, parameters, batches, weights)
        return Slope(value=value.item(), gradient=gradient.cpu().numpy())
