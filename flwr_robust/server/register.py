"""Building the verdict from the server's state, and passing it to the archive and the nodes."""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field
from logging import WARNING

from flwr.common import log

from flwr_robust.privacy.accounting import epsilon_of
from flwr_robust.server.archive import Archive
from flwr_robust.server.notes import some
from flwr_robust.server.notices import Notices
from flwr_robust.server.policy import Policy
from flwr_robust.server.questions import Questioner
from flwr_robust.server.sizes import mismatches
from flwr_robust.server.state import Checkpoint, ScreeningState
from flwr_robust.server.transport import Transport
from flwr_robust.verdict import (
    BLIND_SHARE,
    BLIND_SPOT,
    REPORTED_ONLY,
    REVIEW,
    ClientVerdict,
    Reason,
    Verdict,
    unjudged_share,
)

MISSED = REVIEW.of(
    finding="It did not answer when it was to be screened again, so this judgement may be stale.",
    advice="Look for the cause in its log, or exclude it.",
)
TRAINED = (
    "Poison may have trained in {rounds}: screening had passed {nodes}, and now finds otherwise. "
    "Consider training again from the model before round {first}."
)


@dataclass(kw_only=True)
class Register:
    """The verdict is the state's judgements, with marks for review and the operator's overrides."""

    state: ScreeningState
    policy: Policy
    checkpoint: Checkpoint
    archive: Archive
    notices: Notices | None
    report_only: bool
    trained: dict[str, tuple[int, int]]
    """The first and the last round in which each node's update has counted."""
    verdict: Verdict | None = None
    weights: dict[str, int] = field(default_factory=dict)
    """Each trusted node's relative weight."""
    metrics: dict[str, int] = field(default_factory=dict)
    """These are added to each training round's."""
    _marks: dict[str, Reason] = field(default_factory=dict)
    """Why to review each node whose updates count other records than it showed."""

    def __post_init__(self) -> None:
        if self.state.clients:
            self.publish()
            self.save()  # so that a restart needs no `verdict` option

    def enter(
        self,
        screened: Collection[str],
        before: Mapping[str, ClientVerdict],
        server_round: int,
        questioner: Questioner,
    ) -> None:
        """Publish a screening's outcome, log what is new in it, and post the nodes' notices."""
        verdict = self._revise(screened, server_round)
        self.save()
        if not before and (unknown := self.policy.trust - self.state.clients.keys()):
            log(WARNING, "No node has the id %s; `trust` takes ids, not names.", min(unknown))
        if self.notices:
            judged = (c for c in verdict.clients if c.id in screened and c.status != "unscreened")
            reached = (client for client in judged if client.id in questioner.names)
            self.notices.post(reached, questioner.wrapped, questioner.enclosures)

    def note_round(self, server_round: int, counts: Mapping[str, float]) -> None:
        """Note whose updates have counted, and mark those whose counts do not fit their data."""
        for node in counts:
            self.trained[node] = self.trained.get(node, (server_round,))[0], server_round
        found = self._marks | mismatches(counts, self.state.clients)
        if (marks := {node: mark for node, mark in found.items() if mark}) != self._marks:
            self._marks = marks
            self._revise((), server_round)

    def note_overturned(
        self, before: Mapping[str, ClientVerdict], renewed: Collection[str]
    ) -> None:
        """Add a warning if nodes that have trained are now found to have held poison then."""

        def is_overturned(was: ClientVerdict, now: ClientVerdict) -> bool:
            is_worse = now.status == "removed" or (now.dropped and not was.dropped)
            return bool(was.trusted and is_worse and now.fingerprint == was.fingerprint)

        clients = self.state.clients
        trained = [node for node in renewed if node in before and node in self.trained]
        if nodes := [node for node in trained if is_overturned(before[node], clients[node])]:
            firsts, lasts = zip(*(self.trained[node] for node in nodes), strict=True)
            first, last = min(firsts), max(lasts)
            rounds = f"round {first}" if first == last else f"rounds {first} to {last}"
            names = some([clients[node].name or node for node in nodes])
            self.state.corrections += (TRAINED.format(rounds=rounds, nodes=names, first=first),)

    def notify(self, transport: Transport, timeout: float) -> None:
        if self.notices:
            self.notices.send(transport, timeout)

    def save(self) -> None:
        self.checkpoint.save("screening", self.state)

    def publish(self, screened: Container[str] = (), server_round: int | None = None) -> Verdict:
        """Rebuild the verdict, the weights and the metrics, and save the verdict."""
        state, most_spent = self.state, max(self.state.spent.values(), default=0)
        marks = dict.fromkeys(state.missed, MISSED) | self._marks
        clients = self.policy.apply(_marked(c, marks.get(c.id)) for c in state.clients.values())
        due = {REPORTED_ONLY: self.report_only, BLIND_SPOT: unjudged_share(clients) >= BLIND_SHARE}
        others = (warning for warning in state.warnings if warning not in due)
        self.verdict = Verdict(
            method=state.method,
            task=state.task,
            seed=state.seed,
            rounds=state.rounds,
            epsilon=epsilon_of(most_spent, state.delta) if state.delta else None,
            delta=state.delta,
            threshold=state.threshold,
            triggers=state.triggers,
            enforced=not self.report_only,
            warnings=(*state.corrections, *filter(due.get, due), *others),
            clients=clients,
        )
        self.weights = self.policy.weights(self.verdict.clients)
        figures = [*self.verdict.counts().items(), ("rounds", state.rounds)]
        self.metrics = {f"screening-{name}": figure for name, figure in figures}
        self.archive.save(self.verdict, screened, server_round)
        return self.verdict

    def _revise(self, screened: Container[str], server_round: int) -> Verdict:
        """Publish, and log the clients whose fate has changed."""
        earlier = self.verdict
        fates = {c.id: (c.status, c.code) for c in earlier.clients} if earlier else {}
        verdict = self.publish(screened, server_round)
        if news := tuple(c for c in verdict.clients if fates.get(c.id) != (c.status, c.code)):
            self.archive.announce(verdict, news, first=not earlier)
        return verdict


def _marked(client: ClientVerdict, mark: Reason | None) -> ClientVerdict:
    if mark is None or not client.trusted:
        return client
    reason = f"{mark} Screening said: {client.reason}"
    return client.model_copy(update={"code": mark.code, "reason": reason})
