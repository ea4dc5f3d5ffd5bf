"""The federation's labels: which are its classes, and which are absurd.

Labels travel as text, so that whole numbers and words are treated alike.
"""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise

import numpy as np

from flwr_robust.errors import DataError

MAX_CLASSES = 10_000
MAX_LABEL_LENGTH = 200

_INTEGER = re.compile(r"-?[0-9]{1,40}")


def vocabulary(held: Iterable[Collection[str]], examples: int) -> tuple[str, ...]:
    """Return every label that a client holds: numbers by value, then words."""
    labels = {label for client in held for label in client}
    if len(labels) > MAX_CLASSES or len(labels) > max(10, 0.95 * examples):
        raise DataError(
            f"{examples:,} samples have {len(labels):,} different labels, like a regression "
            f"target; bin them into classes, {MAX_CLASSES:,} at most"
        )
    numbers = {label for label in labels if _INTEGER.fullmatch(label)}
    return (*sorted(sorted(numbers), key=int), *sorted(labels - numbers))


def absurd_labels(held: Mapping[str, Collection[str]]) -> dict[str, str]:
    """Return a reason for each client whose labels cannot be among the others' classes.

    Rarity is not absurd: a class may belong to a single client.
    """
    holders = Counter(label for client in held.values() for label in client)
    numbers = {label: int(label) for label in holders if _INTEGER.fullmatch(label)}
    numeric = [
        [numbers[label] for label in client]
        for client in held.values()
        if all(label in numbers for label in client)
    ]
    if len(numeric) > 2 * len(held) / 3:
        high = _highest_plausible(numeric)
        low = -_highest_plausible([[-label for label in client] for client in numeric])
        from_zero = len(holders) > 2 and np.median([float(min(c)) for c in numeric]) >= 0
        absurd = {
            label
            for label, count in holders.items()
            if label not in numbers
            or not low <= numbers[label] <= high
            or (from_zero and _is_marker(numbers[label], count, len(held)))
        }
        allowance = 0
    else:
        absurd = {label for label, count in holders.items() if count == 1}
        usual = np.median([len(client) for client in held.values()] or [0])
        allowance = max(10, len(holders) - len(absurd), 10 * int(usual))

    strays = {node: sorted(absurd.intersection(client)) for node, client in held.items()}
    return {
        node: f"It has absurd labels, unlike the other clients' classes: {', '.join(labels[:5])}."
        for node, labels in strays.items()
        if len(labels) > allowance
    }


def _highest_plausible(clients: list[list[int]]) -> int:
    """Go up through the clients' highest labels, and stop at a leap that no class would make.

    Where nearly every number so far is a class, the list of classes looks complete. Otherwise
    it has a long tail, and anything that could number a class is plausible.
    """
    labels = sorted({label for client in clients for label in client})
    highest = sorted(max(client) for client in clients)
    bottom = sorted(min(client) for client in clients)[len(clients) // 3]
    usual = highest[2 * len(highest) // 3 :]
    for top, following in pairwise([*usual, math.inf]):
        complete = bisect_right(labels, top) - bisect_left(labels, bottom) >= 0.9 * (
            top - bottom + 1
        )
        limit = 3 * abs(top) + 10 if complete else max(MAX_CLASSES, 100 * abs(top))
        if following > limit:
            break
    return int(limit)


def _is_marker(label: int, holders: int, clients: int) -> bool:
    """Among classes numbered from zero, a negative label that few hold marks a missing one."""
    return label < 0 and holders < max(3, clients / 10)
