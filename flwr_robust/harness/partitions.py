"""Dealing a data set's samples to clients. A partition is one array of indices a client."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

_SIZE_SIGMA = 0.8
_SMALLEST_UNEQUAL_SIZE = 5


def unequal_sizes(clients: int, median: int, rng: np.random.Generator) -> Indices:
    """Log-normal sizes around `median`."""
    sizes = np.round(median * rng.lognormal(0, _SIZE_SIGMA, size=clients)).astype(np.int64)
    return np.maximum(sizes, _SMALLEST_UNEQUAL_SIZE)


def shuffled_deck(samples: int, copies: int, rng: np.random.Generator) -> Indices:
    """Every index `copies` times, in an order that repeats none before all have appeared."""
    return np.concatenate([rng.permutation(samples) for _ in range(copies)])


def iid(deck: Indices, sizes: Indices) -> list[Indices]:
    """Give each client the next `size` indices of the shuffled deck."""
    return np.split(deck, np.cumsum(sizes))[:-1]


def dirichlet(
    deck: Indices, sizes: Indices, labels: Indices, gamma: float, rng: np.random.Generator
) -> list[Indices]:
    """Give each client a label mix from Dir(gamma p), where p is the data set's own mix.

    Once a class has run out, clients make up the shortfall from what is left in the deck.
    """
    piles = [deck[labels[deck] == label] for label in np.unique(labels)]
    left = np.array([len(pile) for pile in piles])
    concentration = gamma * left / left.sum()
    partition = []
    for size in sizes:
        counts = np.minimum(rng.multinomial(size, rng.dirichlet(concentration)), left)
        counts += rng.multivariate_hypergeometric(left - counts, size - counts.sum())
        hand = [pile[end - n : end] for pile, end, n in zip(piles, left, counts, strict=True)]
        partition.append(rng.permutation(np.concatenate(hand)))
        left -= counts
    return partition


def by_writer(writers: Indices, rng: np.random.Generator) -> list[Indices]:
    """One client for each writer, with writers and samples in random order."""
    order = rng.permutation(np.unique(writers))
    return [rng.permutation(np.flatnonzero(writers == writer)) for writer in order]
