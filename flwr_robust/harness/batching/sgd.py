"""Training many small clients as one computation, with the results of `train_locally`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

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
    """Train a copy of `model` for each client, and return their stacked parameters and buffers.

    `x` and `y` hold the samples of all the clients. Each of `batches` is one step's indices into
    them, a row for each client. `model` is left as it was.
    """
    clients = len(batches[0])
    trainable = {name for name, p in model.named_parameters() if p.requires_grad}
    state = {
        name: tensor.detach().expand(clients, *tensor.shape).clone()
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
    }
    parameters = [state[name].requires_grad_() for name in sorted(trainable)]

    def client_loss(own: dict[str, Tensor], inputs: Tensor, labels: Tensor) -> Tensor:
        return loss(functional_call(model, own, inputs), labels)

    for batch in batches:
        # No parameter is shared, so the sum's gradient holds each client's own.
        error = vmap(client_loss)(state, x[batch], y[batch]).sum()
        gradients = torch.autograd.grad(error, parameters, materialize_grads=True)
        with torch.no_grad():
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient, alpha=learning_rate)
    return {name: tensor.detach() for name, tensor in state.items()}
