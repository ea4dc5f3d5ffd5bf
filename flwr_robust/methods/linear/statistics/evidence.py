"""What the tests have in common.

A test scores each client, and a score above 1 removes it. To pass 1, a deviation must be both
significant and large: given enough samples, any difference between honest clients is significant.
"""

from dataclasses import dataclass

import numpy as np

from flwr_robust.methods.linear.statistics.projections import Projections
from flwr_robust.schema import Array

TAIL = 1.3
"""Raises the threshold of a statistic that one odd but honest sample can dominate."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """A test's score for each client, and a z-score for each cell to say where it came from."""

    scores: Array
    cells: Array


def style_allowance(cells: Projections) -> float:
    """Raise a threshold where honest clients have styles, since some styles are rare and extreme.

    They do if their differences take over a quarter off a cell's size. Few clients cannot show it.
    """
    kept = np.median((cells.precision / cells.size)[cells.trust > 0])
    return 1.4 if kept < 0.75 and cells.members.sum() >= 30 else 1.0


def deviation(values: Array) -> Array:
    """Return a robust standard deviation, along the first axis, of values centred on zero."""
    return np.asarray(1.4826 * np.median(np.abs(values), axis=0) + 1e-12)
