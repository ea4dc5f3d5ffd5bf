"""The panel: the clients who define what is ordinary, and against whom all are judged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from flwr_robust.screening.arrays import Array
from flwr_robust.screening.findings import Finding
from flwr_robust.screening.linear.cells import Cells, Summary
from flwr_robust.screening.linear.evidence import weigh
from flwr_robust.screening.linear.projections import project
from flwr_robust.screening.linear.reasons import explain

SEATS = 500
PASSES = 4
SUSPECT = 0.65
GUEST_CELLS = 30_000


@dataclass(frozen=True, eq=False)
class Panel:
    """Up to `SEATS` clients, poisoned ones included, and how far each is trusted."""

    cells: Cells
    trust: Array

    def judge(
        self, guests: Sequence[Summary], labels: Sequence[str], rate: float
    ) -> Iterator[Finding]:
        """Judge clients who have no say, neither in the panel's scores nor in each other's."""
        step = max(1, GUEST_CELLS * len(guests) // max(1, sum(len(g.classes) for g in guests)))
        for start in range(0, len(guests), step):
            cells = self.cells + Cells.of(guests[start : start + step])
            trust = np.pad(self.trust, (0, cells.clients - len(self.trust)))
            yield from _findings(cells, trust, labels, rate)[len(self.trust) :]


def screen(
    summaries: Mapping[str, Summary], labels: Sequence[str], rate: float
) -> tuple[dict[str, Finding], Panel]:
    """Judge all clients. In a large federation an even sample of them sits on the panel."""
    nodes = sorted(summaries, key=lambda node: Cells.of([summaries[node]]).keys[0])
    seats = np.linspace(0, len(nodes) - 1, min(SEATS, len(nodes))).round().astype(int)
    seated = [nodes[seat] for seat in seats]
    cells = Cells.of([summaries[node] for node in seated])

    trust = np.ones(len(seated))
    for remaining in reversed(range(PASSES)):
        findings = _findings(cells, trust, labels, rate)
        revised = _trust(np.array([finding.score for finding in findings]))
        if not remaining or np.array_equal(revised == 1, trust == 1):
            break
        trust = revised

    panel, judged = Panel(cells, trust), dict(zip(seated, findings, strict=True))
    rest = [node for node in nodes if node not in judged]
    judged.update(zip(rest, panel.judge([summaries[n] for n in rest], labels, rate), strict=True))
    return judged, panel


def _trust(scores: Array) -> Array:
    """Set suspects aside well before they would be removed, but never more than half."""
    bar = max(SUSPECT, np.median(scores))
    return np.asarray(np.clip((bar / np.maximum(scores, bar)) ** 8, 1e-6, 1))


def _findings(cells: Cells, trust: Array, labels: Sequence[str], rate: float) -> list[Finding]:
    projections = project(cells, trust)
    if not projections.trust.any():
        return explain(projections, {}, cells.clients, labels)
    evidence = weigh(projections, cells.clients, rate)
    return explain(projections, evidence, cells.clients, labels)
