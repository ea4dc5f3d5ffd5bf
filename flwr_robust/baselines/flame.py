"""FLAME, a defence against backdoors [Nguyen et al., 2022]."""

import numpy as np
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from flwr_robust.baselines.base import Floats, Stepping, clipped_mean
from flwr_robust.errors import SettingsError


class Flame(Stepping):
    """Clusters, clips and adds noise, to remove backdoors (Nguyen et al., 2022).

    It averages the updates of the majority's cluster, each clipped to the median norm S of all
    updates. It needs scikit-learn.

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.
        noise: The noise's standard deviation, over S. The default is the authors' for images.
        seed: Fixes the noise.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import Flame
        >>> strategy = Flame(FedAvg(fraction_train=0.2), noise=0.001, seed=0)
    """

    def __init__(
        self, strategy: Strategy | None = None, *, noise: float = 0.001, seed: int | None = None
    ) -> None:
        if not noise >= 0:
            raise SettingsError(f"noise must be at least 0, not {noise}.")
        super().__init__(strategy)
        self.noise = noise
        self._rng = np.random.default_rng(seed)

    def step(self, updates: Floats, model: Floats) -> Floats:
        bound = float(np.median(np.linalg.norm(updates, axis=1)))
        mean = clipped_mean(updates[majority_cluster(model + updates)], bound)
        return mean + self._rng.normal(0, self.noise * bound, len(model))


def majority_cluster(models: Floats) -> NDArray[np.bool_]:
    """Who is in HDBSCAN's one cluster of over half of the models, by cosine distance."""
    from sklearn.cluster import HDBSCAN
    from sklearn.metrics.pairwise import cosine_distances

    if len(models) < 3:
        return np.ones(len(models), bool)
    clusters = HDBSCAN(
        min_cluster_size=len(models) // 2 + 1,
        min_samples=1,
        metric="precomputed",
        allow_single_cluster=True,
        copy=False,
    ).fit_predict(cosine_distances(models))
    return np.asarray(clusters == clusters.max())
