"""The operator's say: overrides and weighting, which turn screening's judgements into a verdict."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import median_low

from flwr_robust.errors import SettingsError
from flwr_robust.screening.verdict import ClientVerdict
from flwr_robust.screening.weights import Weighting, training_weights

EXCLUDED = "The operator excluded it."
TRUSTED = "The operator trusts it."


@dataclass(frozen=True)
class Policy:
    """`trust` holds node ids; `exclude` holds ids or names, and prevails."""

    weighting: Weighting
    trust: frozenset[str]
    exclude: frozenset[str]

    def __post_init__(self) -> None:
        training_weights([], self.weighting)
        if both := self.trust & self.exclude:
            raise SettingsError(f"node {min(both)} is in both trust and exclude; choose one")

    def excludes(self, node: str, name: str) -> bool:
        return node in self.exclude or name in self.exclude

    def apply(self, judged: Iterable[ClientVerdict]) -> tuple[ClientVerdict, ...]:
        """Return the clients with overrides in force, and weights that add up to one."""
        clients = [self._overrule(client) for client in judged]
        weights = self.weights(clients)
        total = sum(weights.values()) or 1
        return tuple(c.model_copy(update={"weight": weights.get(c.id, 0) / total}) for c in clients)

    def weights(self, clients: Collection[ClientVerdict]) -> dict[str, int]:
        """Return the trusted clients' relative weights. One of unknown size counts as typical."""
        trusted = [client for client in clients if client.trusted]
        typical = median_low([client.examples for client in trusted if client.examples] or [1])
        sizes = [client.examples or typical for client in trusted]
        weights = training_weights(sizes, self.weighting)
        return {client.id: weight for client, weight in zip(trusted, weights, strict=True)}

    def _overrule(self, client: ClientVerdict) -> ClientVerdict:
        if self.excludes(client.id, client.name):
            return client.model_copy(update={"status": "removed", "reason": EXCLUDED})
        if client.id in self.trust and not client.trusted:
            reason = f"{TRUSTED} Screening said: {client.reason}"
            return client.model_copy(update={"status": "trusted", "reason": reason})
        return client


def identifiers(option: str, values: Iterable[int | str]) -> frozenset[str]:
    """Return node ids or names as text."""
    if isinstance(values, str | int):
        raise SettingsError(f"{option} must be a list, such as [{values!r}]")
    return frozenset(map(str, values)) - {""}
