"""The geometric median, by the smoothed Weiszfeld algorithm [Pillutla et al., 2022]."""

import numpy as np

from flwr_robust.baselines.base import Floats, Reweighting, gram

_SMOOTHING = 1e-6
_ITERATIONS = 200  # each is one small matrix-vector product


class GeometricMedian(Reweighting):
    """Takes the point with the least summed distance to the updates (Pillutla et al., 2022).

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import GeometricMedian
        >>> strategy = GeometricMedian(FedAvg(fraction_train=0.2))
    """

    def weigh(self, updates: list[Floats]) -> Floats:
        return weiszfeld_weights(gram(updates))


def weiszfeld_weights(products: Floats) -> Floats:
    """The weights that average points into their geometric median, from their inner products."""
    weights = np.full(len(products), 1 / len(products))
    for _ in range(_ITERATIONS):
        with_median = products @ weights
        squared = np.diag(products) - 2 * with_median + weights @ with_median
        weights = 1 / np.sqrt(np.maximum(squared, _SMOOTHING**2))
        weights /= weights.sum()
    return weights
