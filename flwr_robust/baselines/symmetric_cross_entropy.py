"""Symmetric cross-entropy, a client loss that tolerates wrong labels [Wang et al., 2019]."""

import math
from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import Tensor
from torch.nn.functional import cross_entropy

from flwr_robust.baselines.base import Delegating

_LOG_OF_ZERO = math.log(1e-4)


class SymmetricCrossEntropy(Delegating):
    """Sends clients the loss's two weights, as "sce-forward" and "sce-reverse" in their config.

    Clients pass them to `symmetric_cross_entropy`. The defaults are the authors' for MNIST.
    """

    def __init__(
        self, strategy: Strategy | None = None, *, forward: float = 0.01, reverse: float = 1.0
    ) -> None:
        super().__init__(strategy)
        self.forward = forward
        self.reverse = reverse

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        config["sce-forward"], config["sce-reverse"] = self.forward, self.reverse
        return super().configure_train(server_round, arrays, config, grid)


def symmetric_cross_entropy(
    logits: Tensor, labels: Tensor, *, forward: float, reverse: float
) -> Tensor:
    """The mean of forward * -log p + reverse * -A (1 - p), with p the label's probability."""
    surprise = cross_entropy(logits, labels, reduction="none")
    return (forward * surprise - reverse * _LOG_OF_ZERO * (1 - (-surprise).exp())).mean()
