"""Small clean federations of random kinds, sizes and skews."""

from pathlib import Path

import numpy as np
from detection_data import dataset
from detection_sites import gaussian_embeddings, honest, real_sites, synthetic_tables

from flwr_robust.harness import partitions
from flwr_robust.harness.datasets import Labels
from flwr_robust.harness.federation import ClientData
from flwr_robust.harness.seeds import stream

KINDS = ("tables", "embeddings", "digits", "mnist", "fashion-mnist", "cifar10", "stroke trial")
MAX_SAMPLES = 6000


def mixed_kind(seed: int) -> str:
    """The kinds take turns."""
    return KINDS[seed % len(KINDS)]


def mixed_federation(seed: int, data_dir: Path) -> list[ClientData]:
    """3 to 100 honest clients with 2 to 100 classes, equal or unequal, IID or skewed."""
    kind, rng = mixed_kind(seed), stream(seed, "mixed")
    clients, total = _log_uniform(3, 100, rng), _log_uniform(1500, MAX_SAMPLES, rng)
    if kind == "stroke trial":
        return _stroke_sites(clients, total, seed, data_dir, rng)
    if kind == "tables":
        labels = _labels(_log_uniform(2, 10, rng), _sizes(clients, total, rng), rng)
        return synthetic_tables(labels, _log_uniform(8, 60, rng), rng.uniform(1, 4), rng)
    if kind == "embeddings":
        labels = _labels(_log_uniform(2, 100, rng), _sizes(clients, total, rng), rng)
        return gaussian_embeddings(labels, _log_uniform(16, 512, rng), rng.uniform(3, 10), rng)
    return _images(kind, clients, total, data_dir, rng)


def _log_uniform(low: int, high: int, rng: np.random.Generator) -> int:
    return round(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sizes(clients: int, total: int, rng: np.random.Generator) -> Labels:
    """Equal or log-normal sizes of at least 5, which sum to at most `total`."""
    clients = min(clients, total // 10)
    shares = rng.lognormal(0, rng.choice([0, 0.8]), clients)
    return 5 + ((total - 5 * clients) * shares / shares.sum()).astype(np.int64)


def _gamma(rng: np.random.Generator) -> float | None:
    """The harness's label skew, or half of the time none."""
    return _log_uniform(1, 50, rng) if rng.random() < 0.5 else None


def _labels(classes: int, sizes: Labels, rng: np.random.Generator) -> list[Labels]:
    """Each client's labels, from classes that are balanced or not."""
    shares, gamma = rng.lognormal(0, rng.choice([0, 1]), classes), _gamma(rng)
    shares /= shares.sum()
    mixes = (shares if gamma is None else rng.dirichlet(gamma * shares) for _ in sizes)
    return [rng.choice(classes, size, p=mix) for size, mix in zip(sizes, mixes, strict=True)]


def _images(
    name: str, clients: int, total: int, data_dir: Path, rng: np.random.Generator
) -> list[ClientData]:
    """All ten classes, or half of the time only some."""
    data, gamma = dataset(name, data_dir), _gamma(rng)
    classes = np.sort(rng.permutation(10)[: 10 if rng.random() < 0.5 else rng.integers(2, 10)])
    pool = np.flatnonzero(np.isin(data.train_y, classes))
    y, deck = np.searchsorted(classes, data.train_y[pool]), rng.permutation(len(pool))
    sizes = _sizes(clients, min(total, len(pool)), rng)
    if gamma is None:
        hands = partitions.iid(deck, sizes)
    else:
        hands = partitions.dirichlet(deck, sizes, y, gamma, rng)
    return [honest(data.train_x[pool[hand]], y[hand]) for hand in hands]


def _stroke_sites(
    clients: int, total: int, seed: int, data_dir: Path, rng: np.random.Generator
) -> list[ClientData]:
    """Some of the countries or hospitals, each cut to the same greatest size."""
    unit = rng.choice(["country", "hospital"])
    sites = real_sites(f"stroke trial by {unit}", seed, data_dir, smallest=20)
    chosen = [sites[site] for site in rng.permutation(len(sites))[:clients]]
    most = total // len(chosen)
    return [honest(x[:most], y[:most]) for x, y, _ in chosen]
