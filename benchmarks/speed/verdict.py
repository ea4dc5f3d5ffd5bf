"""The server's share of screening, with many clients and with many classes."""

import numpy as np

from benchmarks.speed.timing import server_seconds


def many_clients(clients: int) -> dict[str, float]:
    """Each holds 15 rows of eight columns, in four classes."""
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=(clients, 15))
    x = (rng.normal(size=(clients, 15, 8)) + 2 * np.eye(8)[y]).astype(np.float32)
    return {"server": server_seconds([*zip(x, y, strict=True)])}


def many_classes(classes: int) -> dict[str, float]:
    """Ten clients each hold two colour images of 32 px in every class."""
    rng, y = np.random.default_rng(0), np.arange(2 * classes) % classes
    looks = rng.integers(192, size=(classes, 3, 32, 32), dtype=np.uint8)
    noises = (rng.integers(64, size=looks[y].shape, dtype=np.uint8) for _ in range(10))
    return {"server": server_seconds([(looks[y] + noise, y) for noise in noises])}
