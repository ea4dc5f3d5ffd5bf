"""Answering the training messages of many small clients together."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from flwr.app import Message
from torch import Tensor, nn
from torch.func import functional_call

from flwr_robust.data.vectorize import for_each_client
from flwr_robust.engines.node import Call
from flwr_robust.harness.clients import (
    SimulatedClients,
    arrays_of,
    config_of,
    loss_for,
    trained_reply,
)
from flwr_robust.harness.training import Loss


def train(clients: SimulatedClients, calls: Sequence[Call]) -> list[Message]:
    """Return the clients' replies to calls with one content and one minibatch size."""
    model, first = clients.model, calls[0][0]
    clients.loader.load(arrays_of(first))
    xs, ys = zip(*(clients.data(context) for _, context in calls), strict=True)
    x, y = (torch.from_numpy(np.concatenate(parts)).to(model.mean.device) for parts in (xs, ys))
    sizes = [len(labels) for labels in ys]
    starts = torch.tensor([0, *sizes[:-1]]).cumsum(0)[:, None]
    steps = zip(*(clients.batches(*call)[0] for call in calls), strict=True)
    batches = [torch.stack(step) + starts for step in steps]
    config = config_of(first)
    rate = cast(float, config["learning-rate"])
    stacked = train_together(model, x, y, batches, learning_rate=rate, loss=loss_for(config))
    bodies = {name: stacked[f"body.{name}"].cpu() for name in clients.loader.state}
    return [
        trained_reply(message, {name: stack[i] for name, stack in bodies.items()}, sizes[i])
        for i, (message, _) in enumerate(calls)
    ]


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
