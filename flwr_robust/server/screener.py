"""Screening a set of nodes: introductions, the schema, a method, and a judgement on each."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from flwr_robust.errors import DataError, ScreeningError
from flwr_robust.protocol.describe import Describe
from flwr_robust.screening.findings import Findings
from flwr_robust.screening.schema import Description, Schema, agree
from flwr_robust.screening.verdict import ClientVerdict
from flwr_robust.server.interview import Fault, Interview
from flwr_robust.server.methods.base import AdmittingMethod, Inquiry, Method
from flwr_robust.server.policy import EXCLUDED, Policy
from flwr_robust.server.removals import Removals


class Record(BaseModel):
    """All that screening knows, and all that a checkpoint holds of it."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    version: Literal[1] = 1
    method: str
    seed: int
    rounds: int = 0
    threshold: float = 0.0
    warnings: tuple[str, ...] = ()
    clients: dict[str, ClientVerdict] = {}
    """Judgements before the operator's overrides. Empty until the first screening ends."""
    screened_before: int = 1
    """The training round that the last full screening preceded."""
    data: Schema | None = None
    memory: dict[str, Any] = {}
    """What the method kept from the last screening that it finished, under the schema `data`."""
    unfinished: dict[str, Any] = {}
    """The memory of a screening in progress."""


@dataclass
class Screener:
    """One screening. It updates `record` only if it ends in a verdict."""

    record: Record
    method: Method
    policy: Policy
    interview: Interview
    save: Callable[[], None]
    _barred: dict[str, ClientVerdict] = field(default_factory=dict)

    def screen(self, nodes: Collection[str]) -> None:
        """Judge every node against the others."""
        descriptions = self._introduce(nodes)
        self._enter(nodes, descriptions, self._compare(descriptions))

    def admit(self, newcomers: Collection[str], trusted: Collection[str]) -> None:
        """Judge `newcomers`, leaving the judgements of all others as they are."""
        descriptions = self._introduce(newcomers)
        sound = self._sound(descriptions)
        method, schema = self.method, self.record.data
        if not sound:
            findings = Findings({}, self.record.threshold)
        elif (
            schema
            and isinstance(method, AdmittingMethod)
            and all(map(schema.covers, sound.values()))
        ):
            inquiry = self._inquiry(schema, sound, self.record.memory)
            findings = method.admit(inquiry)
        else:
            findings = self._compare(descriptions | self._introduce(trusted))
        self._enter(newcomers, descriptions, findings, warnings=self.record.warnings)

    def _introduce(self, nodes: Iterable[str]) -> dict[str, Description]:
        """Ask for descriptions, and bar the nodes that need no further screening."""
        replies = self.interview.ask(dict.fromkeys(nodes, Describe()))
        removals = Removals(self.policy.apply(self.record.clients.values()))
        for node, reply in replies.items():
            self.interview.names[node] = reply.name
            if self.policy.excludes(node, reply.name):  # judged only if the exclusion is lifted
                self._barred[node] = ClientVerdict(id=node, status="unscreened", reason=EXCLUDED)
            elif earlier := removals.recognise(node, reply.name, reply.data.fingerprint):
                self._barred[node] = earlier
        return {node: reply.data for node, reply in replies.items()}

    def _sound(self, descriptions: dict[str, Description]) -> dict[str, Description]:
        skipped = self.interview.faults.keys() | self._barred.keys()
        ordered = sorted(descriptions.items(), key=lambda item: item[1].fingerprint)
        return {node: description for node, description in ordered if node not in skipped}

    def _compare(self, descriptions: dict[str, Description]) -> Findings:
        def require_quorum() -> None:
            usable = len(self._sound(descriptions))
            self.interview.require_quorum(usable, usable + len(self.interview.faults))

        require_quorum()
        try:
            schema, misfits = agree(self._sound(descriptions))
        except DataError as error:
            raise ScreeningError(str(error)) from error
        self.interview.faults |= {node: Fault("removed", why) for node, why in misfits.items()}
        require_quorum()

        inquiry = self._inquiry(schema, self._sound(descriptions), self.record.unfinished)
        try:
            findings = self.method.screen(inquiry)
            require_quorum()
        finally:
            self.record.unfinished = {}
        remembers = isinstance(self.method, AdmittingMethod)
        self.record.data, self.record.memory = schema, inquiry.memory if remembers else {}
        return findings

    def _inquiry(
        self, schema: Schema, descriptions: dict[str, Description], memory: dict[str, Any]
    ) -> Inquiry:
        return Inquiry(self.interview, schema, descriptions, self.record.seed, memory, self.save)

    def _enter(
        self,
        nodes: Iterable[str],
        descriptions: dict[str, Description],
        findings: Findings,
        warnings: tuple[str, ...] = (),
    ) -> None:
        known = self.record.clients
        for node in nodes:
            client = self._judgement(node, descriptions.get(node), findings)
            if (
                client.status != "unscreened"
                or node not in known
                or known[node].status == "unscreened"
            ):
                known[node] = client  # a node that misses a later screening keeps its judgement
        self.record.threshold = findings.threshold
        self.record.warnings = tuple(dict.fromkeys(warnings + findings.warnings))

    def _judgement(self, node: str, data: Description | None, findings: Findings) -> ClientVerdict:
        facts: dict[str, Any] = {"id": node, "name": self.interview.names.get(node, "")}
        if data is not None:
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
