"""Symmetric cross-entropy, a client loss that tolerates wrong labels [Wang et al., 2019]."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flwr_robust.baselines.base import Delegating

if TYPE_CHECKING:
    from torch import Tensor

_LOG_OF_ZERO = math.log(1e-4)


class SymmetricCrossEntropy(Delegating):
    """Has clients train with a loss that tolerates wrong labels (Wang et al., 2019).

    It only adds `sce-forward` and `sce-reverse` to the training config. The ClientApp must pass
    them to `symmetric_cross_entropy`. The defaults are the authors' for MNIST.

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.
        forward: The weight of the usual cross-entropy.
        reverse: The weight of the reverse cross-entropy.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import SymmetricCrossEntropy
        >>> strategy = SymmetricCrossEntropy(FedAvg(fraction_train=0.2), forward=0.1)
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
    """Return the batch's mean of `forward * -log(p) + reverse * -A * (1 - p)`.

    Here p is the predicted probability of a sample's label, and A = log(1e-4) stands for log(0).

    Args:
        logits: The model's outputs, of shape (samples, classes).
        labels: Each sample's class, counted from zero.
        forward: The weight of the usual cross-entropy.
        reverse: The weight of the reverse cross-entropy.

    Example:
        >>> import torch
        >>> from flwr_robust.baselines import symmetric_cross_entropy
        >>> logits, labels = torch.zeros(2, 2), torch.tensor([0, 1])
        >>> symmetric_cross_entropy(logits, labels, forward=0.01, reverse=1.0)
        tensor(4.6121)
    """
    from torch.nn.functional import cross_entropy  # here, so that a server needs no torch

    surprise = cross_entropy(logits, labels, reduction="none")
    return (forward * surprise - reverse * _LOG_OF_ZERO * (1 - (-surprise).exp())).mean()
