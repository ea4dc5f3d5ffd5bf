"""What screening could have seen: the least share of wrong labels that it would catch."""

from collections.abc import Callable

import numpy as np

from flwr_robust.methods.base import Finding
from flwr_robust.schema import Array
from flwr_robust.verdict import UNJUDGED, Reason

POWER_MARGIN = 1.2816
"""A statistic exceeds its mean less this many standard deviations nine times in ten."""

CLEAR = Reason(
    "ordinary", "Nothing stands out, as it would if {share:.0%} of its labels were wrong."
)
RARE_CLASSES = "too few other clients hold its classes; check that all spell their labels alike"
WEAK_SIGNAL = "it has too few samples for how little the inputs tell of the labels"


def least_share(caught: Callable[[Array], Array], clients: int) -> Array:
    """Return for each client the least share, in whole percent, that is `caught`, or else NaN."""
    low, high = np.zeros(clients), np.full(clients, 100.0)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        passed = caught(middle / 100)
        low, high = np.where(passed, low, middle), np.where(passed, middle, high)
    return np.where(caught(high / 100), high / 100, np.nan)


def cleared(score: float, detectable: float, cause: str = WEAK_SIGNAL) -> Finding:
    """Return the finding for a client that does not stand out. `cause` explains a NaN."""
    if np.isnan(detectable):
        return Finding(False, score, UNJUDGED.of(cause=cause))
    return Finding(False, score, CLEAR.of(share=detectable), detectable=detectable)
