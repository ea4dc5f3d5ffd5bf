"""Screening a set of nodes: introductions, the schema, a method, and a judgement on each."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from flwr_robust.errors import DataError, ScreeningError
from flwr_robust.screening.findings import Findings
from flwr_robust.screening.schema import Outline, Schema
from flwr_robust.screening.verdict import ClientVerdict
from flwr_robust.server.interview import QUORUM, Fault, Interview
from flwr_robust.server.methods.base import AdmittingMethod, Inquiry, Method
from flwr_robust.server.policy import EXCLUDED, Policy
from flwr_robust.server.privacy import Intake, OpenIntake, Privacy
from flwr_robust.server.record import Groundwork, Record
from flwr_robust.server.removals import Removals


@dataclass
class Screener:
    """One screening. It changes the record's judgements only if it ends in a verdict."""

    record: Record
    method: Method
    policy: Policy
    privacy: Privacy | None
    interview: Interview
    save: Callable[[], None]
    _outlines: dict[str, Outline] = field(default_factory=dict)
    _barred: dict[str, ClientVerdict] = field(default_factory=dict)
    """Judgements that stand whatever the method finds."""

    def screen(self, nodes: Collection[str]) -> None:
        """Judge every node against the others."""
        self._introduce(nodes)
        findings = self._compare(nodes)
        self.record.warnings = ()
        self._enter(nodes, findings)

    def admit(self, newcomers: Collection[str], trusted: Collection[str]) -> None:
        """Judge `newcomers` against the trusted, leaving all other judgements as they are."""
        referable = self.record.reference is not None or len(trusted) >= QUORUM
        method = self.method if referable and isinstance(self.method, AdmittingMethod) else None
        self._introduce(newcomers, schema_known=method is not None)
        pending = [node for node in self._sound(newcomers) if node not in self._barred]
        if not pending:
            findings = Findings({}, self.record.threshold)
        elif method:
            findings = self._refer(method, pending, trusted)
        else:
            self._introduce(trusted)
            findings = self._compare([*pending, *trusted])
        self._enter(newcomers, findings)

    def _refer(
        self, method: AdmittingMethod, nodes: list[str], trusted: Collection[str]
    ) -> Findings:
        """Judge nodes by a reference in which they have no say, and so cannot outvote anyone."""
        if self.record.reference is None:  # a reused verdict brings none
            self._introduce(trusted)
            self._compare(trusted)
        reference = self.record.reference
        assert reference is not None
        self._reject_misfits(reference.data, nodes)
        labels = [label for outline in self._sound(nodes).values() for label in outline.labels]
        groundwork = Groundwork(data=reference.data.including(labels), memory=reference.memory)
        return method.admit(self._inquiry(groundwork, nodes))

    @property
    def _intake(self) -> Intake:
        return self.privacy or OpenIntake()

    def _introduce(self, nodes: Iterable[str], *, schema_known: bool = False) -> None:
        request = self._intake.request(schema_known=schema_known or bool(self.record.unfinished))
        replies = self.interview.ask(dict.fromkeys(nodes, request))
        clients = self.policy.apply(self.record.clients.values())
        removals = Removals(clients, set(self.interview.transport.connected()))
        for node, reply in replies.items():
            self.interview.names[node], self._outlines[node] = reply.name, reply.data
            if self.policy.excludes(node, reply.name):  # judged only if the exclusion is lifted
                self._barred[node] = ClientVerdict(id=node, status="unscreened", reason=EXCLUDED)
            elif earlier := removals.recognise(node, reply.name, reply.data.fingerprint):
                self._barred[node] = earlier

    def _sound(self, nodes: Iterable[str]) -> dict[str, Outline]:
        """Return the nodes that take part, ordered by their data and then by name.

        Those removed before do take part, so that a re-screening does not cut deeper each time.
        """
        faults, names = self.interview.faults, self.interview.names
        sound = [n for n in nodes if n not in faults and not self.policy.excludes(n, names[n])]
        sound.sort(key=lambda node: (self._outlines[node].fingerprint, names[node]))
        return {node: self._outlines[node] for node in sound}

    def _compare(self, nodes: Collection[str]) -> Findings:
        def require_quorum() -> None:
            faults = [self.interview.faults[n] for n in nodes if n in self.interview.faults]
            silent = sum(fault.status == "unscreened" for fault in faults)
            self.interview.require_quorum(len(self._sound(nodes)), silent)

        record = self.record
        try:
            require_quorum()
            if groundwork := record.unfinished:  # a restart interrupted it
                self._reject_misfits(groundwork.data, nodes)
            else:
                groundwork = record.unfinished = Groundwork(data=self._agree(nodes))
            require_quorum()
            findings = self.method.screen(self._inquiry(groundwork, nodes))
            require_quorum()
        finally:
            record.unfinished = None
        record.reference = groundwork if isinstance(self.method, AdmittingMethod) else None
        return findings

    def _agree(self, nodes: Iterable[str]) -> Schema:
        try:
            schema, misfits = self._intake.agree(self._sound(nodes))
        except DataError as error:
            raise ScreeningError(str(error)) from error
        self.interview.faults |= {node: Fault("removed", why) for node, why in misfits.items()}
        return schema

    def _reject_misfits(self, schema: Schema, nodes: Iterable[str]) -> None:
        for node, outline in self._sound(nodes).items():
            if reason := schema.misfit(outline):
                self.interview.faults[node] = Fault("removed", reason)

    def _inquiry(self, groundwork: Groundwork, nodes: Iterable[str]) -> Inquiry:
        schema, memory, seed = groundwork.data, groundwork.memory, self.record.seed
        outlines = self._sound(nodes)
        return Inquiry(self.interview, schema, outlines, seed, memory, self.save, self.privacy)

    def _enter(self, nodes: Iterable[str], findings: Findings) -> None:
        record = self.record
        for node in nodes:
            client = self._judgement(node, findings)
            if client.status != "unscreened" or not record.is_judged(node):
                record.clients[node] = client  # one that misses a re-screening keeps its judgement
        warnings = record.warnings + findings.warnings
        if len(self.interview.faults) > len(findings.clients) >= QUORUM:
            warnings += ("Most nodes could not be screened, so the rest may not be typical.",)
        record.threshold, record.warnings = findings.threshold, tuple(dict.fromkeys(warnings))

    def _judgement(self, node: str, findings: Findings) -> ClientVerdict:
        facts: dict[str, Any] = {"id": node, "name": self.interview.names.get(node, "")}
        if data := self._outlines.get(node):
            facts |= {"examples": data.examples, "fingerprint": data.fingerprint}
        if barred := self._barred.get(node):
            return barred.model_copy(update=facts)
        if fault := self.interview.faults.get(node):
            return ClientVerdict(**facts, status=fault.status, reason=fault.reason)
        finding = findings.clients[node]
        return ClientVerdict(
            **facts,
            status="removed" if finding.removed else "trusted",
            score=finding.score,
            reason=finding.reason,
            classes=finding.classes,
            position=finding.position,
        )
