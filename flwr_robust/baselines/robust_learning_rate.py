"""The robust learning rate, a defence against backdoors [Ozdayi et al., 2021]."""

import numpy as np
from flwr.serverapp.strategy import Strategy

from flwr_robust.baselines.base import Floats, Stepping
from flwr_robust.errors import SettingsError


class RobustLearningRate(Stepping):
    """Takes the mean update, reversed wherever clients disagree on its sign (Ozdayi et al., 2021).

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.
        threshold: A coordinate is reversed if |the mean of the clients' signs| is below this. It is
            the paper's theta over the number of clients. The default is the authors' for CIFAR-10.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import RobustLearningRate
        >>> strategy = RobustLearningRate(FedAvg(fraction_train=0.2), threshold=0.2)
    """

    def __init__(self, strategy: Strategy | None = None, *, threshold: float = 0.2) -> None:
        if not 0 <= threshold <= 1:
            raise SettingsError(f"threshold must be from 0 to 1, not {threshold}.")
        super().__init__(strategy)
        self.threshold = threshold

    def step(self, updates: Floats, model: Floats) -> Floats:
        agreement = np.abs(np.sign(updates).sum(axis=0, dtype=float)) / len(updates)
        return np.asarray(np.where(agreement >= self.threshold, 1, -1) * updates.mean(axis=0))
