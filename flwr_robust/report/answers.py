"""What a verdict says to an operator: whether anything is wrong, who, why, and how surely."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from string import ascii_uppercase

from scipy.cluster.hierarchy import DisjointSet

from flwr_robust.report.camps import Camps
from flwr_robust.report.reach import NOTES, TARGETS, blind_spot, is_scored, reach, weakly_tested
from flwr_robust.verdict import (
    BLIND_SPOT,
    CLEANED,
    DIFFERENT,
    EXCLUDED,
    OVERRULED,
    REVIEW,
    UNJUDGED,
    ClientVerdict,
    Verdict,
)

Clients = Sequence[ClientVerdict]

CLOSE = 1.25
"""A score within this factor of the threshold is a close call."""

_MAX_GROUPS = 5
_SIGNS = {"wrong-labels": "wrong labels", "pattern": "odd pattern", "prevalence": "odd label share"}
"""How a suspect stands out, by its code. Only verdicts of 0.2.0 have `prevalence`."""
_AXES = {"linear": ("wrong labels", "odd pattern")}
"""What a method's positions measure. Both are scores, on the scale of the threshold."""


@dataclass(frozen=True)
class Group:
    """Clients that are shown together, the highest score first. `tone` is their colour."""

    title: str
    tone: str
    clients: Clients

    @cached_property
    def reasons(self) -> list[tuple[str, Clients]]:
        """Each reason with those to whom it applies, the most common first."""
        by_reason = _partition(self.clients, lambda client: client.reason)
        return [(clients[0].reason, clients) for clients in by_reason]

    @cached_property
    def classes(self) -> list[tuple[str, int]]:
        return Counter(label for client in self.clients for label in client.classes).most_common()


@dataclass(frozen=True)
class Trigger:
    """The clients at which one kind of trigger was seen in the same classes, by their `fates`."""

    kind: str
    classes: tuple[str, ...]
    fates: dict[str, Clients]


class Answers:
    """Sorts a verdict's clients by what the operator should do about them."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.axes = _AXES.get(verdict.method)
        ranked = sorted(verdict.clients, key=lambda client: -client.score)
        self.excluded = [client for client in ranked if client.code == EXCLUDED.code]
        removed = [c for c in ranked if c.status == "removed" and c.code != EXCLUDED.code]
        self.trusted = [client for client in ranked if client.trusted]
        self.unscreened = [client for client in ranked if client.status == "unscreened"]
        self.screened = any(client.score for client in ranked) or verdict.rounds > 0
        self.scored = [*filter(is_scored, ranked)]
        self.suspects = [client for client in removed if client.score]
        self.unusable = [client for client in removed if not client.score]
        self.spared = [client for client in self.trusted if client.score > verdict.threshold > 0]
        """Those who stand out and yet train, because of a cap or an override."""
        passed = self.trusted[len(self.spared) :]
        self.doubtful = [client for client in passed if client.code == REVIEW.code]
        """Those who train although their data may be wrong, as they may also be just unusual."""
        self.cleaned = [client for client in passed if client.code == CLEANED.code]
        self.unjudged = [client for client in passed if client.code == UNJUDGED.code]
        self.different = [client for client in passed if client.code == DIFFERENT.code]
        self.overruled = [client for client in passed if client.code == OVERRULED.code]
        """Those who train on the operator's word, although screening could not score them."""
        self.ordinary = [c for c in passed if c.code not in (*NOTES, OVERRULED.code)]
        self.targets, self.enforced = TARGETS[verdict.task], verdict.enforced
        self.knows_reach = any(client.detectable for client in self.trusted)
        self.blind_spot, self.reach = blind_spot(verdict), reach(verdict)
        self.weak, self.camps = weakly_tested(verdict), Camps.of(verdict)
        self.warnings = [w for w in verdict.warnings if not (self.blind_spot and w == BLIND_SPOT)]
        """Without that of a blind spot, which the headline already gives."""
        low, high = verdict.threshold / CLOSE, verdict.threshold * CLOSE
        self.close = [client for client in self.scored if low < client.score < high]

    @property
    def tone(self) -> str:
        if self.suspects or self.spared:
            return "alarm"
        if not self.screened:
            return "plain"
        doubts = self.cleaned, self.unusable, self.unscreened, self.unjudged, self.overruled
        sure = self.knows_reach and not (any(doubts) or self.doubtful or self.warnings or self.weak)
        return "clear" if sure else "caution"

    @cached_property
    def signs(self) -> set[str]:
        """The ways in which the suspects stand out."""
        return set(map(self._sign, self.suspects))

    @cached_property
    def alike(self) -> list[Group]:
        """The suspects, grouped by how they stand out and in which classes.

        Suspects with wrong labels make one group, as a verdict names only some of their classes.
        """
        parts: list[Clients] = []
        for clients in _partition(self.suspects, self._sign):
            parts += [clients] if self._sign(clients[0]) == "wrong labels" else _by_classes(clients)
        parts.sort(key=len, reverse=True)
        shown = parts if len(parts) <= _MAX_GROUPS else [p for p in parts if len(p) > 1]
        groups = [
            Group(f"Group {ascii_uppercase[i]}: {self._words(part[0])}", f"g{i}", part)
            for i, part in enumerate(shown[:_MAX_GROUPS])
        ]
        rest = sorted(chain.from_iterable(parts[len(groups) :]), key=lambda client: -client.score)
        if rest:
            groups.append(Group("Other suspects" if groups else "Suspects", "rest", rest))
        return groups

    @cached_property
    def groups(self) -> list[Group]:
        """Every client that needs attention."""
        others = (
            Group("Suspect, but still training", "spared", self.spared),
            Group("Training, but to be reviewed", "review", self.doubtful),
            Group("Unscored, but trusted by the operator", "spared", self.overruled),
            Group("Cleaned, and training", "cleaned", self.cleaned),
            Group("Unusable data" if self.screened else "Kept out", "unscored", self.unusable),
            Group("Excluded by the operator", "unscored", self.excluded),
            Group("Not screened", "unscored", self.unscreened),
            Group("Trusted, but could not be judged", "unjudged", self.unjudged),
            Group("Trusted, with different inputs", "different", self.different),
        )
        return [*self.alike, *(group for group in others if group.clients)]

    @cached_property
    def classes(self) -> list[tuple[str, int]]:
        """For each class, how many clients stood out in it."""
        return Group("", "", [*self.suspects, *self.spared, *self.doubtful, *self.cleaned]).classes

    @cached_property
    def triggers(self) -> list[Trigger]:
        """Each trigger with its clients. Verdicts before 0.3.0 have only the code `pattern`."""
        fates = {
            "Removed": self.suspects,
            "Still training": self.spared,
            "Cleaned": self.cleaned,
            "To be reviewed": self.doubtful,
        }
        found: dict[tuple[str, tuple[str, ...]], dict[str, list[ClientVerdict]]] = {}
        for fate, clients in fates.items():
            for client in (c for c in clients if c.trigger or c.code == "pattern"):
                holders = found.setdefault((client.trigger or "", client.classes), {})
                holders.setdefault(fate, []).append(client)
        return [Trigger(*key, {**holders}) for key, holders in found.items()]

    def _words(self, client: ClientVerdict) -> str:
        """Return the client's sign in the task's words, such as "wrong masks"."""
        return self._sign(client).replace("label", self.targets.removesuffix("s"))

    def _sign(self, client: ClientVerdict) -> str:
        """Name how a client stands out: by its code, or else by the axis it is furthest along."""
        if client.code in _SIGNS:
            return _SIGNS[client.code]
        if self.axes and client.position:
            return self.axes[client.position[1] > client.position[0]]
        return "unusual data"


def _by_classes(clients: Clients) -> list[Clients]:
    """Group the clients that share a class, directly or through other clients."""
    linked = DisjointSet(label for client in clients for label in client.classes)
    for client in clients:
        for label in client.classes:
            linked.merge(client.classes[0], label)
    return _partition(clients, lambda client: client.classes and linked[client.classes[0]])


def _partition(
    clients: Iterable[ClientVerdict], key: Callable[[ClientVerdict], object]
) -> list[Clients]:
    """Group the clients by `key`, the largest group first."""
    parts = defaultdict(list)
    for client in clients:
        parts[key(client)].append(client)
    return sorted(parts.values(), key=len, reverse=True)
