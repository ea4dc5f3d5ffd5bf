"""A client's answers to the `paper` and `neural` methods."""

import threading
from functools import lru_cache
from itertools import chain

import torch

from flwr_robust.client.noise import Noise
from flwr_robust.discriminators.network import (
    Batches,
    Network,
    NetworkFactory,
    class_sums,
    halve,
    mean_and_gradient,
)
from flwr_robust.discriminators.private import lenient_batches
from flwr_robust.discriminators.samples import Samples
from flwr_robust.protocol.neural import ClassOutputs, Differentiate, Discriminator, Evaluate, Slope

# The clients of one process share a network, and seed it through torch's global generator.
_shared_network = lru_cache(maxsize=1)(Network.build)
_turn = threading.Lock()


def answer(
    request: Evaluate | Differentiate,
    samples: Samples,
    factory: NetworkFactory,
    noise: Noise | None,
) -> ClassOutputs | Slope:
    asked = request.discriminator
    rest = iter(_batches(asked, samples, private=noise is not None))
    first = next(rest)
    batches: Batches = chain([first], rest)
    shape, classes = tuple(first[0].shape[1:]), len(asked.data.labels)
    with _turn:
        network = _shared_network(factory, shape, classes, asked.output, asked.seed, samples.device)
        parameters = network.moved(asked.offset)
        if isinstance(request, Evaluate):
            rows = torch.stack(class_sums(network, parameters, batches)).cpu().numpy()
            # A sample adds at most 1 to a sum, and 1 to a count.
            sums, counts = noise.add(rows, sensitivity=2**0.5) if noise else rows
            return ClassOutputs(sums=sums, counts=counts)
        weights = torch.tensor(request.class_weights, dtype=torch.float32, device=samples.device)
        value, gradient = mean_and_gradient(network, parameters, batches, weights)
    if noise is None:
        return Slope(value=value.item(), gradient=gradient.cpu().numpy())
    # The paper's mechanism. Any change of data moves each of the two parts by at most 2.
    gradient = gradient.double().nan_to_num(0, 0, 0)
    parts = value.nan_to_num(0).clamp(-1, 1)[None], gradient / gradient.norm().clamp(min=1)
    noisy = noise.add(torch.cat(parts).cpu().numpy(), sensitivity=8**0.5)
    return Slope(value=float(noisy[0]), gradient=noisy[1:])


def _batches(asked: Discriminator, samples: Samples, *, private: bool) -> Batches:
    if private:  # never halved, since one more sample would change who is in each half
        return lenient_batches(samples, asked.data)
    batches = samples.batches(asked.data)
    return batches if asked.half is None else halve(batches, asked.half, asked.seed)
