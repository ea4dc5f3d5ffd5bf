"""The first round of every method, from which the server settles the schema."""

from pydantic import Field, field_validator

from flwr_robust.privacy.public_schema import LABEL_RANGE, NoisyOutline
from flwr_robust.protocol.wire import Packet, Request, check_array
from flwr_robust.schema import MAX_LABEL_LENGTH, Description


class Introduction(Packet):
    """A node's name and the outline of its data."""

    name: str = Field(max_length=200)
    data: Description

    @field_validator("data")
    @classmethod
    def _short_labels(cls, data: Description) -> Description:
        if max(map(len, data.labels)) > MAX_LABEL_LENGTH:
            raise ValueError(f"a label is longer than {MAX_LABEL_LENGTH} characters")
        return data


class Describe(Request[Introduction]):
    """Asks a node to introduce itself."""

    reply = Introduction


class PrivateIntroduction(Packet):
    """A node's name, and its noisy label counts if they were asked for."""

    name: str = Field(max_length=200)
    data: NoisyOutline


class DescribePrivately(Request[PrivateIntroduction]):
    """Asks a node to introduce itself. With no `release`, it gives only its samples' shape."""

    reply = PrivateIntroduction

    def check(self, reply: PrivateIntroduction) -> None:
        check_array(reply.data.counts, (LABEL_RANGE if self.release else 0,))
