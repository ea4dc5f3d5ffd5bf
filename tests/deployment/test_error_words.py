"""Flower's error texts, as SuperNodes and the SuperLink send them, in a verdict's words."""

import pytest
from flwr.server.superlink.linkstate import utils as superlink

from flwr_robust.server.transport import plain

LEGACY = (
    "Message contains an Error (reason: {}). "
    "It originated during client-side execution of a message."
)


@pytest.mark.parametrize("wrapping", ["{}", LEGACY])
@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("<class 'OSError'>:<'no file (yet): 'a.npz''>", "OSError: no file (yet): 'a.npz'"),
        ("<class 'zipfile.BadZipFile'>:<'two\nlines'>", "BadZipFile: two\nlines"),
        (
            "<class 'ModuleNotFoundError'>:<'No module named 'flwr_robust''>",
            "install flwr-robust on the node.",
        ),
        (superlink.NODE_UNAVAILABLE_ERROR_REASON, "the node went offline."),
        (superlink.MESSAGE_UNAVAILABLE_ERROR_REASON, "the message expired or was lost."),
        (superlink.REPLY_MESSAGE_UNAVAILABLE_ERROR_REASON, "the message expired or was lost."),
        ("ClientApp stopped responding.", "ClientApp stopped responding."),
    ],
)
def test_an_error_comes_down_to_its_cause(wrapping, reason, words):
    assert plain(wrapping.format(reason)) == words
