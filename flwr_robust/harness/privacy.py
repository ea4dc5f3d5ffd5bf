"""Privacy in simulations: noise on training gradients, and what private screening is told.

The noise is seeded, as all else in a simulation is: it measures what privacy costs, and gives none.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np
import torch
from torch import Tensor

from flwr_robust.harness.samples import Dataset, as_numbers, to_float
from flwr_robust.harness.settings import Settings
from flwr_robust.harness.training import cohort
from flwr_robust.privacy.accounting import cost_of, epsilon_of, noise_for
from flwr_robust.privacy.public_schema import PublicSchema

DELTA = 1e-5
SCREENING_SHARE = 0.4
_SENSITIVITY = 2  # how far apart two gradients of norm 1 can be


def public_schema(dataset: Dataset) -> PublicSchema:
    """Return what private screening takes as public: the labels, and a table's column scales."""
    labels = dataset.class_names or range(dataset.num_classes)
    if dataset.train_x.ndim > 2:
        return PublicSchema(labels=labels)
    table = as_numbers(to_float(dataset.train_x)).astype(np.float64)
    spread = np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), 1)
    return PublicSchema(labels=labels, centre=table.mean(axis=0).tolist(), scale=spread.tolist())


def noise_deviation(settings: Settings, clients: int) -> float:
    """Return the noise that keeps even the most often drawn client within `train_epsilon`."""
    if settings.train_epsilon is None:
        return 0.0
    drawn = [cohort(settings, clients, number + 1) for number in range(settings.rounds)]
    releases = np.bincount(np.concatenate(drawn)).max() * settings.local_steps
    return _SENSITIVITY * noise_for(settings.train_epsilon, DELTA) * sqrt(releases)


def privatised(
    gradients: Sequence[Tensor], *, deviation: float, rng: np.random.Generator
) -> list[Tensor]:
    """Clip the whole gradient to norm 1, and add noise that is the same on every device."""
    norm = torch.stack([gradient.norm() for gradient in gradients]).norm().clamp(min=1)
    noises = (rng.standard_normal(gradient.shape, dtype=np.float32) for gradient in gradients)
    return [
        gradient / norm + deviation * gradient.new_tensor(noise)
        for gradient, noise in zip(gradients, noises, strict=True)
    ]


def split_budget(epsilon: float, *, screens: bool) -> dict[str, float]:
    """Return the settings that spend `epsilon` in all.

    Epsilons do not add up under Gaussian noise, so the cost 1 / sigma^2 is split instead.
    """
    if not screens:
        return {"train_epsilon": epsilon}
    cost = cost_of(epsilon, DELTA)
    return {
        "screen_epsilon": epsilon_of(SCREENING_SHARE * cost, DELTA),
        "train_epsilon": epsilon_of((1 - SCREENING_SHARE) * cost, DELTA),
    }
