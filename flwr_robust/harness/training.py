"""A training round's cohort, minibatches, loss and learning rate."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from flwr_robust.harness.seeds import stream
from flwr_robust.harness.settings import Settings

Loss = Callable[[Tensor, Tensor], Tensor]
Treatment = Callable[[Sequence[Tensor]], Sequence[Tensor]]

_SMALLEST_COHORT = 5
_HUBER_SCALE = 0.05


def usual_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy. For quantities, Huber's loss, scaled so that the same learning rates suit."""
    if targets.is_floating_point():
        return _HUBER_SCALE * nn.functional.huber_loss(outputs[:, 0], targets)
    return nn.functional.cross_entropy(outputs, targets)


def cohort(settings: Settings, clients: int, server_round: int) -> NDArray[np.int64]:
    """Return the clients that are drawn for a round, which are the same under every defence."""
    size = max(_SMALLEST_COHORT, round(settings.fraction * clients))
    return stream(settings.seed, "cohort", server_round).permutation(clients)[:size]


def draw_batches(
    samples: int, *, steps: int, batch_size: int, rng: np.random.Generator
) -> list[Tensor]:
    """Sample indices for each local step. A client with few samples uses them all every time."""
    if samples <= batch_size:
        return [torch.arange(samples)] * steps
    return [torch.from_numpy(rng.choice(samples, batch_size, replace=False)) for _ in range(steps)]


def draw_epochs(
    samples: int, *, epochs: int, batch_size: int, rng: np.random.Generator
) -> list[Tensor]:
    """Return each local step's sample indices. An epoch's batches differ in size by at most one."""
    orders = (torch.from_numpy(rng.permutation(samples)) for _ in range(epochs))
    return [batch for order in orders for batch in order.tensor_split(-(-samples // batch_size))]


def train_locally(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    batches: Iterable[Tensor],
    *,
    learning_rate: float,
    loss: Loss,
    treat: Treatment = tuple,
) -> None:
    """Take one SGD step on each batch, in place. `treat` may first clip or noise the gradients."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for batch in batches:
        error = loss(model(x[batch]), y[batch])
        gradients = torch.autograd.grad(error, parameters, materialize_grads=True)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, treat(gradients), strict=True):
                parameter.sub_(gradient, alpha=learning_rate)


def decayed(learning_rate: float, server_round: int, rounds: int) -> float:
    """Constant for the first half of the rounds, then falling linearly towards zero."""
    return learning_rate * min(1.0, 2 * (1 - (server_round - 1) / rounds))
