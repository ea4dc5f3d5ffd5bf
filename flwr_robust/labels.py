"""Which labels are classes, which mark a record as having none, and which are absurd."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import pairwise

import numpy as np

from flwr_robust.verdict import Reason

MAX_LABELS = 10_000
MOST_IGNORED = 0.2
"""The share of a client's records that may lack a class, unless that is usual among the rest."""
MISSING = "nan"
BLANK = "(blank)"
"""The label of an empty mask or an empty set of labels. Such records count, but are not judged."""

_BLANKS = frozenset({MISSING, "", "<NA>"})
_MARKERS = frozenset({"-100", "255", "-1", "", "?", "na", "n/a", "<na>", "nan", "none", "null"})

ODD_LABELS = Reason(
    "absurd-labels",
    "It has absurd labels, which cannot be among the other nodes' classes: {labels}{where}.",
    {"where": ""},
)

_INTEGER = re.compile(r"-?[0-9]{1,40}")  # labels travel as text, be they numbers or words


def is_marker(label: str) -> bool:
    """Whether a label is one of those that commonly stand for no class."""
    return label.strip().lower() in _MARKERS


def ignored_labels(held: Mapping[str, Collection[str]]) -> set[str]:
    """Return the markers that cannot be classes here: 255 among ten classes, but not among 300."""
    holders = Counter(label for client in held.values() for label in client)
    markers = set(filter(is_marker, holders))
    if not markers or len(holders) - len(markers) < 2:
        return markers & _BLANKS
    classes = {node: rest for node, client in held.items() if (rest := set(client) - markers)}
    if not _is_scarce(holders["-1"], len(held)):
        markers.discard("-1")
    absurd = {label for label in markers if "" in absurd_labels(classes | {"": {label}})}
    return absurd | (markers & _BLANKS)


def look_like_quantities(labels: Collection[str], unnamed: int, *, from_zero: bool) -> bool:
    """Whether the labels are whole numbers with wide gaps, or many that start far from zero.

    `unnamed` counts further labels, whose values are unknown. `from_zero` says whether any record
    has the label 0 or 1.
    """
    count = len(labels) + unnamed
    if count < 5 or len(labels) < 2 or not all(map(_INTEGER.fullmatch, labels)):
        return False
    low, high = min(map(int, labels)), max(map(int, labels))
    return count <= 0.6 * (high - low + 1) or (count > 10 and (low < -1 or not from_zero))


def spelt_once(held: Mapping[str, Collection[str]]) -> set[str]:
    """Return the clients' labels. Of those that differ only in letter case, keep the commonest.

    They stay apart if two clients use both, as with the letters `a` and `A`.
    """
    holders: dict[str, set[str]] = defaultdict(set)
    for node, own in held.items():
        for label in own:
            holders[label].add(node)
    usual: dict[str, str] = {}
    return {
        label
        for label in sorted(holders, key=lambda label: (-len(holders[label]), label))
        if (first := usual.setdefault(label.casefold(), label)) == label
        or len(holders[first] & holders[label]) > 1
    }


def ordered(labels: Collection[str]) -> tuple[str, ...]:
    """Return numbers by value, then words."""
    numbers = {label for label in labels if _INTEGER.fullmatch(label)}
    return (*sorted(sorted(numbers), key=int), *sorted(set(labels) - numbers))


def absurd_labels(held: Mapping[str, Collection[str]]) -> dict[str, Reason]:
    """Return a reason for each client whose labels cannot be among the others' classes.

    If most clients number their classes, those are words and far-off numbers. Otherwise they are
    a flood of labels that no other client has. A few such labels are only rare classes.
    """
    held = {node: rest for node, own in held.items() if (rest := set(own) - {BLANK})}
    holders = Counter(label for client in held.values() for label in client)
    numbers = {label: int(label) for label in holders if _INTEGER.fullmatch(label)}
    numeric = [
        [numbers[label] for label in client]
        for client in held.values()
        if numbers.keys() >= set(client)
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
            or (from_zero and numbers[label] < 0 and _is_scarce(count, len(held)))
        }
        allowance = 0
    else:
        absurd = {label for label, count in holders.items() if count == 1}
        usual = np.median([len(client) for client in held.values()] or [0])
        allowance = max(10, len(holders) - len(absurd), 10 * int(usual))

    strays = {node: sorted(absurd.intersection(own)) for node, own in held.items() if absurd}
    return {
        node: ODD_LABELS.of(labels=", ".join(labels[:5]), first=labels[0])
        for node, labels in strays.items()
        if len(labels) > allowance
    }


def label_misfits(
    counts: Mapping[str, Mapping[str, int]], peers: Mapping[str, Collection[str]]
) -> dict[str, Reason]:
    """Return a reason for each client with absurd labels, excusing a few that mean "no class".

    `counts` has each client's records by label. `peers` are compared with, but not judged.
    """
    held = {**peers, **counts}
    reasons = unexcused = absurd_labels(held)
    if ignored := ignored_labels(held).difference(*peers.values()):
        classes = {node: rest for node, own in held.items() if (rest := set(own) - ignored)}
        reasons = absurd_labels(classes)
        for node, own in counts.items():
            marks = sorted(ignored.intersection(own))
            share = sum(own[mark] for mark in marks) / sum(own.values())
            if share == 1 or (share > MOST_IGNORED and node in unexcused):
                reasons[node] = ODD_LABELS.of(labels=", ".join(marks), first=marks[0])
    return {node: reason for node, reason in reasons.items() if node in counts}


def _highest_plausible(clients: list[list[int]]) -> int:
    """Return the highest number that could be a class.

    Go up through the top third of the clients' highest labels, and stop before the first that
    exceeds the limit set by the one before. That limit is tight if nearly every number so far is
    a class, and loose if there are gaps, as a long tail of rare classes leaves.
    """
    labels = sorted({label for client in clients for label in client})
    highest = sorted(max(client) for client in clients)
    bottom = sorted(min(client) for client in clients)[len(clients) // 3]
    usual = highest[2 * len(highest) // 3 :]
    for top, following in pairwise([*usual, math.inf]):
        complete = bisect_right(labels, top) - bisect_left(labels, bottom) >= 0.9 * (
            top - bottom + 1
        )
        limit = 3 * abs(top) + 10 if complete else max(MAX_LABELS, 100 * abs(top))
        if following > limit:
            break
    return int(limit)


def _is_scarce(holders: int, clients: int) -> bool:
    """Whether so few clients hold a negative label that it must mean "missing"."""
    return holders < max(3, clients / 10)
