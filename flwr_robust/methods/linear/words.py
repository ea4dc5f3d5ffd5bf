"""Patterns in wide rows, such as texts: a few columns that a few clients overuse in one class.

Among thousands of sparse columns, an eigenvector would drown in the rest.
"""

import numpy as np
from scipy import special

from flwr_robust.data.node_data import CLIP
from flwr_robust.schema import Array

_STEPS = 4
_FIRST_WORDS = 8


def occurrences(means: Array, counts: Array) -> Array:
    """Return about how many samples of each group have each word. Common words count for less."""
    return np.asarray((means - means.min(axis=0)) * counts[:, None] / np.arcsinh(CLIP), "f")


def overused(seen: Array, sizes: Array, elsewhere: Array) -> Array | None:
    """Return a unit direction of the words that some clients share, and the others lack.

    `seen` has each client's occurrences among its `sizes` samples of one class, and `elsewhere`
    each word's rate in the other classes. From each client in turn, the search alternates between
    a set of clients and their words, by Poisson's likelihood ratio. A word or a client must repay
    the log of how many there were to choose from.
    """
    clients, width = seen.shape
    members = np.eye(clients, dtype=np.float32)
    for step in range(_STEPS):
        inside, size = members @ seen, (members @ sizes)[:, None]
        rest = (seen.sum(axis=0) - inside + 0.5).clip(0.5) / (sizes.sum() - size + 1)
        usual = np.maximum(rest, elsewhere)
        rate = np.maximum(inside / size, usual)
        gains = size * special.kl_div(rate, usual)
        # One client alone shows too little, so its best words are tried whatever they gain.
        least = np.log(width) if step else np.sort(gains)[:, -_FIRST_WORDS, None]
        weights = np.log(rate / usual) * (gains > least)
        if step < _STEPS - 1:
            excess = ((rate - usual) * (weights > 0)).sum(axis=1, keepdims=True)
            members = np.float32((weights @ seen.T > excess * sizes) | np.eye(clients, dtype=bool))
    profit = np.maximum(gains - least, 0).sum(axis=1) - members.sum(axis=1) * np.log(clients)
    best = weights[profit.argmax()]
    return np.asarray(best / np.linalg.norm(best), "f") if profit.max() > 0 else None
