"""The server's side of `linear`: learn, score, judge and clean. docs/method.md explains it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from pydantic import field_validator

from flwr_robust.checks import CHECKS
from flwr_robust.checks.base import Check, Judging, Reference
from flwr_robust.checks.labels import RARE_CLASSES
from flwr_robust.errors import SettingsError
from flwr_robust.methods.base import AdmittingMethod, Findings, Session, State
from flwr_robust.methods.linear.learning import LEARNING_SHARE, Roles, learn
from flwr_robust.methods.linear.messages import Clean, Model, Score, Scores
from flwr_robust.methods.linear.views import checks_for, schema_for, split, views_of
from flwr_robust.protocol import masks
from flwr_robust.protocol.cleaning import MOST_DROPPED
from flwr_robust.protocol.cohorts import cap_of, choose
from flwr_robust.protocol.describe import FEWEST_RECORDS
from flwr_robust.protocol.totals import Arrays
from flwr_robust.verdict import CLEANED, REVIEW, UNJUDGED, Finding, Reason

THRESHOLD = 1.0
CAPPED = Reason(
    "capped", "{cause} It still trains, as the cap on removals, max_removed, was reached."
)
UNFINISHED = Reason("failed", "It did not finish cleaning, and will be asked again. {cause}")
TOO_SMALL = UNJUDGED.of(
    cause=f"it has under {FEWEST_RECORDS} samples, too few to test without revealing them"
)
TOO_MANY_CLASSES = UNJUDGED.of(
    cause="there are too many classes; pass `features` that are narrower"
)
NO_TRIGGERS = (
    "With so many classes, some checks were left out, and triggers may go unseen. Pass `features` "
    "that are narrower."
)
INDISTINCT = "It was not cleaned, as its wrong samples cannot be told from the sound ones."
NOT_SINGLED_OUT = (
    "It was not cleaned, as over half of its samples are suspect, or no single one is."
)
STILL_SUSPECT = "It did not pass without its most suspect samples either."


class LinearState(State):
    """All that late nodes are judged by. It is made of noisy totals and of scores alone."""

    models: dict[str, Model]
    standards: dict[str, Arrays]

    @field_validator("standards")
    @classmethod
    def _registered(cls, standards: dict[str, Arrays]) -> dict[str, Arrays]:
        if {split(name)[0] for name in standards} - CHECKS.keys():
            raise ValueError("a check is no longer registered")
        return standards


@dataclass(frozen=True, kw_only=True)
class Linear(AdmittingMethod[LinearState]):
    """Has each client score its samples with what the other clients' totals teach.

    It needs no clean data and no count of attackers, and removes nobody if nobody stands out.

    Args:
        false_removal_rate: For each check, the nominal chance that a clean federation loses a
            client to it. Under attack, it is the nominal limit on the share of honest clients
            among the removed.
        max_removed: The largest share of the clients that one screening may remove. If more
            stand out, the least suspect of them are kept and the verdict carries a warning.

    Example:
        >>> from flwr_robust import Linear, RobustFedAvg
        >>> strategy = RobustFedAvg(method=Linear(false_removal_rate=0.001))
    """

    name = "linear"
    state_type = LinearState
    cleans = any_task = True

    false_removal_rate: float = 0.01
    max_removed: float = 0.49

    def __post_init__(self) -> None:
        if not 0 < self.false_removal_rate < 0.5:
            raise SettingsError("false_removal_rate must lie between 0 and 0.5, such as 0.01")
        if not 0 <= self.max_removed <= 1:
            raise SettingsError("max_removed must be a share from 0 to 1, such as 0.3")

    def screen(self, session: Session, saved: LinearState | None) -> Findings:
        schema, private = session.schema, session.private
        nodes = choose({node: session.participants[node] for node in session.nodes})
        learnable = len(schema.labels) > 1 and len(nodes) >= masks.FEWEST
        checks = checks_for(schema, private=private) if learnable else {}
        cap = cap_of(session.participants[node] for node in nodes or session.nodes)
        roles = Roles(Reference(schema, nodes, private), cap)
        models = learn(session, checks, roles)

        replies = self._ask(session, roles, models)
        session.require_quorum()
        standards = {
            name: check.calibrate(
                models[name].arrays, _stacked(replies, name), self._judging(session, name)
            )
            for name, check in checks.items()
        }
        state = LinearState(models=models, standards=standards)
        findings = self._capped(self._conclude(session, roles, state, replies), state)
        reaches = (c.reach(standards[n], schema_for(n, schema)) for n, c in checks.items())
        by_kind = {reach.kind: reach for reach in reaches if reach}
        findings = replace(findings, triggers=tuple(by_kind.values()))
        few = replace(schema, labels=schema.labels[:2])
        if checks and checks_for(few, private=private).keys() - checks.keys():
            return replace(findings, warnings=(*findings.warnings, NO_TRIGGERS))
        return findings

    def admit(self, session: Session, state: LinearState) -> Findings:
        """Late nodes only score their records. They sway neither the models nor the standards."""
        roles = Roles(Reference(session.schema, []), 1)
        replies = self._ask(session, roles, state.models)
        return Findings(self._conclude(session, roles, state, replies), THRESHOLD)

    def _ask(self, session: Session, roles: Roles, models: dict[str, Model]) -> dict[str, Scores]:
        release = session.release(1 - LEARNING_SHARE)
        request = Score(reading=roles.outside, models=models, release=release)
        return session.ask_each(roles.address(request, session.nodes))

    def _judging(self, session: Session, check: str) -> Judging:
        release, schema = session.release(1 - LEARNING_SHARE), session.schema
        rate = self.false_removal_rate / len(views_of(schema))
        return Judging(schema_for(check, schema), rate, release.sigma if release else 0)

    def _judge(
        self, session: Session, state: LinearState, replies: Mapping[str, Scores]
    ) -> dict[str, dict[str, Finding]]:
        """Return each node's findings by check."""
        found: dict[str, dict[str, Finding]] = {node: {} for node in replies}
        tainted = (c for name, own in state.standards.items() for c in _check(name).tainted(own))
        names = frozenset(session.schema.labels[c] for c in tainted)
        for name, standard in state.standards.items() if replies else ():
            judging = replace(self._judging(session, name), tainted=names)
            findings = _check(name).judge(standard, _stacked(replies, name), judging)
            for own, finding in zip(found.values(), findings, strict=True):
                own[name] = finding
        return found

    def _conclude(
        self, session: Session, roles: Roles, state: LinearState, replies: Mapping[str, Scores]
    ) -> dict[str, Finding]:
        """Judge the nodes, have those clean that can, and keep them if what remains passes."""
        found = self._judge(session, state, replies)
        findings = {node: _gravest(own, session, node) for node, own in found.items()}
        cleaners = {node: own for node, own in found.items() if session.cleans(node)}
        requests = _cleaning(session, roles, state, cleaners, lambda each: each.cleanable)
        answered = session.try_each(requests)
        for node in requests.keys() - answered.keys():
            if findings[node].removed:
                session.reject(node, UNFINISHED.of(cause=findings[node].reason))
        remainders = {
            node: reply
            for node, reply in answered.items()
            if replies[node].dropped < reply.dropped
            and reply.dropped
            <= replies[node].dropped + MOST_DROPPED * session.participants[node].examples
        }
        for node, finding in findings.items():
            if finding.removed and session.cleans(node):
                why = NOT_SINGLED_OUT if node in answered else INDISTINCT
                why = STILL_SUSPECT if node in remainders else why
                reason = replace(finding.reason, template=f"{finding.reason.template} {why}")
                findings[node] = replace(finding, reason=reason)
        for node, own in self._judge(session, state, remainders).items():
            before, after = _gravest(found[node], session, node), _gravest(own, session, node)
            dropped = remainders[node].dropped
            unjudged = after.reason.code == UNJUDGED.code
            if not after.removed and not (unjudged and before.removed):
                cleaned = CLEANED.of(count=dropped, cause=before.reason.details.get("finding", ""))
                reason = after.reason if unjudged or after.reason.code == REVIEW.code else cleaned
                after = replace(
                    after, reason=reason, classes=before.classes, trigger=before.trigger
                )
                findings[node] = replace(after, dropped=dropped)
            elif not before.removed:
                findings[node] = replace(before, dropped=dropped)
        removed = {node: own for node, own in found.items() if findings[node].removed}
        session.enclose(_cleaning(session, roles, state, removed, lambda each: each.removed))
        return findings

    def _capped(self, findings: dict[str, Finding], state: LinearState) -> Findings:
        """Remove only the most suspect, up to the cap. Clients with equal scores share a fate."""
        cap = int(self.max_removed * len(findings) + 1e-9)
        scores = sorted((found.score for found in findings.values() if found.removed), reverse=True)
        if len(scores) <= cap:
            return Findings(findings, THRESHOLD, (), state)
        spared = {
            node: replace(found, removed=False, reason=CAPPED.of(cause=found.reason))
            for node, found in findings.items()
            if found.removed and found.score <= scores[cap]
        }
        warning = (
            f"The cap of {cap} removals was reached: {len(spared)} suspect clients still train. "
            "Inspect them, then exclude them or raise max_removed."
        )
        return Findings(findings | spared, THRESHOLD, (warning,), state)


def _check(name: str) -> Check:
    return CHECKS[split(name)[0]]


def _stacked(replies: Mapping[str, Scores], check: str) -> np.ndarray:
    return np.array([reply.scores[check] for reply in replies.values()], float)


def _gravest(found: Mapping[str, Finding], session: Session, node: str) -> Finding:
    """Return the finding that matters most, with the highest score and both coordinates."""
    if 0 < session.participants[node].examples < FEWEST_RECORDS:
        return Finding(False, 0, TOO_SMALL)
    if not found:
        rare = len(session.schema.labels) < 2
        return Finding(False, 0, UNJUDGED.of(cause=RARE_CLASSES) if rare else TOO_MANY_CLASSES)
    position = [0.0, 0.0]
    for name, finding in found.items():
        position[_check(name).axis] = max(position[_check(name).axis], finding.score)

    def gravity(name: str) -> tuple[bool, bool, int, float]:
        """Rank removals first, then reviews. Among those a trigger explains more than labels do.

        If nothing was found, report the label check, in the view with the least `detectable`.
        """
        finding, place = found[name], [*CHECKS].index(split(name)[0])
        doubtful = finding.removed or finding.reason.code == REVIEW.code
        return finding.removed, doubtful, place if doubtful else -place, -(finding.detectable or 9)

    gravest = found[max(found, key=gravity)]
    gravest = replace(gravest, partial=any(finding.partial for finding in found.values()))
    return replace(gravest, score=max(position), position=(position[0], position[1]))


def _cleaning(
    session: Session,
    roles: Roles,
    state: LinearState,
    found: Mapping[str, Mapping[str, Finding]],
    counts: Callable[[Finding], bool],
) -> dict[str, Clean]:
    """Return a request for each node's suspects under the checks whose finding `counts`."""
    groups: dict[tuple[str, ...], list[str]] = {}
    for node, own in found.items():
        if names := tuple(name for name, finding in own.items() if counts(finding)):
            groups.setdefault(names, []).append(node)
    requests: dict[str, Clean] = {}
    for names, nodes in groups.items():
        request = Clean(
            reading=roles.outside,
            models=state.models,
            standards={name: state.standards[name] for name in names},
            release=session.release(1 - LEARNING_SHARE),
        )
        requests |= roles.address(request, nodes)
    return requests
