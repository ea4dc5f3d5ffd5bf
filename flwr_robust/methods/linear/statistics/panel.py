"""The panel: the clients who define what is ordinary, and against whom all are judged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flwr_robust.methods.base import ORDINARY, Finding
from flwr_robust.methods.linear.messages import WIDTH
from flwr_robust.methods.linear.statistics.cells import Cells, Summary
from flwr_robust.methods.linear.statistics.evidence import (
    Evidence,
    marked,
    mislabelled,
    relabelled,
    strange,
)
from flwr_robust.methods.linear.statistics.projections import Projections, project
from flwr_robust.schema import Array
from flwr_robust.verdict import Reason

SEATS = 500
SUSPECT = 0.65
"""The score past which a client is set aside while the reference is fitted."""
REFITS = 2
SETTLED = 0.04
"""Refitting stops once no more than this share of the panel would change sides."""
ROOM = 2**25
"""The most values in one array of cells by classes, or by features."""
UNTESTED = Finding(
    False,
    0.0,
    Reason("untested", "Too few other clients hold its classes to compare it with them."),
)
MARKED = Reason(
    "shared-pattern",
    "Its samples labelled {named}{more} have a pattern that a few other clients share "
    "and the rest of the class lacks, as a backdoor's trigger would.",
)
STRANGE = Reason(
    "unusual-inputs",
    "Its samples labelled {named}{more} are far from the other clients' of that class.",
)
MISLABELLED = Reason("wrong-labels", "Its samples {listed}{more}.")
NAMED = 3
"""The most classes that a reason names."""


@dataclass(frozen=True, eq=False)
class Panel:
    """Up to `SEATS` clients, poisoned ones included, and how far each is trusted."""

    cells: Cells
    trust: Array

    def judge(
        self, guests: Sequence[Summary], labels: Sequence[str], rate: float
    ) -> Iterator[Finding]:
        """Judge clients who have no say, neither in the panel's scores nor in each other's."""
        step = _clients_at_once(guests, len(labels))
        for start in range(0, len(guests), step):
            cells = self.cells + Cells.of(guests[start : start + step])
            trust = np.pad(self.trust, (0, cells.clients - len(self.trust)))
            yield from _findings(cells, trust, labels, rate)[len(self.trust) :]


def screen(
    summaries: Mapping[str, Summary], labels: Sequence[str], rate: float
) -> tuple[dict[str, Finding], Panel]:
    """Judge all clients. In a large federation an even sample of them sits on the panel."""
    nodes = sorted(summaries, key=lambda node: Cells.of([summaries[node]]).keys[0])
    room = min(SEATS, len(nodes), _clients_at_once([*summaries.values()], len(labels)))
    seats = np.linspace(0, len(nodes) - 1, room).round().astype(int)
    seated = [nodes[seat] for seat in seats]
    cells = Cells.of([summaries[node] for node in seated])

    trust = _trust(_findings(cells, np.ones(len(seated)), labels, rate, rough=True))
    findings = _findings(cells, trust, labels, rate)
    for _ in range(REFITS):
        removed, revised = np.array([finding.removed for finding in findings]), _trust(findings)
        if np.mean((revised == 1) != (trust == 1)) <= SETTLED and all(trust[removed] < 1):
            break
        trust, findings = revised, _findings(cells, revised, labels, rate)

    panel, judged = Panel(cells, trust), dict(zip(seated, findings, strict=True))
    rest = [node for node in nodes if node not in judged]
    judged.update(zip(rest, panel.judge([summaries[n] for n in rest], labels, rate), strict=True))
    return judged, panel


def _clients_at_once(summaries: Sequence[Summary], classes: int) -> int:
    """Return how many such clients fit in `ROOM`, since each cell meets every class."""
    cells = sum(len(summary.classes) for summary in summaries)
    return max(16, ROOM * len(summaries) // max(1, cells * max(classes, WIDTH)))


def _trust(findings: Sequence[Finding]) -> Array:
    """Set suspects aside well before they would be removed, but never more than half."""
    scores = np.array([finding.score for finding in findings])
    bar = max(SUSPECT, np.median(scores))
    return np.asarray(np.clip((bar / np.maximum(scores, bar)) ** 8, 1e-6, 1))


def _findings(
    cells: Cells, trust: Array, labels: Sequence[str], rate: float, *, rough: bool = False
) -> list[Finding]:
    """Run the four tests, which share the `rate` of false removals equally."""
    if (measured := project(cells, trust, rough=rough)) is None:
        return [UNTESTED] * cells.clients
    level = rate / 4
    evidence = {test.__name__: test(measured, level) for test in (mislabelled, marked, strange)}
    pattern = np.maximum(evidence["marked"].scores, evidence["strange"].scores)
    evidence["relabelled"] = relabelled(measured, level, evidence["mislabelled"].scores, pattern)
    return explain(measured, evidence, labels)


def explain(
    cells: Projections, evidence: Mapping[str, Evidence], labels: Sequence[str]
) -> list[Finding]:
    """Return a finding for each client, from the test on which it scored highest."""

    def finding(client: int, rows: range) -> Finding:
        if not rows:
            return UNTESTED
        scores = {test: float(found.scores[client]) for test, found in evidence.items()}
        test = max(scores, key=scores.__getitem__)
        position = (
            max(scores["mislabelled"], scores["relabelled"]),
            max(scores["marked"], scores["strange"]),
        )
        if scores[test] <= 1:
            return Finding(False, scores[test], ORDINARY, position=position)

        z = evidence[test].cells
        ranked = sorted(rows, key=lambda row: -z[row])
        blamed = [row for row in ranked if row == ranked[0] or z[row] > max(3, z[ranked[0]] / 3)]
        classes = tuple(labels[cells.label[row]] for row in blamed)
        likenesses = [labels[cells.toward[row].argmax()] for row in blamed]
        return Finding(True, scores[test], _reason(test, classes, likenesses), classes, position)

    bounds = np.searchsorted(cells.client, np.arange(cells.clients + 1))
    return [finding(client, range(*ends)) for client, ends in enumerate(pairwise(bounds))]


def _reason(test: str, classes: Sequence[str], likenesses: Sequence[str]) -> Reason:
    more = f" ({len(classes)} classes stand out in all)" if len(classes) > NAMED else ""
    named = ", ".join(classes[:NAMED])
    if test in ("marked", "strange"):
        return (MARKED if test == "marked" else STRANGE).of(named=named, more=more)
    pairs = zip(classes[:NAMED], likenesses, strict=False)
    listed = "; those ".join(f"labelled {label} resemble class {like}" for label, like in pairs)
    return MISLABELLED.of(listed=listed, more=more)
