"""Many clients' feature sums, F_i and gradients at once. Each client is one batch of tensors."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from flwr_robust.discriminators.features import class_sums
from flwr_robust.discriminators.network import Network
from flwr_robust.harness.batching.mapping import for_each_client
from flwr_robust.screening.arrays import Array

Client = tuple[Tensor, Tensor]
"""A client's standardised inputs and class indices."""


def feature_sums(
    clients: Sequence[Client], classes: int, seed: int
) -> list[tuple[Array, Array, Array]]:
    """Return the classes that each client holds, with their counts and feature sums."""
    inputs, _, cells = _pooled(clients, classes)
    held, index = cells.unique(return_inverse=True)
    counts, sums = class_sums([(inputs, index)], len(held), seed)
    owners, labels = np.divmod(held.cpu().numpy(), classes)
    rows = (owners == client for client in range(len(clients)))
    return [(labels[own], counts[own], sums[own]) for own in rows]


def output_sums(
    network: Network, parameters: Tensor, clients: Sequence[Client]
) -> tuple[Tensor, Tensor]:
    """Return the outputs added up by class, and the class counts, a row for each client."""
    inputs, labels, cells = _pooled(clients, network.classes)
    with torch.no_grad():
        outputs = network(parameters, inputs, labels).double()
    zeros = outputs.new_zeros(len(clients) * network.classes)
    sums, counts = (zeros.index_add(0, cells, each) for each in (outputs, torch.ones_like(outputs)))
    return sums.view(len(clients), -1), counts.view(len(clients), -1)


def means_and_gradients(
    network: Network, parameters: Tensor, clients: Sequence[Client], class_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each client's mean of w_y h(x, y), and its gradient."""
    # Smaller clients are padded with samples of no weight.
    inputs, labels, weights = (
        pad_sequence(list(parts), batch_first=True)
        for parts in zip(*((x, y, class_weights[y] / len(y)) for x, y in clients), strict=True)
    )
    copies = parameters.detach().expand(len(clients), -1).requires_grad_()
    means = (weights * for_each_client(network, copies, inputs, labels)).sum(dim=1)
    (gradients,) = torch.autograd.grad(means.sum(), copies)
    return means.detach(), gradients


def _pooled(clients: Sequence[Client], classes: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return all inputs and labels, and a number for each sample's pair of client and class."""
    inputs, labels = (torch.cat(parts) for parts in zip(*clients, strict=True))
    cells = torch.cat([y + client * classes for client, (_, y) in enumerate(clients)])
    return inputs, labels, cells
