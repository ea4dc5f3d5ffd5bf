"""Keeping the verdict current as a federation changes, and deciding who may train."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from logging import INFO, WARNING

from flwr.common.logger import log

from flwr_robust.errors import ScreeningError
from flwr_robust.screening.verdict import Verdict, printable
from flwr_robust.server.checkpoint import Checkpoint
from flwr_robust.server.interview import QUORUM, Interview
from flwr_robust.server.methods import Method
from flwr_robust.server.methods.base import AdmittingMethod
from flwr_robust.server.policy import Policy
from flwr_robust.server.privacy import Privacy
from flwr_robust.server.record import Record
from flwr_robust.server.screener import Screener
from flwr_robust.server.transport import Transport
from flwr_robust.server.waiting import await_nodes

LOGGED_ROWS = 60
MAX_RETRY_GAP = 32
"""A node that keeps failing to answer is asked again after 1, 2, 4, ... up to this many rounds."""


@dataclass(kw_only=True)
class Gate:
    """The transport-free core of both APIs' strategies. See `Screened` for the options."""

    method: Method
    policy: Policy
    privacy: Privacy | None
    checkpoint: Checkpoint
    seed: int | None
    reused: Verdict | None
    expected_nodes: int | None
    wait: float
    timeout: float
    rescreen_every: int | None
    report_only: bool

    verdict: Verdict | None = field(init=False, default=None)
    weights: dict[str, int] = field(init=False, default_factory=dict)
    """The relative weight of each trusted node."""
    metrics: dict[str, int] = field(init=False, default_factory=dict)
    """The figures that are added to each training round's metrics."""
    _started: bool = field(init=False, default=False)
    _retries: dict[str, tuple[int, int]] = field(init=False, default_factory=dict)
    """For each unscreened node, the round in which to ask again and the gap that led to it."""

    def __post_init__(self) -> None:
        delta = self.privacy.delta if self.privacy else None
        self._record = Record.recall(
            self.checkpoint, self.reused, method=self.method.name, seed=self.seed, delta=delta
        )
        if self._record.clients:
            self._publish()

    def update(self, transport: Transport, server_round: int) -> Verdict:
        """Screen whoever needs it before this training round."""
        record = self._record
        if self.weights and not self._started and self.weights.keys() - transport.connected():
            with suppress(
                ScreeningError
            ):  # a restart or a reused verdict goes on with who is there
                await_nodes(transport, self.expected_nodes, self.wait)
        if self.verdict is None:
            nodes = await_nodes(transport, self.expected_nodes, self.wait)
            log(INFO, "Screening %d nodes with the %s method", len(nodes), self.method.name)
            self._run(transport, server_round, nodes, lambda screener: screener.screen(nodes))
        elif self.rescreen_every and server_round >= record.screened_before + self.rescreen_every:
            nodes = transport.connected()
            self._run(transport, server_round, nodes, lambda screener: screener.screen(nodes))
            record.screened_before = server_round
            self.checkpoint.save("screening", record)
        else:
            self._admit(transport, server_round)
        self._started, record.unfinished = True, None
        assert self.verdict is not None
        return self.verdict

    def may_train(self, node: str) -> bool:
        return self.report_only or node in self.weights

    def require(self, transport: Transport, needed: int, server_round: int) -> None:
        """Wait until `needed` nodes may train. Flower would wait for ever, so raise instead."""
        deadline = time.monotonic() + self.wait
        while (available := sum(map(self.may_train, nodes := transport.connected()))) < needed:
            if len(self.weights) < needed <= len(nodes) or time.monotonic() > deadline:
                raise shortage(available, str(needed))
            time.sleep(1)
            self._admit(transport, server_round)

    def _admit(self, transport: Transport, server_round: int) -> None:
        def due(node: str) -> bool:
            known = self._record.clients.get(node)
            if self._record.is_judged(node) or (known and self.policy.excludes(node, known.name)):
                return False
            return server_round >= self._retries.get(node, (0, 0))[0]

        connected = transport.connected()
        if newcomers := list(filter(due, connected)):
            trusted = [node for node in connected if node in self.weights and node not in newcomers]
            if len(trusted) >= QUORUM and not isinstance(self.method, AdmittingMethod):
                newcomers = newcomers[: len(trusted) // 3]  # too few to outvote them; the rest wait
            self._run(transport, server_round, newcomers, lambda s: s.admit(newcomers, trusted))

    def _run(
        self,
        transport: Transport,
        server_round: int,
        nodes: list[str],
        work: Callable[[Screener], None],
    ) -> None:
        record = self._record
        interview = Interview(transport, self.timeout, record.rounds, record.spent)

        def save() -> None:
            record.rounds = interview.rounds
            self.checkpoint.save("screening", record)

        before = dict(record.clients)
        try:
            work(Screener(record, self.method, self.policy, self.privacy, interview, save))
        except ScreeningError as error:
            if self.verdict is None:
                raise
            log(WARNING, "The verdict stands, and new nodes wait, because %s", error)
        for node in nodes:
            if not record.is_judged(node):
                gap = min(2 * self._retries.get(node, (0, 0))[1] or 1, MAX_RETRY_GAP)
                self._retries[node] = (server_round + gap, gap)
        save()
        verdict = self._publish()
        changed = tuple(c for c in verdict.clients if record.clients[c.id] != before.get(c.id))
        if changed:
            self._announce(verdict.model_copy(update={"clients": changed}), first=not before)

    def _publish(self) -> Verdict:
        record = self._record
        self.verdict = record.verdict(self.policy)
        self.weights = self.policy.weights(self.verdict.clients)
        figures = [*self.verdict.counts().items(), ("rounds", record.rounds)]
        self.metrics = {f"screening-{name}": figure for name, figure in figures}
        if self.checkpoint.folder:
            self.verdict.save(self.checkpoint.folder / "verdict.json")
        return self.verdict

    def _announce(self, news: Verdict, *, first: bool) -> None:
        heading = "Verdict" if first else "Changes to the verdict"
        for line in f"{heading}: {news.table(LOGGED_ROWS)}".splitlines():
            log(INFO, "%s", line)
        warnings = list(news.warnings)
        if self.report_only:
            warnings.append("The verdict is only reported: every node trains.")
        if first and (unknown := self.policy.trust - self._record.clients.keys()):
            warnings.append(f"No node has the id {min(unknown)}; `trust` takes ids, not names.")
        for warning in warnings:
            log(WARNING, "SCREENING: %s", printable(warning))


def shortage(available: int, needed: str) -> ScreeningError:
    return ScreeningError(
        f"the strategy needs {needed} nodes, but only {available} are trusted and connected; lower "
        "its minimum numbers of nodes, and use expected_nodes to wait for the whole federation"
    )
