"""Screening a set of nodes: introductions, the schema, a method, and a judgement on each."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from flwr_robust.errors import DataError, ScreeningError
from flwr_robust.screening.findings import Findings
from flwr_robust.screening.schema import Outline, Schema
from flwr_robust.screening.verdict import ClientVerdict
from flwr_robust.server.interview import MIN_NODES, Fault, Interview
from flwr_robust.server.methods.base import AdmittingMethod, Inquiry, Method
from flwr_robust.server.policy import EXCLUDED, Policy
from flwr_robust.server.privacy import Intake, OpenIntake, Privacy
from flwr_robust.server.removals import Removals


class Record(BaseModel):
    """All that screening knows, and all that a checkpoint holds of it."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    version: Literal[1] = 1
    method: str
    seed: int
    rounds: int = 0
    delta: float | None = None
    """Set if screening is private."""
    spent: dict[str, float] = {}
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
    privacy: Privacy | None
    interview: Interview
    save: Callable[[], None]
    _barred: dict[str, ClientVerdict] = field(default_factory=dict)

    @property
    def _intake(self) -> Intake:
        return self.privacy or OpenIntake()

    def screen(self, nodes: Collection[str]) -> None:
        """Judge every node against the others."""
        descriptions = self._introduce(nodes)
        self._enter(nodes, descriptions, self._compare(descriptions))

    def admit(self, newcomers: Collection[str], trusted: Collection[str]) -> None:
        """Judge `newcomers`, leaving the judgements of all others as they are."""
        method = self.method if isinstance(self.method, AdmittingMethod) else None
        schema = self.record.data if method else None
        descriptions = self._introduce(newcomers, schema_known=schema is not None)
        sound = self._sound(descriptions)
        if not sound:
            findings = Findings({}, self.record.threshold)
        elif method and schema and self._fit(schema, sound):
            findings = method.admit(self._inquiry(schema, sound, self.record.memory))
        else:
            findings = self._compare(descriptions | self._introduce(trusted))
        self._enter(newcomers, descriptions, findings, warnings=self.record.warnings)

    def _fit(self, schema: Schema, newcomers: dict[str, Outline]) -> bool:
        """Whether to keep the schema. Under privacy, a misfit is not worth everyone's budget."""
        misfits = [
            node for node, data in newcomers.items() if not self._intake.covers(schema, data)
        ]
        if self.privacy:
            fault = Fault("removed", "Its samples' shape or `features` module is not the others'.")
            self.interview.faults |= dict.fromkeys(misfits, fault)
        return self.privacy is not None or not misfits

    def _introduce(self, nodes: Iterable[str], *, schema_known: bool = False) -> dict[str, Outline]:
        """Ask for descriptions, and bar the nodes that need no further screening."""
        request = self._intake.request(schema_known=schema_known)
        replies = self.interview.ask(dict.fromkeys(nodes, request))
        removals = Removals(self.policy.apply(self.record.clients.values()))
        for node, reply in replies.items():
            self.interview.names[node] = reply.name
            if self.policy.excludes(node, reply.name):  # judged only if the exclusion is lifted
                self._barred[node] = ClientVerdict(id=node, status="unscreened", reason=EXCLUDED)
            elif earlier := removals.recognise(node, reply.name, reply.data.fingerprint):
                self._barred[node] = earlier
        return {node: reply.data for node, reply in replies.items()}

    def _sound(self, descriptions: dict[str, Outline]) -> dict[str, Outline]:
        skipped = self.interview.faults.keys() | self._barred.keys()
        names = self.interview.names  # they settle the order only where fingerprints do not
        ordered = sorted(
            descriptions.items(), key=lambda item: (item[1].fingerprint, names[item[0]])
        )
        return {node: description for node, description in ordered if node not in skipped}

    def _compare(self, descriptions: dict[str, Outline]) -> Findings:
        def require_quorum() -> None:
            usable = len(self._sound(descriptions))
            faults = self.interview.faults.values()
            silent = sum(fault.status == "unscreened" for fault in faults)
            self.interview.require_quorum(usable, silent)

        require_quorum()
        try:
            schema, misfits = self._intake.agree(self._sound(descriptions))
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
        self, schema: Schema, descriptions: dict[str, Outline], memory: dict[str, Any]
    ) -> Inquiry:
        return Inquiry(
            self.interview, schema, descriptions, self.record.seed, memory, self.save, self.privacy
        )

    def _enter(
        self,
        nodes: Iterable[str],
        descriptions: dict[str, Outline],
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
        if len(self.interview.faults) > len(findings.clients) >= MIN_NODES - 1:
            warnings += ("Most nodes could not be screened, so the rest may not be typical.",)
        self.record.warnings = tuple(dict.fromkeys(warnings + findings.warnings))

    def _judgement(self, node: str, data: Outline | None, findings: Findings) -> ClientVerdict:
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
