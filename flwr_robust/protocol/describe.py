"""The first round of every method, from which the server settles the schema."""

from pydantic import Field, field_validator

from flwr_robust.protocol.wire import Packet, Request
from flwr_robust.screening.labels import MAX_LABEL_LENGTH
from flwr_robust.screening.schema import Description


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
