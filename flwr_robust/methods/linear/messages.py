"""The messages of the `linear` method: one request, and one reply."""

import numpy as np
from pydantic import Field

from flwr_robust.errors import DataError
from flwr_robust.protocol.wire import Packet, Request
from flwr_robust.schema import Array, Schema

WIDTH = 512
"""The number of features. A sample's features have a norm of at most one."""


class ClassSums(Packet):
    """The indices of the classes that a client holds, with a count and feature sums for each."""

    classes: Array
    counts: Array
    sums: Array


class Summarise(Request[ClassSums]):
    """Asks for the per-class sums of the features that a client draws from `seed`."""

    reply = ClassSums
    data: Schema
    seed: int = Field(ge=0, lt=2**63)

    def check(self, reply: ClassSums) -> None:
        classes, counts, sums = reply.classes, reply.counts, reply.sums
        held = classes.size
        if (classes.shape, counts.shape, sums.shape) != ((held,), (held,), (held, WIDTH)):
            raise DataError(f"it is misshapen: each class needs a count and {WIDTH} sums")
        if [array.dtype.name for array in (classes, counts, sums)] != ["int64", "int64", "float32"]:
            raise DataError("its arrays are of the wrong types")
        if not held or classes[0] < 0 or classes[-1] >= len(self.data.labels):
            raise DataError("its classes are not among those agreed")
        if (classes[1:] <= classes[:-1]).any():
            raise DataError("its classes are repeated or out of order")
        if counts.min() < 1 or counts.max() >= 2**40:
            raise DataError("its counts are absurd")
        if (np.linalg.norm(sums.astype(float), axis=1) > 1.001 * counts).any():
            raise DataError("its sums are larger than its samples can make them")
