"""Embeddings on disk, because a SuperNode starts a new process for every round.

An entry is named by a hash of the model and the inputs, so it cannot go stale.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from flwr_robust.files import FOLDER_MODE, atomic_path, make_folder

LIMIT = 2**30
"""Bytes. Beyond them, the entries that have gone unused longest are deleted."""
_SMALLEST_ENTRY = 2**14  # each file counts as at least this many bytes, to bound their number


class EmbeddingCache:
    """One model's entries. Where they cannot be read or written, it computes them afresh."""

    def __init__(self, model_digest: str) -> None:
        self._model = model_digest
        self._room = 0  # bytes that may be written before the folder is measured again

    def get(self, inputs: Tensor, embed: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `embed(inputs)`, from the disk if it is there."""
        folder = _private_folder()
        if folder is None:
            return embed(inputs)
        path = folder / f"{self._key(inputs)}.npy"
        with suppress(OSError, ValueError, EOFError):
            stored = np.load(path, allow_pickle=False)
            os.utime(path)
            return torch.from_numpy(stored).to(inputs.device)
        embedded = embed(inputs)
        with suppress(OSError):
            self._store(path, embedded)
        return embedded

    def _key(self, inputs: Tensor) -> str:
        kind = (self._model, tuple(inputs.shape), inputs.dtype, inputs.device.type)
        digest = hashlib.sha256(repr(kind).encode())
        digest.update(inputs.cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _store(self, path: Path, embedded: Tensor) -> None:
        size, step = max(embedded.nbytes, _SMALLEST_ENTRY), LIMIT // 8
        if size > step:
            return
        if size > self._room:
            _shrink(path.parent, LIMIT - step)
            self._room = step
        self._room -= size
        with atomic_path(path) as draft:
            np.save(draft, embedded.cpu().numpy(), allow_pickle=False)


def _private_folder() -> Path | None:
    """Return the cache's folder, unless it is switched off or cannot be kept from other users."""
    chosen = os.environ.get("FLWR_ROBUST_CACHE")
    if chosen == "off":
        return None
    try:
        caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        folder = Path(chosen or Path(caches, "flwr-robust")).expanduser() / "embeddings"
        make_folder(folder)
        if hasattr(os, "geteuid") and folder.lstat().st_uid != os.geteuid():
            return None
        folder.chmod(FOLDER_MODE)
    except (OSError, RuntimeError):  # RuntimeError: the account has no home folder
        return None
    return folder


def _shrink(folder: Path, limit: int) -> None:
    """Delete the least recently used entries until the rest fit in `limit` bytes."""
    entries = []
    for path in folder.glob("*.npy"):
        with suppress(FileNotFoundError):  # other nodes may share the folder
            status = path.stat()
            entries.append((status.st_mtime_ns, max(status.st_size, _SMALLEST_ENTRY), path))
    for _, size, path in sorted(entries, reverse=True):
        if (limit := limit - size) < 0:
            path.unlink(missing_ok=True)
