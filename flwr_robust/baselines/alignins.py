"""AlignIns, which inspects the direction of each update for backdoors [Xu et al., 2025]."""

import numpy as np
from flwr.serverapp.strategy import Strategy

from flwr_robust.baselines.base import Floats, Stepping, clipped_mean
from flwr_robust.errors import SettingsError

_IMPORTANT = 0.3  # the share of an update's coordinates whose signs are inspected


class AlignIns(Stepping):
    """Averages the updates of usual direction, clipped to their median norm (Xu et al., 2025).

    An update has two scores: its cosine with the model, and the share of its largest coordinates
    that have the majority's sign.

    Args:
        strategy: The Message API strategy to wrap. By default, FedAvg.
        radius: An update is kept if both scores are within this many standard deviations of the
            median.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import AlignIns
        >>> strategy = AlignIns(FedAvg(fraction_train=0.2), radius=1.0)
    """

    def __init__(self, strategy: Strategy | None = None, *, radius: float = 1.0) -> None:
        if not radius > 0:
            raise SettingsError(f"radius must be above 0, not {radius}.")
        super().__init__(strategy)
        self.radius = radius

    def step(self, updates: Floats, model: Floats) -> Floats:
        scores = np.array([model_alignment(updates, model), sign_alignment(updates)]).T
        usual = np.abs(scores - np.median(scores, axis=0)) <= self.radius * scores.std(axis=0)
        kept = updates[usual.all(axis=1)]
        if not len(kept):
            return np.zeros_like(model)
        return clipped_mean(kept, float(np.median(np.linalg.norm(kept, axis=1))))


def model_alignment(updates: Floats, model: Floats) -> Floats:
    """Each update's cosine with the model: the paper's temporal direction alignment."""
    lengths = np.linalg.norm(updates, axis=1) * np.linalg.norm(model)
    return np.asarray(updates @ model / np.where(lengths > 0, lengths, 1))


def sign_alignment(updates: Floats) -> Floats:
    """The share of each update's largest coordinates that have the majority's sign."""
    signs = np.sign(updates)
    count = max(1, int(_IMPORTANT * updates.shape[1]))
    largest = np.argpartition(np.abs(updates), -count, axis=1)[:, -count:]
    agrees = signs == np.sign(signs.sum(axis=0))
    return np.asarray(np.take_along_axis(agrees, largest, axis=1).mean(axis=1))
