"""Asking nodes questions, and keeping track of those that give no sound answer."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from logging import INFO, WARNING
from operator import add
from typing import Any

from flwr.common import log

from flwr_robust._flower import lacks_handler
from flwr_robust.errors import DataError, NodeError, ScreeningError, SettingsError, SetupError
from flwr_robust.methods.base import Session, State
from flwr_robust.privacy.accounting import check_budget, cost_of
from flwr_robust.privacy.public_schema import PublicSchema
from flwr_robust.protocol import masks
from flwr_robust.protocol.describe import Describe, DescribePrivately
from flwr_robust.protocol.refusals import DECLINED, Refusal
from flwr_robust.protocol.totals import Opened, Total, open_total
from flwr_robust.protocol.wire import P, Release, Request, decode, encode, is_screening
from flwr_robust.schema import Outline, Schema
from flwr_robust.server.notes import UNCLEANABLE, Note, broken
from flwr_robust.server.transport import Outcome, Transport, quorum
from flwr_robust.verdict import Reason, Status, printable

SPOILT_PARTS = 4
"""A total that stays spoilt is tried without each of so many parts of its cohort in turn."""
COUNTS_SHARE = 0.1
"""The share of a privacy budget that noisy label counts take, if there is no public schema."""

_PROGRESS = "Screening, exchange %d (%s): %d of %d nodes answered in %.1f s"

TIMED_OUT = Reason("timed-out", "It did not answer within {seconds:g} s.")
LEFT = Reason("offline", "It went offline during screening.")
FAILED = Reason("failed", "It failed to answer: {error}")
REJECTED = Reason("rejected", "Its reply was rejected: {error}.")
NOT_SCREENABLE = Reason(
    "not-screenable",
    "Its app does not answer screening; wrap it: app = flwr_robust.screenable(app, data=...).",
)


@dataclass(frozen=True)
class Fault:
    """Why a node left screening early."""

    status: Status
    reason: Reason


@dataclass(frozen=True)
class Budget:
    """Each screening that a node takes part in is (`epsilon`, `delta`)-private for it."""

    epsilon: float
    delta: float
    schema: PublicSchema | None

    def __post_init__(self) -> None:
        check_budget(self.epsilon, self.delta)

    def release(self, share: float, *, still_to_come: float = 0) -> Release:
        """Return a release that spends this share of what the label counts leave to the method."""
        cost = cost_of(self.epsilon, self.delta) * (1 if self.schema else 1 - COUNTS_SHARE)
        return Release(sigma=(share * cost) ** -0.5, still_to_come=still_to_come * cost)

    @property
    def label_counts(self) -> Release:
        return self.release(COUNTS_SHARE / (1 - COUNTS_SHARE), still_to_come=1)


@dataclass
class Questioner:
    """One screening's rounds. A node that fails one is noted in `faults`, and is asked no more."""

    transport: Transport
    timeout: float
    seed: int = 0
    budget: Budget | None = None
    rounds: int = 0
    spent: dict[str, float] = field(default_factory=dict)
    expected_nodes: int | None = None
    faults: dict[str, Fault] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    outlines: dict[str, Outline] = field(default_factory=dict)
    notes: dict[str, list[Note]] = field(default_factory=dict)
    clean: bool = False
    """Whether nodes may set samples aside."""
    cleaners: dict[str, int] = field(default_factory=dict)
    """The nodes that offer to, and how many broken records each has set aside already."""
    wrapped: set[str] = field(default_factory=set)
    """The nodes whose training messages pass through `screenable`."""
    enclosures: dict[str, Request[Any]] = field(default_factory=dict)
    record_spending: Callable[[], None] = lambda: None
    """Makes `spent` outlast a crash."""
    enrol: Callable[[Schema], Mapping[str, Outline]] = lambda schema: {}
    """Introduces the nodes that have connected meanwhile, and returns those that fit the schema."""
    pace: float = 0.0
    """The seconds of the longest exchange in which every node answered."""
    _dropouts: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """The share of its nodes that each try at a total has lost."""

    def introduce(self, nodes: Iterable[str], *, schema_known: bool = False) -> list[str]:
        """Ask for the nodes' names and the outlines of their data, and return those that answer."""
        request: Request[Any] = Describe(clean=self.clean)
        if self.budget:
            known = schema_known or self.budget.schema
            request = DescribePrivately(release=None if known else self.budget.label_counts)
        replies = self.ask(request, nodes)
        for node, reply in replies.items():
            self.names[node], self.outlines[node] = reply.name, reply.data
            self.keys[node] = reply.key
            self.notes[node] = []
            if reply.wrapped:
                self.wrapped.add(node)
            if reply.cleans:
                self.cleaners[node] = reply.dropped
            if reply.uncleanable:
                self.notes[node].append(UNCLEANABLE)
            if reply.dropped:
                self.notes[node].append(broken(reply.dropped))
        return list(replies)

    def session(
        self,
        schema: Schema,
        participants: Mapping[str, Outline],
        save: Callable[[State], None] = lambda state: None,
    ) -> Session:
        """Turn to a method's questions. `Session` documents what the method may use."""
        self.schema, self.participants, self.save = schema, participants, save
        return self

    @property
    def nodes(self) -> list[str]:
        return [node for node in self.participants if node not in self.faults]

    @property
    def private(self) -> bool:
        return self.budget is not None

    def ask(self, request: Request[P], nodes: Iterable[str] | None = None) -> dict[str, P]:
        return self.ask_each(dict.fromkeys(self.nodes if nodes is None else nodes, request))

    def ask_each(self, requests: Mapping[str, Request[P]]) -> dict[str, P]:
        """Run one round, and return the sound replies in the order of the requests."""
        self._call_roll(requests)
        requests = {node: ask for node, ask in requests.items() if node not in self.faults}
        if not requests:
            return {}
        distinct = {id(request): request for request in requests.values()}
        encoded = {key: encode(request) for key, request in distinct.items()}
        payloads = {node: encoded[id(request)] for node, request in requests.items()}
        self._charge(requests)
        start = time.monotonic()
        outcomes = self.transport.exchange(payloads, self.timeout)
        self.rounds, seconds = self.rounds + 1, time.monotonic() - start
        if len(outcomes) >= len(requests):
            self.pace = max(self.pace, seconds)

        replies = {}
        for node, request in requests.items():
            reply = self._read(node, request, outcomes.pop(node, None))
            declined = isinstance(reply, Fault) and reply.reason.code == DECLINED.code
            if request.release and declined:
                self.spent[node] = max(self.spent[node] - request.release.cost, 0)
            if isinstance(reply, Fault):
                self.faults[node] = reply
            else:
                replies[node] = reply
        if len(replies) < len(requests):
            self._call_roll(requests.keys() - replies.keys())
        step = type(next(iter(requests.values()))).__name__
        log(INFO, _PROGRESS, self.rounds, step, len(replies), len(requests), seconds)
        return replies

    def total(self, requests: Mapping[str, Total]) -> Opened:
        """Return the sum of the nodes' parts, without those of any that drop out.

        Nobody can tell whose masks spoil a total. It is tried once more, and then without each
        quarter of the nodes in turn.
        """
        nodes = [*requests]
        for node in () if self.private else nodes:
            if not masks.is_usable(self.keys[node]):
                self.reject(node, REJECTED.of(error="its public key is unusable"))
        for left_out in ([], [], *(nodes[i::SPOILT_PARTS] for i in range(SPOILT_PARTS))):
            rest = {n: requests[n] for n in nodes if n not in left_out and n not in self.faults}
            if left_out and len(rest) < masks.FEWEST:
                continue
            try:
                return self._open(rest)
            except DataError:
                log(WARNING, "The masks of a total over %d nodes did not cancel", len(rest))
        raise ScreeningError(
            "no total could be opened, as the nodes' masks did not cancel; check that all run the "
            "same flwr-robust"
        )

    def _open(self, requests: Mapping[str, Total]) -> Opened:
        """Ask until all the nodes of some ring have answered, each time under new masks.

        Nodes that fail are not asked again, so this ends. All make one ring, unless the last two
        tries both lost some.
        """
        while True:
            self._call_roll(requests)
            # Of nodes with one key, as clones of one machine have, only one can take part.
            by_key = {self.keys[n] or n: n for n in requests if n not in self.faults}
            if len(by_key) < masks.FEWEST:
                raise self._too_few(len(by_key))
            if self.private:
                parts = self.ask_each(requests)
                if len(parts) >= masks.FEWEST:
                    return open_total(requests[next(iter(parts))], parts)
                continue
            rings = masks.rings([*by_key], min(self._dropouts[-2:]))
            groups = [
                _in_ring(ring, {by_key[k]: requests[by_key[k]] for k in ring}) for ring in rings
            ]
            parts = self.ask_each({node: each for group in groups for node, each in group.items()})
            self._dropouts.append(1 - len(parts) / len(by_key))
            opened = [
                open_total(next(iter(group.values())), {node: parts[node] for node in group})
                for group in groups
                if group.keys() <= parts.keys()
            ]
            if opened:
                total = reduce(add, opened)
                stranded = {node: part for node, part in parts.items() if node not in total.parts}
                return replace(total, stranded=stranded)

    def _call_roll(self, nodes: Iterable[str]) -> None:
        """Note those that are offline, so that no exchange waits for them."""
        for node in set(nodes).difference(self.transport.connected()):
            if node not in self.faults or self.faults[node].status == "unscreened":
                self.reject(node, LEFT)

    def recruit(self) -> Mapping[str, Outline]:
        recruits = self.enrol(self.schema)
        self.participants = {**self.participants, **recruits}
        return recruits

    def silent(self, nodes: Iterable[str]) -> int:
        return sum(node in self.faults and self.faults[node].reason != LEFT for node in nodes)

    def try_each(self, requests: Mapping[str, Request[P]]) -> dict[str, P]:
        faults = dict(self.faults)
        replies, self.faults = self.ask_each(requests), faults
        return replies

    def cleans(self, node: str) -> bool:
        return self.clean and node in self.cleaners

    def enclose(self, requests: Mapping[str, Request[Any]]) -> None:
        self.enclosures |= requests

    def reject(self, node: str, reason: Reason) -> None:
        self.faults[node] = Fault("unscreened", reason)

    def release(self, share: float, *, still_to_come: float = 0) -> Release | None:
        return self.budget.release(share, still_to_come=still_to_come) if self.budget else None

    def require_quorum(self) -> None:
        self.require_majority(len(self.nodes), self.silent(self.participants))

    def require_majority(self, usable: int, silent: int) -> None:
        """Raise if most nodes gave no answer: among the few left, poison could be the majority."""
        if usable < quorum(self.expected_nodes) or usable <= silent:
            raise self._too_few(usable)

    def _too_few(self, usable: int) -> ScreeningError:
        reasons = Counter(str(fault.reason) for fault in self.faults.values()).most_common(1)
        cause = "".join(f" For {count} of the others: {reason}" for reason, count in reasons)
        return ScreeningError(
            f"only {usable} of {usable + len(self.faults)} nodes can be screened, too few for a "
            f"sound verdict; repair the others or add nodes.{printable(cause)}"
        )

    def _charge(self, requests: Mapping[str, Request[P]]) -> None:
        """Book a round before it is sent, since nodes answer even if the server then dies."""
        if self.budget is None:
            return
        for node, request in requests.items():
            if request.release:
                self.spent[node] = self.spent.get(node, 0) + request.release.cost
            elif not isinstance(request, DescribePrivately):
                raise SettingsError(
                    f"the method asks for {type(request).__name__} without noise, which a privacy "
                    "budget forbids; use a built-in method, or drop screen_epsilon"
                )
        self.record_spending()

    def _read(self, node: str, request: Request[P], outcome: Outcome | None) -> P | Fault:
        if outcome is None:
            return Fault("unscreened", TIMED_OUT.of(seconds=self.timeout))
        if isinstance(outcome, str):
            return Fault("unscreened", _explain_failure(node, outcome))
        if not is_screening(outcome):
            return Fault("unscreened", NOT_SCREENABLE)
        try:
            reply: P | Refusal = decode(outcome, request.reply, Refusal)
            if isinstance(reply, Refusal):
                self.names[node] = reply.name
                return Fault("unscreened" if reply.objection else "removed", reply.reason)
            request.check(reply)
        except DataError as error:
            return Fault("unscreened", REJECTED.of(error=str(error)))
        return reply


def _in_ring(ring: tuple[str, ...], requests: Mapping[str, Total]) -> dict[str, Total]:
    """Return the requests with a new cohort. Shared requests stay shared, to be encoded once."""
    update = {"cohort": masks.Cohort(ring=ring, nonce=secrets.token_hex(16))}
    distinct = {id(each): each for each in requests.values()}
    joined = {key: each.model_copy(update=update) for key, each in distinct.items()}
    return {node: joined[id(each)] for node, each in requests.items()}


def _explain_failure(node: str, error: str) -> Reason:
    if lacks_handler(error):
        return NOT_SCREENABLE
    words = " ".join(error.split())  # of a traceback, the end says what happened
    kind, colon, cause = words.partition(": ")
    if kind in (NodeError.__name__, SetupError.__name__):
        words = cause
    elif colon and kind.isidentifier():
        # Its app raised before screening's code ran, as in `client_fn`. That may quote anything.
        log(WARNING, "The app of node %s raised %s", node, printable(words[:300]))
        words = f"its app raised {kind}; the node's own log has the cause"
    return FAILED.of(error=words if len(words) <= 300 else "..." + words[-300:])
