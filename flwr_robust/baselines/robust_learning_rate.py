"""The robust learning rate, a defence against backdoors [Ozdayi et al., 2021]."""

import numpy as np
from flwr.serverapp.strategy import Strategy

from flwr_robust.baselines.base import Floats, Stepping
from flwr_robust.errors import SettingsError


class RobustLearningRate(Stepping):
    """Takes the mean update, but backwards in each coordinate on whose sign clients disagree.

    They disagree where the mean of their signs is nearer to zero than `threshold`, which is the
    paper's theta over the number of clients. The default is the authors' for CIFAR-10.
    """

    def __init__(self, strategy: Strategy | None = None, *, threshold: float = 0.2) -> None:
        if not 0 <= threshold <= 1:
            raise SettingsError(f"threshold must be from 0 to 1, not {threshold}.")
        super().__init__(strategy)
        self.threshold = threshold

    def step(self, updates: Floats, model: Floats) -> Floats:
        agreement = np.abs(np.sign(updates).sum(axis=0, dtype=float)) / len(updates)
        return np.asarray(np.where(agreement >= self.threshold, 1, -1) * updates.mean(axis=0))
