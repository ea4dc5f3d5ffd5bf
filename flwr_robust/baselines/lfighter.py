"""LFighter, a defence against label flips [Jebreel et al., 2024]."""

import numpy as np

from flwr_robust.baselines.base import Floats, Reweighting
from flwr_robust.errors import SettingsError


class LFighter(Reweighting):
    """Filters out label flippers by their updates to the output layer (Jebreel et al., 2024).

    It splits the clients by k-means on the layer's two most changed rows, and keeps the larger and
    more varied cluster, since attackers' updates are alike. The model's last two arrays must be
    that layer's weight and bias. It needs scikit-learn.

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import LFighter
        >>> strategy = LFighter(FedAvg(fraction_train=0.2))
    """

    def weigh(self, updates: list[Floats]) -> Floats:
        if len(updates) < 2 or updates[-2].shape[:-1] != updates[-1].shape:
            raise SettingsError("LFighter needs a model that ends in a linear layer with a bias.")
        return lfighter_weights(*updates[-2:])


def lfighter_weights(rows: Floats, biases: Floats) -> Floats:
    """Ones for the kept cluster, from updates (clients, classes, inputs) and (clients, classes)."""
    from sklearn.cluster import KMeans
    from sklearn.metrics.pairwise import cosine_similarity

    change = (np.linalg.norm(rows, axis=2) + np.abs(biases)).sum(axis=0)
    points = rows[:, np.argsort(change)[-2:]].reshape(len(rows), -1)
    if (points == points[0]).all():
        return np.ones(len(points))
    clusters = KMeans(2, n_init=10, random_state=0).fit_predict(points)

    def looseness(cluster: int) -> float:
        members = points[clusters == cluster]
        return float(len(members) * (1 - cosine_similarity(members).min(axis=1).mean()))

    return np.asarray(clusters == max((0, 1), key=looseness), dtype=np.float64)
