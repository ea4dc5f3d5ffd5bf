"""A user's own parts for simulations, which settings name as `release.parts:NAME`."""

import numpy as np
from flwr.serverapp.strategy import FedAvgM
from release.federation import digits

from flwr_robust.harness import Attack, Dataset

calls = []


class Shift(Attack):
    def poison(self, x, y, num_classes, rng):
        calls.append("poison")
        return x, (y + 1) % num_classes


shift = Shift()


def five_digits(folder):
    calls.append(folder.name)
    x, y = digits()
    x, y = (255 * x[y < 5, None]).astype(np.uint8), y[y < 5].astype(np.int64)
    return Dataset(train_x=x[:800], train_y=y[:800], test_x=x[800:], test_y=y[800:])


def with_momentum(momentum, alpha):
    calls.append((momentum, alpha))
    return FedAvgM(server_momentum=momentum)
