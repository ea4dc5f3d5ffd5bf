"""A client's answer to the `linear` method."""

import numpy as np

from flwr_robust.discriminators.features import class_sums
from flwr_robust.discriminators.samples import Samples
from flwr_robust.protocol.linear import ClassSums, Summarise


def answer(request: Summarise, samples: Samples) -> ClassSums:
    schema = request.data
    counts, sums = class_sums(samples.batches(schema), len(schema.labels), request.seed)
    held = np.flatnonzero(counts)
    return ClassSums(classes=held, counts=counts[held], sums=sums[held].astype(np.float32))
