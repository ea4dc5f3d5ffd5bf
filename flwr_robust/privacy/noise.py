"""Gaussian noise that nobody can predict."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from flwr_robust.schema import Array


@dataclass(frozen=True)
class Noise:
    """Noise of `sigma` times a statistic's sensitivity.

    It comes straight from `entropy`, not from a generator: the count of a class that a client
    lacks is pure noise, from which a server could work out a generator's state.
    """

    sigma: float
    entropy: Callable[[int], bytes]

    def add(self, values: Array, *, sensitivity: float = 1.0) -> Array:
        """Return the noisy values in single precision, which hides the sum's lowest bits."""
        from scipy.special import ndtri  # slow to import, and few nodes need it

        bits = np.frombuffer(self.entropy(8 * values.size), np.uint64) >> np.uint64(12)
        normal = ndtri((bits + 0.5) / 2**52).reshape(values.shape)
        return np.asarray(values + sensitivity * self.sigma * normal, dtype=np.float32)
