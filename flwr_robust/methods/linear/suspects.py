"""Which of a client's own samples are poison, once its tally has stood out."""

import numpy as np

from flwr_robust.methods.linear.discriminator import FAINT, QUIET, Patterns
from flwr_robust.schema import Array

SUSPECT = 0.1
"""A sample is set aside from this chance of a wrong label, as poison harms more than loss does."""
_STEPS = 30


def wrong_labels(logits: Array, labels: Array) -> tuple[Array, Array]:
    """Return each sample's chance of a wrong label, and its likeliest other class.

    The samples with one label are a mixture of the true classes, whose likelihoods the classifier
    gives. Expectation maximisation finds its proportions (Saerens, Latinne and Decaestecker 2002),
    so a mistake that the client makes often takes little evidence, and a rare one much.
    """
    likelihoods = np.exp(logits - logits.max(axis=1, keepdims=True)) + 1e-9
    chances, likelier = np.zeros(len(labels)), labels.copy()
    for label in np.unique(labels):
        rows, own = labels == label, np.arange(logits.shape[1]) == label
        prior = own + 1 / len(own)  # as if one more label were right, and one were random
        mix = prior
        for _ in range(_STEPS):
            posterior = mix * likelihoods[rows]
            posterior /= posterior.sum(axis=1, keepdims=True)
            mix = posterior.sum(axis=0) + prior
        chances[rows], likelier[rows] = 1 - posterior[:, label], (posterior * ~own).argmax(axis=1)
    return chances, likelier


def carriers(patterns: Patterns, loudness: Array, labels: Array, label: int) -> Array:
    """Return how far each sample of a class lies beyond the cut along its loudest patterns.

    The cut leaves three of the carriers' own deviations below them. If they do not stand clear
    of the rest, it therefore takes most of the class, or all.
    """
    inside, beyond = labels == label, np.full(len(labels), -np.inf)
    loud = np.maximum(loudness - QUIET, 0)
    surplus = loud[inside].mean(axis=0) - loud[~inside].sum(axis=0) / max((~inside).sum(), 1)
    best = [
        found[surplus[found].argmax()]
        for half in (0, 1)
        if len(found := np.flatnonzero((patterns.labels == label) & (patterns.halves == half)))
    ]
    if best := [index for index in best if surplus[index] > 0]:
        position = np.average(loudness[inside][:, best], axis=1, weights=surplus[best])
        sure = position[position >= min(FAINT, position.max())]
        beyond[inside] = position - min(FAINT, sure.mean() - 3 * max(sure.std(), 1))
    return beyond
