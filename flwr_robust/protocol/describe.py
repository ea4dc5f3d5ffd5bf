"""The first round of every method, from which the server settles the schema."""

from typing import Literal

from pydantic import Field, field_validator

from flwr_robust.errors import DataError
from flwr_robust.privacy.public_schema import LABEL_RANGE, NoisyOutline
from flwr_robust.protocol.wire import Packet, Request, check_array
from flwr_robust.schema import MAX_LABEL_LENGTH, Description


class Introduction(Packet):
    """A node's name and the outline of its data."""

    name: str = Field(max_length=200)
    data: Description
    wrapped: bool = False
    """Whether its training messages pass through `screenable`."""
    cleans: bool = False
    dropped: int = Field(default=0, ge=0)
    """Broken records that it has quarantined, and left out of `data`."""

    @field_validator("data")
    @classmethod
    def _short_labels(cls, data: Description) -> Description:
        if max(map(len, data.labels)) > MAX_LABEL_LENGTH:
            raise ValueError(f"a label is longer than {MAX_LABEL_LENGTH} characters")
        return data


class Describe(Request[Introduction]):
    """Asks a node to introduce itself, and lifts its quarantine. `clean` allows it a new one."""

    reply = Introduction
    clean: bool = False

    def check(self, reply: Introduction) -> None:
        if reply.dropped > self.clean * reply.data.examples:
            raise DataError("it has set more records aside than it may")


class PrivateIntroduction(Packet):
    """A node's name, and its noisy label counts if they were asked for."""

    name: str = Field(max_length=200)
    data: NoisyOutline
    wrapped: bool = False
    cleans: bool = False
    dropped: Literal[0] = 0


class DescribePrivately(Request[PrivateIntroduction]):
    """Asks a node to introduce itself. With no `release`, it gives only its samples' shape."""

    reply = PrivateIntroduction

    def check(self, reply: PrivateIntroduction) -> None:
        check_array(reply.data.counts, (LABEL_RANGE if self.release else 0,))
