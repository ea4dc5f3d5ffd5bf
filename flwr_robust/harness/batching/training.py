"""Answering the training messages of many small clients together."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from flwr.app import Message

from flwr_robust.harness.batching.sgd import train_together
from flwr_robust.harness.clients import (
    Clients,
    arrays_of,
    config_of,
    loss_for,
    trained_reply,
)
from flwr_robust.harness.engines.batching import Call


def train(clients: Clients, calls: Sequence[Call]) -> list[Message]:
    """Return the replies of `Clients.train` to calls with one content and one minibatch size."""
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
