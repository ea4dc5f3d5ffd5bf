"""A client's answers to the `linear` method."""

from flwr_robust.discriminators.samples import Samples
from flwr_robust.protocol.wire import Packet

REQUESTS: tuple[type[Packet], ...] = ()


def answer(request: Packet, samples: Samples) -> Packet:
    raise NotImplementedError
