"""The messages of private screening. Every array in a reply carries Gaussian noise."""

from typing import Self

from pydantic import Field, model_validator

from flwr_robust.methods.linear.discriminator import Classifier
from flwr_robust.protocol.wire import Packet, Request, check_array
from flwr_robust.schema import Array, Schema

# How a reply divides the norm of at most 1 that each sample adds to it.
COUNT_PART, FEATURE_PART = 0.28, 0.96
TOTAL_PART, CLASS_PART = 0.8, 0.6


FEATURES = 64
"""The number of features. Each carries noise, so they are few."""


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
        check_array(reply.counts, (len(self.data.labels),))
        check_array(reply.sums, (len(self.data.labels), FEATURES))


class Tally(Packet):
    """How many labels the classifier confirms and disputes, in all and by class."""

    total: Array
    by_class: Array


class Classify(Request[Tally]):
    """Asks how often a sample's label is not the one that the classifier doubts least."""

    reply = Tally
    data: Schema
    seed: int = Field(ge=0, lt=2**63)
    classifier: Classifier

    @model_validator(mode="after")
    def _row_for_each_class(self) -> Self:
        classifier, classes = self.classifier, len(self.data.labels)
        check_array(classifier.weights, (classes, FEATURES))
        if not classifier.bias.shape == classifier.known.shape == (classes,):
            raise ValueError("the classifier is misshapen")
        return self

    def check(self, reply: Tally) -> None:
        check_array(reply.total, (2,))
        check_array(reply.by_class, (2, len(self.data.labels)))
