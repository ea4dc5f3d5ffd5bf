"""Independent random streams from one seed, so that one draw never shifts another."""

from zlib import crc32

import numpy as np


def stream(seed: int, purpose: str, *indices: int) -> np.random.Generator:
    """Return the generator for one purpose, as in `stream(seed, "train", client, round)`."""
    key = (crc32(purpose.encode()), *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
