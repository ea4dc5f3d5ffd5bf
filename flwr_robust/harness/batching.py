"""Computing many small clients at once. Each gets the reply that it would give alone."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np
import torch
from flwr.app import Message, MessageType
from flwr.clientapp import ClientApp
from torch import Tensor, nn
from torch.func import functional_call

from flwr_robust.data.embedding import load_features
from flwr_robust.data.node_data import NodeData, pick_device
from flwr_robust.data.options import ClientOptions
from flwr_robust.data.vectorize import for_each_client
from flwr_robust.harness.clients import (
    SimulatedClients,
    arrays_of,
    as_tensor,
    config_of,
    loss_for,
    partition_id,
    trained_reply,
)
from flwr_robust.harness.engines.node import BatchingApp, Call
from flwr_robust.harness.models import Classifier
from flwr_robust.harness.training import Loss
from flwr_robust.methods.trained.answers import REQUESTS, answer_together
from flwr_robust.protocol.messages import reply_message, request_payload
from flwr_robust.protocol.wire import decode, encode

Answer = Callable[[SimulatedClients, Sequence[Call]], list[Message]]
"""Returns a reply for each call, or none at all."""

_SMALL_CLIENT = 2**17  # input values; a larger client keeps a device busy by itself
_SMALLEST_GROUP = 4
_SCREENED_AT_ONCE = {"cpu": 16, "gpu": 64}
_PARAMETERS_AT_ONCE = {"cpu": 2**21, "gpu": 2**25}  # a CPU's batch must fit its cache
_MODELS = {"cpu": {"mlp"}, "gpu": {"mlp", "cnn"}}  # on a CPU, grouped convolutions are slower
_KINDS = {request.__name__ for request in REQUESTS}


def batched(app: ClientApp, clients: SimulatedClients) -> BatchingApp:
    """Wrap the app of `clients`, so that an engine batches them where that saves time."""
    return BatchingApp(app, partial(_answer, clients))


def _answer(clients: SimulatedClients, calls: Sequence[Call]) -> dict[int, Message]:
    """Return the replies of the calls that can be batched, by their positions."""
    replies: dict[int, Message] = {}
    for (answer, _), group in _groups(clients, calls).items():
        for part in _parts(group, _capacity(clients, answer)):
            replies.update(zip(part, answer(clients, [calls[i] for i in part]), strict=False))
    return replies


def screen(clients: SimulatedClients, calls: Sequence[Call]) -> list[Message]:
    """Return the replies of `screenable` to calls that all hold the same one of `REQUESTS`.

    A private request gets none: each client must clip, add noise and keep its own ledger.
    """
    request: Any = decode(request_payload(calls[0][0]) or {}, *REQUESTS)
    if request.release is not None:
        return []
    device = pick_device(clients.device)
    features = load_features(clients.settings.features)
    datas = [NodeData(clients.named_data(context), device, features) for _, context in calls]
    packets = answer_together(request, datas, ClientOptions())
    return [reply_message(encode(p), call[0]) for p, call in zip(packets, calls, strict=True)]


def _groups(
    clients: SimulatedClients, calls: Sequence[Call]
) -> dict[tuple[Answer, Hashable], list[int]]:
    """Group the positions of small clients that are asked the same thing."""
    federation = clients.federation
    width = prod(federation.dataset.shape)
    groups: dict[tuple[Answer, Hashable], list[int]] = defaultdict(list)
    for position, (message, context) in enumerate(calls):
        size = federation.sizes[partition_id(context)]
        if size * width > _SMALL_CLIENT:
            continue
        if message.metadata.message_type == MessageType.TRAIN:
            if clients.settings.drops_samples:
                continue
            # Flower's strategies give all of a round's messages the very same content.
            seen = size if clients.settings.local_epochs else min(size, clients.settings.batch_size)
            groups[train, (id(message.content), seen)].append(position)
        elif (request := request_payload(message)) and request["kind"] in _KINDS:
            groups[screen, tuple(request.items())].append(position)
    return groups


def _capacity(clients: SimulatedClients, answer: Answer) -> int:
    """Return how many clients to compute at once."""
    device = "cpu" if pick_device(clients.device).type == "cpu" else "gpu"
    if answer is screen:
        return _SCREENED_AT_ONCE[device]
    if clients.settings.model not in _MODELS[device] or clients.noise:
        return 1
    return _PARAMETERS_AT_ONCE[device] // sum(p.numel() for p in clients.model.parameters())


def _parts(group: list[int], capacity: int) -> list[list[int]]:
    """Split a group evenly into batches. Return none if they would be too small to save time."""
    if min(len(group), capacity) < _SMALLEST_GROUP:
        return []
    count = -(-len(group) // capacity)
    return [group[start::count] for start in range(count)]


def train(clients: SimulatedClients, calls: Sequence[Call]) -> list[Message]:
    """Return the replies to training calls that share their content and their minibatch sizes."""
    model, first = clients.model, calls[0][0]
    clients.loader.load(arrays_of(first))
    xs, ys = zip(*(clients.data(context) for _, context in calls), strict=True)
    x, y = (as_tensor(np.concatenate(parts), model) for parts in (xs, ys))
    sizes = [len(labels) for labels in ys]
    starts = torch.tensor([0, *sizes[:-1]]).cumsum(0)[:, None]
    drawn = (clients.batches(*call, size)[0] for call, size in zip(calls, sizes, strict=True))
    steps = zip(*drawn, strict=True)
    batches = [torch.stack(step) + starts for step in steps]
    config = config_of(first)
    rate = cast(float, config["learning-rate"])
    train_all = train_mlps if clients.settings.model == "mlp" else train_together
    stacked = train_all(model, x, y, batches, learning_rate=rate, loss=loss_for(config))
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


def train_mlps(
    model: Classifier,
    x: Tensor,
    y: Tensor,
    batches: Sequence[Tensor],
    *,
    learning_rate: float,
    loss: Loss,
) -> dict[str, Tensor]:
    """Do what `train_together` does, three times as fast, for the built-in `mlp`.

    A layer z = a W' + b has the gradient d' a, where d = dL/dz, so a step is the one fused product
    W - rate d' a. Until the first step, all clients share W and their samples pass as one batch.
    """
    layers = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    state = {name: parameter.detach() for name, parameter in model.named_parameters()}
    for batch in batches:
        a, inputs, outputs = model.standardised(x[batch]).flatten(2), [], []
        for name in layers:
            z = a @ state[f"{name}.weight"].mT + state[f"{name}.bias"].unsqueeze(-2)
            inputs.append(a.detach())
            outputs.append(z.requires_grad_())
            a = z.relu()
        error = len(batch) * loss(outputs[-1].flatten(0, 1), y[batch].flatten())
        for name, a, d in zip(layers, inputs, torch.autograd.grad(error, outputs), strict=True):
            weight, bias = f"{name}.weight", f"{name}.bias"
            state[weight] = state[weight].baddbmm(d.mT, a, alpha=-learning_rate)
            state[bias] = state[bias].sub(d.sum(dim=1), alpha=learning_rate)
    return state
