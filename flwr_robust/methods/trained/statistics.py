"""Maximising the variance of the clients' discriminator values (Yu and Fang, Algorithm 4),
and deciding which clients the trained discriminator sets apart.

Row i of `sums` holds client i's discriminator outputs added up by class, and row i of `counts`
its class counts.
"""

from dataclasses import dataclass

import numpy as np

from flwr_robust.methods.outliers import shortest_interval, step_up_threshold
from flwr_robust.schema import Array

MIN_SCALE = 0.02
"""The least spread assumed among clients, or large ones would be removed for tiny differences."""
MIN_SAMPLE_SCALE = 0.2
"""The least spread assumed of one sample's output, though most clients may show none."""


def mean_outputs(sums: Array, counts: Array) -> Array:
    """Return F_i, each client's mean output."""
    return np.asarray(sums.sum(axis=1) / counts.sum(axis=1))


def variance_gradient(values: Array, gradients: Array) -> Array:
    """Return sum_i (F_i - mean F) grad F_i: for k clients, k/2 times the variance's gradient."""
    return np.asarray((values - values.mean()).astype(gradients.dtype) @ gradients)


def relative_deviations(values: Array) -> Array:
    """Return tau_i / tau_max of Algorithm 2, or zeros if all values are equal."""
    tau = (values - values.mean()) ** 2
    return np.asarray(tau / tau.max() if np.ptp(values) > 0 else np.zeros_like(tau))


def class_centres(sums: Array, counts: Array, *, robust: bool = False) -> Array:
    """Return mu_c: the mean, or the median, of class c's mean output at the clients that hold it.

    Each client has one vote, because the honest majority is one of clients, not of samples.
    """
    means = np.ma.masked_where(counts == 0, sums / np.maximum(counts, 1))
    return np.asarray((np.ma.median(means, axis=0) if robust else means.mean(axis=0)).filled(0))


def centred_outputs(sums: Array, counts: Array) -> Array:
    """Return each client's mean of h(x, y) - mu_y, in which its mix of labels cancels."""
    return mean_outputs(sums - counts * class_centres(sums, counts), counts)


def centred_class_weights(sums: Array, counts: Array) -> Array:
    """Return the weights w that turn the centred variance's gradient into a sum over clients.

    If client i differentiates its mean of w_iy h(x, y), the gradients add up to k/2 times that
    of the variance of `centred_outputs`, its dependence on mu included.
    """
    values = centred_outputs(sums, counts)
    deviations = values - values.mean()
    held = counts > 0
    shares = counts / counts.sum(axis=1, keepdims=True)
    through_centres = deviations @ shares / np.maximum(held.sum(axis=0), 1)
    return np.where(held, deviations[:, None] - through_centres / np.where(held, shares, 1), 0)


@dataclass(frozen=True, eq=False)
class Ascent:
    """Adam's state, for ascent. `offset` is the parameters less their seeded initial values."""

    steps: int
    offset: Array
    momentum: Array
    energy: Array

    @classmethod
    def start(cls) -> "Ascent":
        """Start from a zero that broadcasts: only clients know the number of parameters."""
        zero = np.zeros(1, dtype=np.float32)
        return cls(0, zero, zero, zero)

    def step(self, gradient: Array, rate: float) -> "Ascent":
        steps = self.steps + 1
        momentum = 0.9 * self.momentum + 0.1 * gradient
        energy = 0.999 * self.energy + 0.001 * gradient**2
        move = momentum / (1 - 0.9**steps) / (np.sqrt(energy / (1 - 0.999**steps)) + 1e-12)
        return Ascent(steps, self.offset + rate * move, momentum, energy)


def standout_scores(sums: Array, counts: Array, false_removal_rate: float) -> tuple[Array, Array]:
    """Return each client's score, which is over 1 if it stands out, and its oddest class."""
    residuals = sums - counts * class_centres(sums, counts, robust=True)
    # Training may put the odd samples above the rest in one class and below in another, and
    # they would cancel at a client that holds both. So turn every class's long tail upwards.
    residuals *= np.sign(((residuals / np.sqrt(np.maximum(counts, 1))) ** 3).sum(axis=0))
    values = mean_outputs(residuals, counts)
    centre, scale = shortest_interval(values)
    sizes = counts.sum(axis=1)
    allowance = np.sqrt(np.maximum(np.median(sizes) / sizes, 1))  # small clients are noisier
    scales = np.maximum(max(scale, MIN_SCALE) * allowance, MIN_SAMPLE_SCALE / np.sqrt(sizes))
    # Trained outputs are near 0 or 1, so one misjudged sample moves a mean by 1/n. Forgive it.
    distances = np.maximum(np.abs(values - centre) - 1 / sizes, 0) / scales
    oddest = (residuals * np.sign(values - centre)[:, None]).argmax(axis=1)
    return distances / step_up_threshold(distances, false_removal_rate), oddest
