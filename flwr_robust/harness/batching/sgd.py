"""Training many small clients as one computation, with the results of `train_locally`."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from flwr_robust.harness.batching.mapping import for_each_client
from flwr_robust.harness.training import Loss


def train_together(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    batches: Sequence[Tensor],
    *,
    learning_rate: float,
    loss: Loss,
) -> dict[str, Tensor]:
    """Train a copy of `model` for each client, and return their stacked parameters.

    `x` and `y` hold the samples of all the clients. Each of `batches` is one step's indices into
    them, a row for each client. `model` must train all its parameters, and change no buffer.
    """
    # Views until the first step, so that all clients read one copy of the model.
    state = {
        name: parameter.detach().expand(len(batches[0]), *parameter.shape)
        for name, parameter in model.named_parameters()
    }

    for batch in batches:
        parameters = [parameter.requires_grad_() for parameter in state.values()]
        logits = for_each_client(partial(functional_call, model), state, x[batch])
        # No parameter is shared, so the gradient of the clients' summed losses holds each one's.
        error = len(batch) * loss(logits.flatten(0, 1), y[batch].flatten())
        gradients = torch.autograd.grad(error, parameters)
        state = {
            name: parameter.detach().sub(gradient, alpha=learning_rate)
            for name, parameter, gradient in zip(state, parameters, gradients, strict=True)
        }
    return state
