"""How much each trusted client counts in the average."""

from collections.abc import Sequence
from statistics import median_low
from typing import Literal, get_args

from flwr_robust.errors import SettingsError

Weighting = Literal["capped", "equal", "examples"]


def training_weights(sizes: Sequence[int], weighting: Weighting = "capped") -> list[int]:
    """Return a relative weight for each client, given its number of examples.

    `capped` counts examples up to twice the median, so that size alone cannot buy the average.
    """
    if weighting not in get_args(Weighting):
        raise SettingsError(f"unknown weighting {weighting!r}; choose from {get_args(Weighting)}")
    if weighting == "equal":
        return [1] * len(sizes)
    if weighting == "examples" or not sizes:
        return list(sizes)
    cap = 2 * median_low(sizes)
    return [min(size, cap) for size in sizes]
