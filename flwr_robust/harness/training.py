"""What a simulated client does in a training round, free of messages."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor], Tensor]


def draw_batches(
    samples: int, *, steps: int, batch_size: int, rng: np.random.Generator
) -> list[Tensor]:
    """Sample indices for each local step. A client with few samples uses them all every time."""
    if samples <= batch_size:
        return [torch.arange(samples)] * steps
    return [torch.from_numpy(rng.choice(samples, batch_size, replace=False)) for _ in range(steps)]


def train_locally(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    batches: Iterable[Tensor],
    *,
    learning_rate: float,
    loss: Loss,
) -> None:
    """Take one plain gradient step on each batch, in place."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for batch in batches:
        error = loss(model(x[batch]), y[batch])
        gradients = torch.autograd.grad(error, parameters, materialize_grads=True)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=learning_rate)


def decayed(learning_rate: float, server_round: int, rounds: int) -> float:
    """Constant for the first half of the rounds, then falling linearly towards zero."""
    return learning_rate * min(1.0, 2 * (1 - (server_round - 1) / rounds))
