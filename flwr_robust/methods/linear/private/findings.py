"""Putting private screening's scores into words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from flwr_robust.methods.base import Finding
from flwr_robust.methods.linear.findings import WRONG_LABELS
from flwr_robust.methods.linear.private.power import SURE, Evidence, detectable
from flwr_robust.methods.linear.private.statistics import ErrorRates, Tallies, client_weights
from flwr_robust.methods.reach import CLEAR, RARE_CLASSES, WEAK_SIGNAL, cleared
from flwr_robust.schema import Array

LABELS_ONLY = replace(CLEAR, template=CLEAR.template + " Private screening tests only labels.")
UNLISTED = "mostly have labels that are not among the federation's classes"

NOISE = "the noise of the privacy budget hides too much; raise screen_epsilon"
SWAYED = "the others have so few samples of some class that its wrong labels would outweigh them"
FEW_CLIENTS = "private screening needs more clients to tell what is usual"
OLD_CHECKPOINT = "the checkpoint does not say what private screening can see; screen all again"
LARGE_THRESHOLD = 4.5
"""About the threshold of a federation of a hundred clients or more, at the default rate."""


def findings(
    norm: ErrorRates,
    evidence: Evidence | None,
    tallies: Tallies,
    labels: Sequence[str],
    *,
    late: bool = False,
) -> list[Finding]:
    """Return a finding for each client. A score above 1 removes it.

    `late` clients had no part in the classifier.
    """
    scores = np.maximum(norm.excess(tallies), 0) / norm.threshold
    rates = np.clip(tallies.total[:, 1] / tallies.sizes, 0, 1)
    surplus = tallies.by_class[:, 1] - tallies.counts * (norm.rate + norm.departures)
    unlisted = _most(tallies.unlisted, tallies)
    shares, causes = np.full(len(scores), np.nan), np.full(len(scores), OLD_CHECKPOINT)
    if evidence:
        weights = client_weights(tallies.sizes) * (not late)
        shares = detectable(norm, evidence, tallies, weights)
        causes = _causes(norm, evidence, tallies, weights)

    def finding(client: int) -> Finding:
        found = cleared(float(scores[client]), float(shares[client]), str(causes[client]))
        if found.score <= 1:
            reason = LABELS_ONLY.of(share=found.detectable) if found.detectable else found.reason
            return replace(found, reason=reason)
        more = f": about {rates[client]:.0%} of all are disputed, against {norm.rate:.0%} usually"
        classes = () if unlisted[client] else (labels[surplus[client].argmax()],)
        what = f"labelled {classes[0]} fit their class worst" if classes else UNLISTED
        reason = WRONG_LABELS.of(confusions=what, more=more)
        return replace(found, removed=True, reason=reason, classes=classes)

    return [finding(client) for client in range(len(scores))]


def _causes(norm: ErrorRates, evidence: Evidence, tallies: Tallies, weights: Array) -> Array:
    """Return why each client could not be judged: the first obstacle whose removal would help."""
    exact, certain = replace(tallies, sigma=0), replace(evidence, noise=0)
    crowd = replace(norm, threshold=min(norm.threshold, LARGE_THRESHOLD))
    rare = tallies.unlisted + tallies.counts[:, ~certain.judged].sum(axis=1)
    hidden = evidence.blurred | (evidence.covered(tallies) <= 0.5)
    obstacles = {
        RARE_CLASSES: _most(rare, tallies),
        NOISE: hidden | (detectable(norm, certain, exact, weights) > 0),
        SWAYED: detectable(norm, certain, exact, 0 * weights) > 0,
        FEW_CLIENTS: detectable(crowd, certain, exact, 0 * weights) > 0,
    }
    return np.select([*obstacles.values()], [*obstacles], WEAK_SIGNAL)


def _most(part: Array, tallies: Tallies) -> Array:
    """Return whether these noisy sums over classes are most of each client's samples."""
    noise = tallies.count_noise * np.sqrt((tallies.by_class.shape[2] + 1) / 2)
    return np.asarray(part > np.maximum(tallies.sizes / 2, SURE * noise))
