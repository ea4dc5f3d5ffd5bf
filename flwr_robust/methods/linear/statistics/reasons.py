"""Putting the evidence about each client into words."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from flwr_robust.methods.base import ORDINARY, Finding
from flwr_robust.methods.linear.statistics.evidence import Evidence
from flwr_robust.methods.linear.statistics.projections import Projections
from flwr_robust.verdict import Reason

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
