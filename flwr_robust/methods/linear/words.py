"""Fitting the discriminator to wide rows, such as texts, one column at a time.

Among thousands of sparse columns, a covariance or an eigenvector would be mostly noise.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from flwr_robust.data.node_data import CLIP
from flwr_robust.methods.linear.discriminator import Classifier
from flwr_robust.schema import Array

_STEPS = 4
_FIRST_WORDS = 8


class Usage(NamedTuple):
    """How often each client has each word, among so many samples."""

    seen: Array
    sizes: Array


def fit_classifier(means: Array, error: Array, residuals: Array) -> Classifier:
    """Diagonal discriminant analysis. The squares of the `residuals` sum to the variances.

    Each column's class means are shrunk by how much of their spread is noise (James and Stein).
    """
    known, variance = error > 0, np.sum(residuals**2, axis=0, dtype=float)
    worth = known / np.where(known, error, 1)
    centre = worth @ means / worth.sum()
    offsets = (means - centre) * known[:, None]
    noise = variance * max(known.sum() - 3, 0)
    offsets *= np.maximum(1 - noise / (worth @ offsets**2 + 1e-12), 0)
    rows = offsets / (variance + variance.mean() + 1e-6)
    bias = -np.sum((centre + offsets / 2) * rows, axis=1)
    return Classifier.scaled(rows, bias, known, np.sum((residuals @ rows.T.astype("f")) ** 2, 0))


def occurrences(means: Array, counts: Array) -> Array:
    """Return about how many samples of each group have each word. Common words count for less."""
    return np.asarray((means - means.min(axis=0)) * counts[:, None] / np.arcsinh(CLIP), "f")


def overused(in_class: Usage, outside: Usage) -> Array | None:
    """Return a unit direction of the words that some clients share, and the others lack.

    They must lack them `outside` the class too, or the words are merely their topic. The search
    alternates between a set of clients and their words, by Poisson's likelihood ratio. It starts
    from each client, and from the users of each of the most unevenly used words. The words and the
    clients must repay the log of how many ways there were to choose them.
    """
    seen, sizes = in_class
    elsewhere = outside.seen.sum(axis=0) / (outside.sizes.sum() + 1)
    clients, width = seen.shape
    starts = np.vstack([np.eye(clients, dtype=bool), _overusers(in_class, elsewhere)])
    members = starts.astype(np.float32)
    for step in range(_STEPS):
        inside, size = members @ seen, (members @ sizes)[:, None]
        rest = (seen.sum(axis=0) - inside + 0.5).clip(0.5) / (sizes.sum() - size + 1)
        topic = members @ outside.seen / (members @ outside.sizes + 1)[:, None]
        usual = np.maximum(rest, np.maximum(elsewhere, topic))
        rate = np.maximum(inside / size, usual)
        gains = size * special.kl_div(rate, usual)
        # One client alone shows too little, so its best words are tried whatever they gain.
        least = np.log(width) if step else np.sort(gains)[:, -_FIRST_WORDS, None]
        weights = np.log(rate / usual) * (gains > least)
        if step < _STEPS - 1:
            excess = ((rate - usual) * (weights > 0)).sum(axis=1, keepdims=True)
            joined = weights @ seen.T > excess * sizes
            members = np.where(joined.any(axis=1, keepdims=True), joined, starts).astype(np.float32)
    choices = special.binom(clients, members.sum(axis=1, dtype=float))
    profit = np.maximum(gains - least, 0).sum(axis=1) - np.log(clients * choices)
    best = weights[profit.argmax()]
    return np.asarray(best / np.linalg.norm(best), "f") if profit.max() > 0 else None


def _overusers(in_class: Usage, elsewhere: Array) -> Array:
    """Return who uses a word unusually often, for as many words as there are clients."""
    seen, sizes = in_class
    # One use shows nothing, since some client must have each word of the class.
    expected = sizes[:, None] * (elsewhere + 1 / sizes.sum())
    gains = special.kl_div(np.maximum(seen, expected), expected) * (seen > 1.5)
    users = (gains[:, np.argsort(-gains.sum(axis=0))[: len(seen)]] > 0).T
    return np.asarray(users[users.any(axis=1)])
