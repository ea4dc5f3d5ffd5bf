"""Independent random streams from one seed, so that no choice disturbs another."""

from zlib import crc32

import numpy as np


def stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """The generator for one purpose, such as `stream(seed, "batches", client, round)`."""
    key = (crc32(purpose.encode()), *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
