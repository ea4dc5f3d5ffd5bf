"""A client's answers to private screening."""

import numpy as np

from flwr_robust.client.noise import Noise
from flwr_robust.discriminators.private import label_counts, lenient_batches, pooled_sums, tally
from flwr_robust.discriminators.samples import Samples
from flwr_robust.protocol.private import (
    WIDTH,
    Classify,
    NoisySums,
    Pool,
    PrivateIntroduction,
    Tally,
)
from flwr_robust.screening.private.census import LABEL_RANGE, Headcount
from flwr_robust.screening.private.parts import CLASS_PART, COUNT_PART, FEATURE_PART, TOTAL_PART


def introduce(name: str, samples: Samples, noise: Noise | None) -> PrivateIntroduction:
    shape, counts = label_counts(samples, LABEL_RANGE if noise else 0)
    noisy = noise.add(counts) if noise else np.zeros(0)
    return PrivateIntroduction(name=name, data=Headcount(shape, samples.embedding, noisy))


def answer(request: Pool | Classify, samples: Samples, noise: Noise) -> NoisySums | Tally:
    batches = lenient_batches(samples, request.data)
    if isinstance(request, Pool):
        rows = noise.add(pooled_sums(batches, len(request.data.labels), WIDTH, request.seed))
        return NoisySums(counts=rows[:, 0] / COUNT_PART, sums=rows[:, 1:] / FEATURE_PART)
    rows = noise.add(tally(batches, request.means, request.seed))
    return Tally(total=rows[:, 0] / TOTAL_PART, by_class=rows[:, 1:] / CLASS_PART)
