"""The messages of private screening. Every array in a reply carries Gaussian noise."""

from typing import Self

from pydantic import Field, model_validator

from flwr_robust.errors import DataError
from flwr_robust.protocol.wire import Packet, Request
from flwr_robust.screening.arrays import Array
from flwr_robust.screening.private.census import LABEL_RANGE, Headcount
from flwr_robust.screening.schema import Schema

WIDTH = 64
"""The number of features. Each carries noise, so they are few."""

MAX_VALUE = 1e15


class PrivateIntroduction(Packet):
    """A node's name, and its noisy label counts if they were asked for."""

    name: str = Field(max_length=200)
    data: Headcount


class Census(Request[PrivateIntroduction]):
    """Asks a node to introduce itself. With no `release`, it gives only its samples' shape."""

    reply = PrivateIntroduction

    def check(self, reply: PrivateIntroduction) -> None:
        _check(reply.data.counts, (LABEL_RANGE if self.release else 0,))


class NoisySums(Packet):
    """A count and a row of feature sums for every class, held or not."""

    counts: Array
    sums: Array


class Pool(Request[NoisySums]):
    """Asks for per-class feature sums, from which the server builds a classifier."""

    reply = NoisySums
    data: Schema
    seed: int = Field(ge=0, lt=2**63)

    def check(self, reply: NoisySums) -> None:
        _check(reply.counts, (len(self.data.labels),))
        _check(reply.sums, (len(self.data.labels), WIDTH))


class Tally(Packet):
    """How many labels the classifier confirms and disputes, in all and by class."""

    total: Array
    by_class: Array


class Classify(Request[Tally]):
    """Asks how often the nearest of these class means is not that of a sample's label."""

    reply = Tally
    data: Schema
    seed: int = Field(ge=0, lt=2**63)
    means: Array

    @model_validator(mode="after")
    def _mean_for_each_class(self) -> Self:
        _check(self.means, (len(self.data.labels), WIDTH))
        return self

    def check(self, reply: Tally) -> None:
        _check(reply.total, (2,))
        _check(reply.by_class, (2, len(self.data.labels)))


def _check(array: Array, shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise DataError(f"an array is misshapen: {array.shape}, not {shape}")
    if abs(array).max(initial=0) > MAX_VALUE:
        raise DataError("an array is of absurd magnitude")
