"""The trained discriminator h(x, y) of the `paper` and `neural` methods."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from flwr_robust.data.node_data import Batches
from flwr_robust.data.options import NetworkFactory
from flwr_robust.data.vectorize import for_each_client
from flwr_robust.errors import DataError
from flwr_robust.schema import Array


def perceptron(shape: tuple[int, ...], outputs: int) -> nn.Module:
    """The paper's network: two hidden layers of 128 units."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), 128),
        nn.ReLU(),
        nn.Linear(128, 128),
        nn.ReLU(),
        nn.Linear(128, outputs),
    )


@dataclass(frozen=True, eq=False)
class Network:
    """h(x, y) in [0, 1], as a function of one flat vector of parameters.

    With `label` it is sigmoid(g(x)[y]). With `simplex` it is the paper's a_y sigmoid(g(x)),
    and the logits of a end the vector. It is zero for class -1, an unknown label.
    """

    module: nn.Module
    trained: dict[str, torch.Size]
    initial: Tensor
    classes: int
    output: Literal["label", "simplex"]

    @classmethod
    def build(
        cls,
        factory: NetworkFactory,
        shape: tuple[int, ...],
        classes: int,
        output: Literal["label", "simplex"],
        seed: int,
        device: torch.device,
    ) -> "Network":
        """Build the network that every client gets from this seed, whatever its device."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            module = factory(shape, classes if output == "label" else 1).eval()
        for layer in module.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN has no gradient for them in eval mode
                layer.train().dropout = 0.0
        trained = {name: p for name, p in module.named_parameters() if p.requires_grad}
        logits = torch.zeros(classes if output == "simplex" else 0)
        initial = torch.cat([*(p.detach().cpu().flatten() for p in trained.values()), logits])
        shapes = {name: parameter.shape for name, parameter in trained.items()}
        return cls(module.to(device), shapes, initial.to(device), classes, output)

    def moved(self, offset: Array) -> Tensor:
        """Return the initial parameters plus `offset`."""
        if offset.shape not in ((1,), tuple(self.initial.shape)):
            raise DataError("its discriminator differs from most nodes'; use the same on all")
        return self.initial + torch.tensor(offset, dtype=torch.float32, device=self.initial.device)

    def __call__(self, parameters: Tensor, inputs: Tensor, classes: Tensor) -> Tensor:
        sizes = [shape.numel() for shape in self.trained.values()]
        *pieces, logits = parameters.split([*sizes, len(parameters) - sum(sizes)])
        weights = {
            name: piece.view(shape)
            for (name, shape), piece in zip(self.trained.items(), pieces, strict=True)
        }
        scores: Tensor = torch.func.functional_call(self.module, weights, inputs)
        known, classes = classes >= 0, classes.clamp(min=0)
        if self.output == "simplex":
            return known * torch.softmax(logits, 0)[classes] * scores.flatten().sigmoid()
        return known * scores.gather(1, classes[:, None]).flatten().sigmoid()


def halve(batches: Batches, half: int, seed: int) -> Batches:
    """Yield one of two random halves of each batch. A lone sample belongs to both."""
    rng = np.random.default_rng(seed)
    for inputs, classes in batches:
        chosen = rng.permutation(len(classes))[half % len(classes) :: 2].tolist()
        yield inputs[chosen], classes[chosen]


def class_sums(network: Network, parameters: Tensor, batches: Batches) -> tuple[Tensor, Tensor]:
    """Return the outputs added up by class, and the class counts.

    Both are on the CPU, since not every device has double precision.
    """
    sums, counts = torch.zeros((2, network.classes), dtype=torch.float64)
    with torch.no_grad():
        for inputs, classes in batches:
            outputs = network(parameters, inputs, classes).cpu().double().nan_to_num(0)
            slots = classes.cpu()
            sums.index_add_(0, slots.clamp(min=0), outputs)
            counts.index_add_(0, slots.clamp(min=0), (slots >= 0).double())
    return sums, counts


def mean_and_gradient(
    network: Network, parameters: Tensor, batches: Batches, class_weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the mean of w_y h(x, y) and its gradient, a minibatch at a time."""
    parameters = parameters.detach().requires_grad_()
    total, count = parameters.new_zeros(()), 0
    with torch.enable_grad():
        for inputs, classes in batches:
            weighted = class_weights[classes] @ network(parameters, inputs, classes)
            weighted.backward()
            total, count = total + weighted.detach(), count + len(classes)
    assert parameters.grad is not None
    return total / count, parameters.grad.div_(count)


def stacked_class_sums(
    network: Network, parameters: Tensor, clients: Sequence[tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """Return `class_sums` of clients that are one batch each, in one computation: a row each."""
    inputs, classes = (torch.cat(parts) for parts in zip(*clients, strict=True))
    slots = torch.cat([y + client * network.classes for client, (_, y) in enumerate(clients)])
    with torch.no_grad():
        outputs = network(parameters, inputs, classes).cpu().double()
    zeros, slots = outputs.new_zeros(len(clients) * network.classes), slots.cpu()
    sums, counts = (zeros.index_add(0, slots, each) for each in (outputs, torch.ones_like(outputs)))
    return sums.view(len(clients), -1), counts.view(len(clients), -1)


def stacked_means_and_gradients(
    network: Network, parameters: Tensor, clients: Sequence[tuple[Tensor, Tensor]], weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `mean_and_gradient` likewise. Smaller clients are padded with samples of no weight."""
    inputs, classes, shares = (
        pad_sequence(list(parts), batch_first=True)
        for parts in zip(*((x, y, weights[y] / len(y)) for x, y in clients), strict=True)
    )
    copies = parameters.detach().expand(len(clients), -1).requires_grad_()
    means = (shares * for_each_client(network, copies, inputs, classes)).sum(dim=1)
    (gradients,) = torch.autograd.grad(means.sum(), copies)
    return means.detach(), gradients
