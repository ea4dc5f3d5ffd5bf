"""Waiting for a federation to assemble: nodes are still registering when a ServerApp starts."""

import time
from logging import INFO, WARNING

from flwr.common.logger import log

from flwr_robust.errors import ScreeningError
from flwr_robust.server.interview import MIN_NODES
from flwr_robust.server.transport import Transport

POLL = 0.5
SETTLE = 2.0
"""With no number to expect, the federation is complete once nobody has joined for this long."""


def await_nodes(transport: Transport, expected: int | None, wait: float) -> list[str]:
    """Return the connected nodes once all are there, or most are and `wait` seconds are over."""
    start = grew = time.monotonic()
    most, told = 0, False
    while True:
        nodes, now = transport.connected(), time.monotonic()
        if len(nodes) > most:
            most, grew = len(nodes), now
        if len(nodes) >= (expected or MIN_NODES) and (expected or now - grew >= SETTLE):
            return nodes
        if now - start >= wait:
            break
        if now - start > 2 * SETTLE and not told:
            log(INFO, "Waiting up to %g s for %d nodes", wait, expected or MIN_NODES)
            told = True
        time.sleep(POLL)

    needed = max(MIN_NODES, (expected or 0) // 2 + 1)
    if len(nodes) < needed:
        raise ScreeningError(
            f"only {len(nodes)} nodes connected within {wait:g} s, and screening needs {needed}; "
            "start more nodes, or raise `wait`"
        )
    if expected:
        log(
            WARNING,
            "Screening %d of %d expected nodes; the rest as they join",
            len(nodes),
            expected,
        )
    return nodes
