"""What `linear` becomes under a privacy budget."""

from dataclasses import dataclass

import numpy as np

from flwr_robust.methods.base import Findings, Session, State
from flwr_robust.methods.linear.options import THRESHOLD, LinearOptions
from flwr_robust.methods.linear.private.messages import Classify, Pool
from flwr_robust.methods.linear.private.statistics import ErrorRates, Tallies, class_means
from flwr_robust.schema import Array

POOL_SHARE = 0.45


class PrivateState(State):
    """The classifier's class means, and its error rates at ordinary clients."""

    means: Array
    norm: ErrorRates


@dataclass(frozen=True, kw_only=True)
class PrivateLinear(LinearOptions[PrivateState]):
    """Pools noisy class means into a classifier, then asks each client for its error rate."""

    state_type = PrivateState

    def screen(self, session: Session, saved: PrivateState | None) -> Findings:
        release = session.release(POOL_SHARE, still_to_come=1 - POOL_SHARE)
        replies = session.ask(Pool(data=session.schema, seed=session.seed, release=release))
        session.require_quorum()
        counts = np.array([reply.counts for reply in replies.values()], dtype=float)
        sums = np.array([reply.sums for reply in replies.values()])
        means = class_means(counts, sums).astype(np.float32)

        nodes, tallies = self._tally(session, means)
        session.require_quorum()
        norm = ErrorRates.fit(tallies, self.false_removal_rate)
        findings = dict(zip(nodes, norm.judge(tallies, session.schema.labels), strict=True))
        return self.capped(findings, PrivateState(means=means, norm=norm))

    def admit(self, session: Session, reference: PrivateState) -> Findings:
        nodes, tallies = self._tally(session, reference.means)
        findings = reference.norm.judge(tallies, session.schema.labels) if nodes else []
        return Findings(dict(zip(nodes, findings, strict=True)), THRESHOLD)

    def _tally(self, session: Session, means: Array) -> tuple[list[str], Tallies]:
        release = session.release(1 - POOL_SHARE)
        assert release is not None
        request = Classify(data=session.schema, seed=session.seed, means=means, release=release)
        replies = session.ask(request)
        total = np.array([reply.total for reply in replies.values()], dtype=float)
        by_class = np.array([reply.by_class for reply in replies.values()], dtype=float)
        return list(replies), Tallies(total, by_class, release.sigma)
