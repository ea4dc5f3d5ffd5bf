"""A simulation's arithmetic in a plain PyTorch loop: no Flower, no messages and no verdict."""

import torch
from torch.nn.functional import cross_entropy

from flwr_robust.harness.federation import Federation
from flwr_robust.harness.models import build_model
from flwr_robust.harness.settings import Settings
from flwr_robust.harness.training import decayed
from flwr_robust.methods.linear import features

LEARNING_RATE = 0.5


def bare_loop(settings: Settings, data_dir: str) -> dict[str, float]:
    """Compute all features once, unless as the oracle, and average the honest clients' steps."""
    federation = Federation.load(settings, data_dir)
    for x, _, _ in federation if settings.defense != "oracle" else ():
        images = torch.from_numpy((x - x.mean()) / x.std())
        features.content(images)
        features.texture(images, features.power(images) / len(images))

    model = build_model(settings, federation.dataset)
    parameters, poisoned = list(model.parameters()), federation.poisoned
    for server_round in range(1, settings.rounds + 1):
        drawn = torch.randperm(len(federation))[: round(settings.fraction * len(federation))]
        cohort = [client for client in drawn.tolist() if not poisoned[client]]
        if not cohort:
            continue
        rate = decayed(LEARNING_RATE, server_round, settings.rounds)
        totals = [torch.zeros_like(parameter) for parameter in parameters]
        for client in cohort:
            x, y, _ = federation[client]
            loss = cross_entropy(model(torch.from_numpy(x)), torch.from_numpy(y))
            gradients = torch.autograd.grad(loss, parameters)
            for total, parameter, gradient in zip(totals, parameters, gradients, strict=True):
                total += parameter.detach().sub(gradient, alpha=rate)
        for total, parameter in zip(totals, parameters, strict=True):
            parameter.detach().copy_(total / len(cohort))
    return accuracy(model, federation)


def accuracy(model: torch.nn.Module, federation: Federation) -> dict[str, float]:
    dataset = federation.dataset
    predicted = model(torch.from_numpy(dataset.test_x / 255).float()).argmax(dim=1).numpy()
    return {"test_accuracy": float((predicted == dataset.test_y).mean())}
