"""What server and nodes say about cleaning. Which samples a node sets aside, it never says."""

from dataclasses import dataclass
from typing import Literal

from flwr_robust.protocol.wire import Packet

MOST_DROPPED = 0.5
"""A client that would lose a greater share of its samples is not cleaned."""
DROPPED_KEY = "flwr-robust-dropped"
"""In the config of a training message: the fewest samples that the node must have in quarantine."""


class Cleaning(Packet):
    """Marks a request that has the node quarantine its suspects before it answers."""


@dataclass(frozen=True)
class Suspect:
    """A record that a node should set aside. It never leaves the node.

    Attributes:
        row: Its index in the node's data.
        score: From 0 to 1, which is the most suspect.
        label: The label that it bears.
        finding: What seems to be wrong with it.
        likelier_label: The label that would suit it better, if there is one.

    Example:
        >>> from flwr_robust.extend import Suspect
        >>> suspect = Suspect(17, 0.9, "cat", "wrong label", likelier_label="dog")
    """

    row: int
    score: float
    label: str
    finding: Literal["wrong label", "pattern", "broken"] = "broken"
    likelier_label: str = ""
