"""Krum and Multi-Krum [Blanchard et al., 2017].

Flower's take distances between whole float32 models, which rounding dominates when updates are
small, and need an attacker count where these take a share of each round's clients.
"""

import numpy as np
from flwr.serverapp.strategy import Strategy

from flwr_robust.baselines.base import Floats, Reweighting, checked_alpha, gram


class MultiKrum(Reweighting):
    """Averages the n - f updates that lie closest to their neighbours (Blanchard et al., 2017).

    A round has n updates, and f = alpha n. An update's score is its summed squared distance to the
    n - f - 2 nearest others.

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.
        alpha: The share of poisoned clients to allow for, from 0 to below 0.5.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import MultiKrum
        >>> strategy = MultiKrum(FedAvg(fraction_train=0.2), alpha=0.2)
    """

    def __init__(self, strategy: Strategy | None = None, *, alpha: float = 0.2) -> None:
        super().__init__(strategy)
        self.alpha = checked_alpha(alpha)

    def weigh(self, updates: list[Floats]) -> Floats:
        clients = len(updates[0])
        attackers = round(self.alpha * clients)
        ranking = np.argsort(krum_scores(gram(updates), attackers), kind="stable")
        weights = np.zeros(clients)
        weights[ranking[: self._selected(clients, attackers)]] = 1
        return weights

    def _selected(self, clients: int, attackers: int) -> int:
        return clients - attackers


class Krum(MultiKrum):
    """Takes the one update that has the best of `MultiKrum`'s scores (Blanchard et al., 2017).

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.
        alpha: The share of poisoned clients to allow for, from 0 to below 0.5.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import Krum
        >>> strategy = Krum(FedAvg(fraction_train=0.2), alpha=0.2)
    """

    def _selected(self, clients: int, attackers: int) -> int:
        return 1


def krum_scores(products: Floats, attackers: int) -> Floats:
    """Each update's summed squared distance to the n - f - 2 nearest others."""
    norms = np.diag(products)
    distances = np.sort(norms[:, None] + norms - 2 * products, axis=1)
    neighbours = max(1, len(products) - attackers - 2)
    return np.asarray(distances[:, 1 : neighbours + 1].sum(axis=1))
