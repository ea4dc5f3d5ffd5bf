"""The spectral variant of iterative filtering [Su and Xu, 2018].

The original solves a saddle-point problem where this takes the covariance's top eigenvector.
"""

import numpy as np
from flwr.serverapp.strategy import Strategy

from flwr_robust.baselines.base import Floats, Reweighting, checked_alpha, gram


class IterativeFiltering(Reweighting):
    """Averages the updates after down-weighting outliers (Su and Xu, 2018).

    Each pass shrinks the weights of the updates that lie far out on the top principal axis.

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.
        alpha: The share of poisoned clients to allow for, from 0 to below 0.5.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import IterativeFiltering
        >>> strategy = IterativeFiltering(FedAvg(fraction_train=0.2), alpha=0.2)
    """

    def __init__(self, strategy: Strategy | None = None, *, alpha: float = 0.2) -> None:
        super().__init__(strategy)
        self.alpha = checked_alpha(alpha)

    def weigh(self, updates: list[Floats]) -> Floats:
        return filter_weights(gram(updates), self.alpha)


def filter_weights(products: Floats, alpha: float) -> Floats:
    """Filter until 2 alpha of the weight is gone, and return the weights of least top variance."""
    weights = best = np.ones(len(products))
    least_variance = np.inf
    while weights.sum() > (1 - 2 * alpha) * len(products):
        variance, scores = _top_axis(products, weights / weights.sum())
        if variance < least_variance:
            best, least_variance = weights, variance
        if (largest := scores[weights > 0].max()) <= 0:
            break
        weights = weights * np.maximum(1 - scores / largest, 0)
    return best


def _top_axis(products: Floats, shares: Floats) -> tuple[float, Floats]:
    """The weighted covariance's top eigenvalue, and scaled squared projections on its vector."""
    with_mean, roots = products @ shares, np.sqrt(shares)
    centred = products - with_mean[:, None] - with_mean + shares @ with_mean
    values, vectors = np.linalg.eigh(roots[:, None] * centred * roots)
    return float(values[-1]), (centred @ (roots * vectors[:, -1])) ** 2
