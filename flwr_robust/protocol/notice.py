"""Telling a node its own outcome."""

from pydantic import Field

from flwr_robust.protocol.wire import Packet, Request

NOTICE_KEY = "flwr-robust-notice"
"""In the config of a training message, so that a node which trains needs no message of its own."""
MAX_LENGTH = 4000


class Noted(Packet):
    """The notice is in the node's log."""


class Notice(Request[Noted]):
    reply = Noted
    text: str = Field(max_length=MAX_LENGTH)
