"""What `linear` becomes under a privacy budget."""

from dataclasses import dataclass

import numpy as np

from flwr_robust.protocol.private import Classify, Pool
from flwr_robust.screening.findings import Findings
from flwr_robust.screening.private.disputes import Norm, Tallies, class_means
from flwr_robust.server.methods.base import Inquiry
from flwr_robust.server.methods.linear import THRESHOLD, Linear, capped

POOL_SHARE = 0.45


@dataclass(frozen=True, kw_only=True)
class PrivateLinear(Linear):
    """Pools noisy class means into a classifier, then asks how often it disputes each client."""

    def screen(self, inquiry: Inquiry) -> Findings:
        release = inquiry.release(POOL_SHARE, still_to_come=1 - POOL_SHARE)
        replies = inquiry.ask(Pool(data=inquiry.schema, seed=inquiry.seed, release=release))
        inquiry.require_quorum()
        counts = np.array([reply.counts for reply in replies.values()], dtype=float)
        sums = np.array([reply.sums for reply in replies.values()])
        inquiry.memory["means"] = class_means(counts, sums).astype(np.float32)

        nodes, tallies = self._tally(inquiry)
        inquiry.require_quorum()
        norm = Norm.fit(tallies, self.false_removal_rate)
        inquiry.memory["norm"] = vars(norm)
        findings = dict(zip(nodes, norm.judge(tallies, inquiry.schema.labels), strict=True))
        return capped(findings, int(self.max_removed * len(findings) + 1e-9))

    def admit(self, inquiry: Inquiry) -> Findings:
        nodes, tallies = self._tally(inquiry)
        norm = Norm(**inquiry.memory["norm"])
        findings = norm.judge(tallies, inquiry.schema.labels) if nodes else []
        return Findings(dict(zip(nodes, findings, strict=True)), THRESHOLD)

    def _tally(self, inquiry: Inquiry) -> tuple[list[str], Tallies]:
        release, means = inquiry.release(1 - POOL_SHARE), inquiry.memory["means"]
        assert release is not None
        request = Classify(data=inquiry.schema, seed=inquiry.seed, means=means, release=release)
        replies = inquiry.ask(request)
        total = np.array([reply.total for reply in replies.values()], dtype=float)
        by_class = np.array([reply.by_class for reply in replies.values()], dtype=float)
        return list(replies), Tallies(total, by_class, release.sigma)
