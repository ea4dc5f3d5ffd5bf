"""A disk cache under timm's models, so that the benchmark embeds each distinct image once."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor


@contextmanager
def cached_embeddings(folder: Path) -> Iterator[None]:
    """Models that timm makes meanwhile look their outputs up. Client code is as in a deployment."""
    import timm

    create = timm.create_model

    def create_cached(*args: Any, **kwargs: Any) -> torch.nn.Module:
        model = create(*args, **kwargs)
        path = folder / f"embeddings-{_digest(repr((args, kwargs)).encode())}.sqlite"
        model.forward = partial(_looked_up, model.forward, path)
        return model

    folder.mkdir(exist_ok=True)
    with patch.object(timm, "create_model", create_cached):
        yield


def _looked_up(embed: Callable[[Tensor], Tensor], path: Path, images: Tensor) -> Tensor:
    keys = [_digest(image.numpy().tobytes()) for image in images]
    with closing(sqlite3.connect(path, timeout=60)) as table, table:
        table.execute("CREATE TABLE IF NOT EXISTS embeddings (key TEXT PRIMARY KEY, value BLOB)")
        query = "SELECT key, value FROM embeddings WHERE key = ?"
        known = dict(row for key in keys for row in table.execute(query, [key]).fetchall())
        if new := [i for i, key in enumerate(keys) if key not in known]:
            rows = zip(new, embed(images[new]).detach().numpy(), strict=True)
            fresh = {keys[i]: row.tobytes() for i, row in rows}
            table.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", fresh.items())
            known |= fresh
    return torch.from_numpy(np.stack([np.frombuffer(known[key], np.float32) for key in keys]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
