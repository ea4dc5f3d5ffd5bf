"""What `linear` becomes under a privacy budget."""

from dataclasses import dataclass

import numpy as np

from flwr_robust.methods.base import Findings, Session, State
from flwr_robust.methods.linear.options import THRESHOLD, LinearOptions
from flwr_robust.methods.linear.private.findings import findings
from flwr_robust.methods.linear.private.messages import Classify, Pool
from flwr_robust.methods.linear.private.power import Evidence
from flwr_robust.methods.linear.private.statistics import (
    ErrorRates,
    Tallies,
    class_means,
    nearest_mean,
)
from flwr_robust.schema import Array

POOL_SHARE = 0.45


class PrivateState(State):
    """The classifier's class means, and its error rates at ordinary clients."""

    means: Array
    norm: ErrorRates
    evidence: Evidence | None = None
    """Older checkpoints lack it. Asking the nodes again would cost them budget."""


@dataclass(frozen=True, kw_only=True)
class PrivateLinear(LinearOptions[PrivateState]):
    """Pools noisy class means into a classifier, then asks each client for its error rate."""

    state_type = PrivateState

    def screen(self, session: Session, saved: PrivateState | None) -> Findings:
        release = session.release(POOL_SHARE, still_to_come=1 - POOL_SHARE)
        assert release is not None
        replies = session.ask(Pool(data=session.schema, seed=session.seed, release=release))
        session.require_quorum()
        counts = np.array([reply.counts for reply in replies.values()], dtype=float)
        sums = np.array([reply.sums for reply in replies.values()])
        means = class_means(counts, sums).astype(np.float32)

        nodes, tallies = self._tally(session, means)
        session.require_quorum()
        norm = ErrorRates.fit(tallies, self.false_removal_rate)
        evidence = Evidence.of(norm, tallies, means, release.sigma)
        found = findings(norm, evidence, tallies, session.schema.labels)
        state = PrivateState(means=means, norm=norm, evidence=evidence)
        return self.capped(dict(zip(nodes, found, strict=True)), state)

    def admit(self, session: Session, reference: PrivateState) -> Findings:
        nodes, tallies = self._tally(session, reference.means)
        if not nodes:
            return Findings({}, THRESHOLD)
        found = findings(
            reference.norm, reference.evidence, tallies, session.schema.labels, late=True
        )
        return Findings(dict(zip(nodes, found, strict=True)), THRESHOLD)

    def _tally(self, session: Session, means: Array) -> tuple[list[str], Tallies]:
        release = session.release(1 - POOL_SHARE)
        assert release is not None
        request = Classify(
            data=session.schema, seed=session.seed, classifier=nearest_mean(means), release=release
        )
        replies = session.ask(request)
        total = np.array([reply.total for reply in replies.values()], dtype=float)
        by_class = np.array([reply.by_class for reply in replies.values()], dtype=float)
        return list(replies), Tallies(total, by_class, release.sigma)
