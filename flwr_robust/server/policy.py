"""What the server adds to a method's findings: weights, overrides and earlier removals."""

from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Literal, get_args

from flwr_robust.errors import SettingsError
from flwr_robust.verdict import EXCLUDED, OVERRULED, RETURNED, ClientVerdict

Weighting = Literal["capped", "equal", "examples"]


def training_weights(sizes: Sequence[int], weighting: Weighting) -> list[int]:
    """Return a relative weight for each client, given its number of examples.

    `capped` counts examples up to twice the median, so that no client dominates by size alone.
    """
    if weighting == "equal":
        return [1] * len(sizes)
    if weighting == "examples" or not sizes:
        return list(sizes)
    cap = 2 * median_low(sizes)
    return [min(size, cap) for size in sizes]


@dataclass(frozen=True)
class Policy:
    """The operator's choices. `trust` holds ids; `exclude` holds ids or names, and prevails."""

    weighting: Weighting
    trust: frozenset[str]
    exclude: frozenset[str]

    def __post_init__(self) -> None:
        if self.weighting not in (known := get_args(Weighting)):
            raise SettingsError(f"unknown weighting {self.weighting!r}; choose from {known}")
        if both := self.trust & self.exclude:
            raise SettingsError(f"node {min(both)} is in both trust and exclude; choose one")

    def excludes(self, node: str, name: str) -> bool:
        return node in self.exclude or name in self.exclude

    def apply(self, judged: Iterable[ClientVerdict]) -> tuple[ClientVerdict, ...]:
        """Return the clients with overrides in force, and weights that add up to one."""
        clients = [*map(self.overrule, judged)]
        weights = self.weights(clients)
        total = sum(weights.values()) or 1
        return tuple(c.model_copy(update={"weight": weights.get(c.id, 0) / total}) for c in clients)

    def weights(self, clients: Collection[ClientVerdict]) -> dict[str, int]:
        """Return the trusted clients' relative weights. One of unknown size counts as typical."""
        trusted = [client for client in clients if client.trusted]
        sizes = [max(client.examples - client.dropped, 0) for client in trusted]
        typical = median_low([*filter(None, sizes)] or [1])
        weights = training_weights([size or typical for size in sizes], self.weighting)
        return {client.id: weight for client, weight in zip(trusted, weights, strict=True)}

    def overrule(self, client: ClientVerdict) -> ClientVerdict:
        """Return the judgement with the operator's `exclude` and `trust` applied."""
        if self.excludes(client.id, client.name):
            return client.model_copy(update={"status": "removed", **EXCLUDED.fields})
        if client.id in self.trust and not client.trusted:
            reason = OVERRULED.of(cause=client.reason)
            return client.model_copy(update={"status": "trusted", **reason.fields})
        return client


def identifiers(option: str, values: Iterable[int | str]) -> frozenset[str]:
    """Return node ids or names as text."""
    if isinstance(values, str | int):
        raise SettingsError(f"{option} must be a list, such as [{values!r}]")
    return frozenset(map(str, values)) - {""}


class Removals:
    """The clients that a method or the operator removed, by their ids and by their names.

    A removed node that has a name thus cannot return by restarting. A client whose data were
    merely broken is not among them, so that it may return once they are repaired. When all are
    judged `afresh`, only the operator's exclusions hold.
    """

    def __init__(
        self, clients: Collection[ClientVerdict], connected: Container[str], afresh: bool
    ) -> None:
        self._by_id = {
            client.id: client
            for client in clients
            if client.status == "removed"
            and (not afresh if client.score > 0 else client.code in (EXCLUDED.code, RETURNED.code))
        }
        # A name that a trusted, online node also has does not identify a removed one.
        shared = {c.name for c in clients if c.trusted and c.id in connected} | {""}
        self._by_name = {c.name: c for c in self._by_id.values() if c.name not in shared}
        self._judged = {client.id for client in clients if client.status != "unscreened"}
        self._judged |= {client.id for client in clients if client.fingerprint}

    def recognise(self, node: str, name: str, fingerprint: str) -> ClientVerdict | None:
        """Return the removal that still holds for this node, if one does.

        It ends when the node's data change. A removal that a new id inherited by its name ends at
        that node's next screening, unless the operator had excluded the name.
        """
        if node in self._judged:
            known = self._by_id.get(node)
            if known and known.code == RETURNED.code:
                return None if known.score > 0 else known
            return known if known and fingerprint and known.fingerprint == fingerprint else None
        if earlier := self._by_name.get(name):
            again = earlier.code == RETURNED.code
            reason = {} if again else RETURNED.of(cause=earlier.reason).fields
            return earlier.model_copy(update={"id": node, **reason})
        return None
