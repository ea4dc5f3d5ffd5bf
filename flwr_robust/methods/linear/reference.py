"""Choosing the reference set: the clients from whom all is learnt, so that time stays linear."""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from flwr_robust.methods.linear.fitting import HOLDERS
from flwr_robust.methods.linear.messages import GroupMeans, is_wide, widths
from flwr_robust.schema import Array, Description

MAX_CLIENTS = 300
MAX_VALUES = 2**25
"""The most texture values that a reference set of more than `MIN_CLIENTS` may hold."""
MIN_CLIENTS = 16
FOLDS = 5
"""Up to `MIN_CLIENTS`, each client is a fold of its own."""


def choose(outlines: Mapping[str, Description]) -> list[str]:
    """Return an even sample of the nodes, in an order that depends on their inputs alone."""
    nodes = sorted(outlines, key=lambda node: _digest(outlines[node]))
    width = widths(outlines[nodes[0]].shape)[1]
    values = width * np.mean([len(outline.labels) for outline in outlines.values()])
    size = min(len(nodes), MAX_CLIENTS, max(MIN_CLIENTS, int(MAX_VALUES / values)))
    return [nodes[i] for i in np.linspace(0, len(nodes) - 1, size).round().astype(int)]


def groups_a_class(outlines: Sequence[Description], classes: int) -> tuple[int, int]:
    """Return how many groups of content and of texture a class may have.

    A reply for up to 50 classes then stays under 1 MB, and the fits take seconds.
    """
    cells = sum(len(outline.labels) for outline in outlines)
    texture = max(2, min(100 // classes, 4000 // cells))
    content = max(2, min(250 // classes, 8000 // cells))
    return max(2, texture // 2) if is_wide(outlines[0].shape) else content, texture


def folds(clients: int) -> Array:
    return np.arange(clients) % (clients if clients <= MIN_CLIENTS else FOLDS)


def half(outline: Description) -> int:
    """Return the half of a client's small classes. It is the same whenever those data return."""
    return _digest(outline) % 2


def find_copies(
    outlines: Mapping[str, Description], contents: Mapping[str, GroupMeans]
) -> dict[str, str]:
    """Return, for each node whose data an earlier one has too, that earlier node."""
    distinct: dict[str, list[str]] = defaultdict(list)
    totals = {node: _class_totals(content) for node, content in contents.items()}
    copies = {}
    for node, own in totals.items():
        alike = distinct[outlines[node].fingerprint]
        same = (
            n
            for n in alike
            if totals[n].shape == own.shape and np.allclose(totals[n], own, atol=1e-3)
        )
        if (original := next(same, None)) is None:
            alike.append(node)
        else:
            copies[node] = original
    return copies


def can_spare_copies(outlines: Sequence[Description]) -> bool:
    """Whether enough clients with different inputs would remain if copies were left out."""
    return len({_digest(outline) for outline in outlines}) >= HOLDERS


def shares_inputs(outlines: Sequence[Description]) -> Array:
    """Return which clients' inputs another has too, whatever their labels."""
    digests = [_digest(outline) for outline in outlines]
    return np.array([digests.count(digest) > 1 for digest in digests])


def _digest(outline: Description) -> int:
    return zlib.crc32(np.array([outline.mean, outline.spread], np.float32).tobytes())


def _class_totals(content: GroupMeans) -> Array:
    starts = np.unique(content.labels, return_index=True)[1]
    return np.asarray(np.add.reduceat(content.counts[:, None] * content.means, starts))
