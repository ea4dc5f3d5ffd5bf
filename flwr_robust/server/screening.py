"""One screening: of all nodes against each other, or of a few against the reference."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from flwr_robust.errors import SettingsError
from flwr_robust.methods.base import AdmittingMethod, Findings, Method, State
from flwr_robust.protocol.describe import Profile
from flwr_robust.schema import Outline, Schema
from flwr_robust.server.agreement import settle_schema
from flwr_robust.server.notes import UNCLEANED, warnings_of
from flwr_robust.server.policy import Policy, Removals
from flwr_robust.server.questions import Questioner
from flwr_robust.server.state import ScreeningState, Snapshot
from flwr_robust.server.transport import quorum
from flwr_robust.verdict import EXCLUDED, TASKS_WITH_CLASSES, ClientVerdict, Finding

FEW_SCREENED = "Most nodes could not be screened, so the rest may not be typical."


@dataclass
class Screening:
    """Judges `nodes`, and enters the outcome in `state`. Judgements change only if it ends well."""

    nodes: list[str]
    questioner: Questioner
    method: Method
    policy: Policy
    state: ScreeningState
    renewed: set[str] = field(default_factory=set)
    """The nodes whose judgement it has replaced."""
    _barred: dict[str, ClientVerdict] = field(default_factory=dict)
    """Judgements that stand whatever the method finds."""

    def compare(self, *, afresh: bool = False) -> None:
        """Judge every node against the others. Only `afresh` can it undo a removal."""
        self.questioner.enrol = lambda schema: self._enrol(schema, afresh)
        self._introduce(self.nodes, afresh=afresh)
        findings = self._compare(self.nodes)
        self.state.warnings = ()
        self._record(findings)

    def admit(self, trusted: list[str]) -> None:
        """Judge the nodes against the trusted, where possible by a reference they cannot sway."""
        state = self.state
        referable = state.reference is not None or len(trusted) >= self._quorum
        method = self.method if referable and isinstance(self.method, AdmittingMethod) else None
        self._introduce(self.nodes, schema_known=method is not None)
        if not (pending := [n for n in self._usable(self.nodes) if n not in self._barred]):
            return self._record(Findings({}, state.threshold))
        if method is None:
            self._introduce(trusted)
            return self._record(self._compare([*pending, *trusted]))
        if state.reference is None:  # a reused verdict brings none, nor does an outdated state
            self._introduce(trusted)
            self._compare(trusted)
        assert state.reference is not None
        schema = self._settle(pending, state.reference.data)
        session = self.questioner.session(schema, self._outlines(pending))
        findings = method.admit(session, state.reference.state)
        self._record(findings)
        partial = [node for node, finding in findings.clients.items() if finding.partial]
        return state.tenure.note(pending, partial)

    def has_seen(self, node: str, fingerprint: str) -> bool:
        """Whether the node showed the data that had this fingerprint, and perhaps more."""
        data = self.questioner.outlines.get(node)
        return isinstance(data, Profile) and fingerprint in (data.fingerprint, data.grown_from)

    @property
    def _quorum(self) -> int:
        return quorum(self.questioner.expected_nodes)

    def _introduce(
        self, nodes: Iterable[str], *, schema_known: bool = False, afresh: bool = False
    ) -> None:
        questioner, known = self.questioner, schema_known or bool(self.state.unfinished)
        answered = questioner.introduce(nodes, schema_known=known)
        connected = set(questioner.transport.connected())
        removals = Removals(self.policy.apply(self.state.clients.values()), connected, afresh)
        for node in answered:
            name, fingerprint = questioner.names[node], _fingerprint(questioner.outlines[node])
            if cost := self.state.inherited_cost(node, name, connected):
                questioner.spent[node] = questioner.spent.get(node, 0) + cost
            if self.policy.excludes(node, name):  # judged only if the exclusion is lifted
                self._barred[node] = ClientVerdict(id=node, status="unscreened", **EXCLUDED.fields)
            elif earlier := removals.recognise(node, name, fingerprint):
                self._barred[node] = earlier

    def _enrol(self, schema: Schema, afresh: bool) -> dict[str, Outline]:
        newcomers = sorted(set(self.questioner.transport.connected()).difference(self.nodes))
        self.nodes += newcomers
        self._introduce(newcomers, afresh=afresh)
        self._settle(newcomers, schema)
        return self._outlines(newcomers)

    def _usable(self, nodes: Iterable[str]) -> list[str]:
        """Nodes that were removed before take part, or each screening would remove a few more."""
        faults, names = self.questioner.faults, self.questioner.names
        return [n for n in nodes if n not in faults and not self.policy.excludes(n, names[n])]

    def _outlines(self, nodes: Iterable[str]) -> dict[str, Outline]:
        """Return those of the usable nodes, ordered by name."""
        outlines, names = self.questioner.outlines, self.questioner.names
        ordered = sorted(self._usable(nodes), key=lambda n: (len(names[n]), names[n], n))
        return {node: outlines[node] for node in ordered}

    def _settle(self, nodes: Iterable[str], known: Schema | None) -> Schema:
        outlines = self._outlines(nodes)
        return settle_schema(self.questioner, outlines, known, self.method.fewest_records)

    def _compare(self, nodes: Collection[str]) -> Findings:
        """Settle the schema and run the method, going on from where a restart interrupted it."""
        state, questioner, resumed = self.state, self.questioner, self.state.unfinished

        def require_quorum() -> None:
            faults = questioner.faults
            failed = (n for n in nodes if n in faults and faults[n].status == "unscreened")
            questioner.require_majority(len(self._usable(nodes)), questioner.silent(failed))

        def save(progress: State) -> None:
            state.unfinished = Snapshot(data=schema, state=progress)
            questioner.record_spending()

        try:
            require_quorum()
            known, saved = (resumed.data, resumed.state) if resumed else (None, None)
            schema = self._settle(nodes, known)
            require_quorum()
            if schema.task != "classification" and not self.method.any_task:
                raise SettingsError(
                    f"the {self.method.name} method is for classification, not {schema.task}; "
                    "use linear"
                )
            session = questioner.session(schema, self._outlines(nodes), save)
            findings = self.method.screen(session, saved)
            require_quorum()
        finally:
            state.unfinished = None
        state.task, state.triggers, reference = schema.task, findings.triggers, findings.reference
        state.reference = None if reference is None else Snapshot(data=schema, state=reference)
        return findings

    def _record(self, findings: Findings) -> None:
        state, questioner = self.state, self.questioner
        for node in self.nodes:
            client = self._judgement(node, finding := findings.clients.get(node))
            # A node that fails to answer keeps its judgement, unless its data changed or failed.
            if client.status == "unscreened" and state.is_judged(node):
                known = state.clients[node]
                is_same = not client.fingerprint or client.fingerprint == known.fingerprint
                if is_same and not (finding and finding.removed):
                    continue
            state.clients[node] = client
            self.renewed.add(node)
        warnings = state.warnings + findings.warnings
        warnings += warnings_of(questioner.notes, questioner.names)
        if questioner.silent(questioner.faults) > len(findings.clients) >= self._quorum:
            warnings += (FEW_SCREENED,)
        state.threshold, state.warnings = findings.threshold, tuple(dict.fromkeys(warnings))

    def _judgement(self, node: str, finding: Finding | None) -> ClientVerdict:
        questioner = self.questioner
        facts: dict[str, Any] = {"id": node, "name": questioner.names.get(node, "")}
        broken = questioner.cleaners.get(node, 0)
        if data := questioner.outlines.get(node):
            facts |= {"examples": data.examples + broken, "fingerprint": _fingerprint(data)}
            facts["augmented"] = isinstance(data, Profile) and data.augmented
        if barred := self._barred.get(node):
            return barred.model_copy(update=facts)
        if fault := questioner.faults.get(node):
            return ClientVerdict(**facts, **fault.reason.fields, status=fault.status)
        assert finding is not None
        if finding.removed and node in questioner.cleaners and not questioner.clean:
            questioner.notes[node].append(UNCLEANED)
        notes = (note.sentence for note in questioner.notes[node])
        return ClientVerdict(
            **facts,
            code=finding.reason.code,
            reason=" ".join((str(finding.reason), *notes)),
            status="removed" if finding.removed else "trusted",
            score=finding.score,
            classes=finding.classes if self.state.task in TASKS_WITH_CLASSES else (),
            trigger=finding.trigger,
            position=finding.position,
            detectable=finding.detectable,
            dropped=0 if finding.removed else finding.dropped or broken,
        )


def _fingerprint(data: Outline) -> str:
    """Under a privacy budget there is none."""
    return data.fingerprint if isinstance(data, Profile) else ""
