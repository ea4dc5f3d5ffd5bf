"""Noticing a node that trains on other records than it showed, by the count in its updates."""

from collections.abc import Mapping
from statistics import median_low

from flwr_robust.verdict import REVIEW, ClientVerdict, Reason

FAR_MORE = 2
MORE = REVIEW.of(
    finding="It seems to train on far more records than it showed to screening.",
    advice="Have its `data` return all that it trains on. More epochs than the others run would "
    "look the same.",
)
QUARANTINED = REVIEW.of(
    finding="It seems to train on the samples that it set aside.",
    advice="Have it train on what `cleaned` returns, and count those in its updates.",
)


def mismatches(
    counts: Mapping[str, float], clients: Mapping[str, ClientVerdict]
) -> dict[str, Reason | None]:
    """Return what, if anything, is wrong with each node's count in one round's updates.

    Apps count records, batches or records times epochs, so the unit is the median of count over
    size. A count may have been rounded up by one. If all counts are equal though sizes are not,
    they are no measure of size, and nothing is checked.
    """
    sizes = {node: clients[node].examples - clients[node].dropped for node in counts}
    units = {node: counts[node] / size for node, size in sizes.items() if size > 0 < counts[node]}
    shown = {clients[node].examples for node in units}
    if len(units) < 3 or (len(shown) > 1 and len({counts[node] for node in units}) == 1):
        return {}
    unit, exact = median_low(units.values()), len(set(units.values())) <= len(units) / 2 + 1

    def mismatch(node: str) -> Reason | None:
        client, records = clients[node], (counts[node] - 1) / unit
        if records > FAR_MORE * client.examples:
            return MORE
        # Unless most counts are in one exact proportion, only a sizeable quarantine would show.
        shows = client.dropped > (0 if exact else client.examples / 10)
        return QUARANTINED if shows and records > sizes[node] + client.dropped / 2 else None

    return {node: mismatch(node) for node in units}
