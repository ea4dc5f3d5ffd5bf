"""Having the clients that stand out quarantine their suspects, and judging what remains."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from flwr_robust.methods.base import Finding, Session
from flwr_robust.methods.linear.findings import PATTERN, WRONG_LABELS
from flwr_robust.methods.linear.messages import Clean, Score, Tally
from flwr_robust.protocol.cleaning import MOST_DROPPED
from flwr_robust.verdict import CLEANED, Reason

PASSES = 3
"""Each pass cleans what stands out most, as a client may have wrong labels and several triggers."""


def clean(
    session: Session,
    found: Mapping[str, Finding],
    asked: Mapping[str, Score],
    tallies: Mapping[str, Tally],
    judge: Callable[[Mapping[str, Tally]], dict[str, Finding]],
) -> dict[str, Finding]:
    """Return the findings, in which a client whose remainder passes is kept after all."""
    findings, dropped = dict(found), dict.fromkeys(found, 0)
    latest = {node: found[node] for node in found if found[node].removed and session.cleans(node)}
    for node in latest:
        findings[node] = replace(found[node], reason=_unmended(found[node].reason))
    for _ in range(PASSES):
        requests = {
            node: Clean(
                score=asked[node],
                carrying=[session.schema.labels.index(label) for label in finding.classes]
                if finding.reason.code == PATTERN.code
                else [],
            )
            for node, finding in latest.items()
            if finding.removed and finding.reason.code in (PATTERN.code, WRONG_LABELS.code)
        }
        remainders = {}
        for node, reply in session.try_each(requests).items():
            within = reply.tally.counts.sum() >= (1 - MOST_DROPPED) * tallies[node].counts.sum()
            if within and dropped[node] < reply.dropped <= session.participants[node].examples:
                dropped[node] = reply.dropped
                remainders[node] = reply.tally.model_copy(update={"content": tallies[node].content})
        latest = judge(remainders) if remainders else {}
        for node, finding in latest.items():
            if not finding.removed and finding.detectable:
                first = found[node]
                reason = CLEANED.of(count=dropped[node], cause=first.reason)
                findings[node] = replace(
                    finding, reason=reason, classes=first.classes, dropped=dropped[node]
                )
    return findings


def _unmended(reason: Reason) -> Reason:
    return replace(reason, template=f"{reason.template} Cleaning could not mend that.")
