"""Asking nodes questions, and keeping track of those that give no sound answer."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from flwr_robust.errors import DataError, ScreeningError
from flwr_robust.protocol.wire import P, Refusal, Request, decode, encode, is_screening
from flwr_robust.screening.verdict import Status, printable
from flwr_robust.server.transport import Outcome, Transport

MIN_NODES = 5
"""The smallest federation in which a majority shows what is normal."""
QUORUM = MIN_NODES - 1
"""The fewest usable nodes: even in the smallest federation, one bad node must not end the run."""

NOT_SCREENABLE = (
    "Its app does not answer screening; wrap it: app = flwr_robust.screenable(app, data=...)."
)


@dataclass(frozen=True)
class Fault:
    """Why a node left screening early."""

    status: Status
    reason: str
    declined: bool = False


@dataclass
class Interview:
    """Rounds of messages. A node that fails one is recorded in `faults`, and is asked no more."""

    transport: Transport
    timeout: float
    rounds: int = 0
    spent: dict[str, float] = field(default_factory=dict)
    """The privacy cost of all that each node has been asked and has not declined."""
    faults: dict[str, Fault] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)

    def ask(self, requests: Mapping[str, Request[P]]) -> dict[str, P]:
        """Run one round, and return the sound replies in the order of the requests."""
        requests = {node: ask for node, ask in requests.items() if node not in self.faults}
        if not requests:
            return {}
        distinct = {id(request): request for request in requests.values()}
        encoded = {key: encode(request) for key, request in distinct.items()}
        payloads = {node: encoded[id(request)] for node, request in requests.items()}
        outcomes = self.transport.exchange(payloads, self.timeout)
        self.rounds += 1

        replies = {}
        for node, request in requests.items():
            reply = self._read(node, request, outcomes.pop(node, None))
            if request.release and not (isinstance(reply, Fault) and reply.declined):
                self.spent[node] = self.spent.get(node, 0) + request.release.cost
            if isinstance(reply, Fault):
                self.faults[node] = reply
            else:
                replies[node] = reply
        return replies

    def require_quorum(self, usable: int, silent: int) -> None:
        """Raise if most nodes gave no answer: among the few left, poison could be the majority."""
        if usable >= QUORUM and usable > silent:
            return
        reasons = Counter(fault.reason for fault in self.faults.values()).most_common(1)
        cause = "".join(f" For {count} of the others: {reason}" for reason, count in reasons)
        raise ScreeningError(
            f"only {usable} of {usable + len(self.faults)} nodes can be screened, too few for a "
            f"sound verdict; repair the others or add nodes.{printable(cause)}"
        )

    def _read(self, node: str, request: Request[P], outcome: Outcome | None) -> P | Fault:
        if outcome is None:
            return Fault("unscreened", f"It did not answer within {self.timeout:g} s.")
        if isinstance(outcome, str):
            return Fault("unscreened", _explain_failure(outcome))
        if not is_screening(outcome):
            return Fault("unscreened", NOT_SCREENABLE)
        try:
            reply: P | Refusal = decode(outcome, request.reply, Refusal)
            if isinstance(reply, Refusal):
                self.names[node] = reply.name
                if reply.unfit:
                    return Fault("removed", f"It cannot be screened: {reply.reason}.")
                return Fault("unscreened", f"It declined: {reply.reason}.", declined=True)
            request.check(reply)
        except DataError as error:
            return Fault("unscreened", f"Its reply was rejected: {error}.")
        return reply


def _explain_failure(error: str) -> str:
    if re.search("No get_properties function|Invalid message type", error):
        return NOT_SCREENABLE
    words = " ".join(error.split())  # of a traceback, the end says what happened
    return f"It failed to answer: {words if len(words) <= 300 else '...' + words[-300:]}"
