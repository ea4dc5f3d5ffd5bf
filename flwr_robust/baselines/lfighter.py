"""LFighter, a defence against label flips [Jebreel et al., 2024]."""

import numpy as np

from flwr_robust.baselines.base import Floats, Reweighting
from flwr_robust.errors import SettingsError


class LFighter(Reweighting):
    """Splits clients in two by the output layer's most changed rows, and keeps the looser group.

    The model's last two arrays must be the output layer's weight and bias.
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
