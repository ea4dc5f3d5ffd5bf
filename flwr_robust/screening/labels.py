"""The federation's labels: which are its classes, and which are absurd.

Labels travel as text, so that whole numbers and words are treated alike.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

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
        low, high = _plausible_range(numeric, binary=len(holders) == 2)
        absurd = {
            label for label in holders if label not in numbers or not low <= numbers[label] <= high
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


def _plausible_range(clients: list[list[int]], *, binary: bool) -> tuple[float, float]:
    """Widen the range that most clients' labels span, since few may hold the outer classes."""
    low = np.quantile([float(min(labels)) for labels in clients], 1 / 3, method="lower")
    high = np.quantile([float(max(labels)) for labels in clients], 2 / 3, method="higher")
    margin = max(10, 3 * (high - low))
    # Among classes numbered from zero, a negative label marks a missing one.
    return (low - margin if low < 0 or binary else 0), high + margin
