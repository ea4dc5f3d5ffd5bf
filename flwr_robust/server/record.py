"""All that screening knows, which is also all that a checkpoint holds of it."""

import secrets
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from flwr_robust.errors import SettingsError
from flwr_robust.screening.accounting import epsilon_of
from flwr_robust.screening.schema import Schema
from flwr_robust.screening.verdict import ClientVerdict, Verdict
from flwr_robust.server.checkpoint import Checkpoint
from flwr_robust.server.policy import Policy


class Groundwork(BaseModel):
    """A screening's schema, and what its method keeps under that schema."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    data: Schema
    memory: dict[str, Any] = {}


class Record(BaseModel):
    version: Literal[1] = 1
    method: str
    seed: int
    delta: float | None
    """Set if screening is private."""
    spent: dict[str, float] = {}
    rounds: int = 0
    threshold: float = 0.0
    warnings: tuple[str, ...] = ()
    clients: dict[str, ClientVerdict] = {}
    """Judgements before the operator's overrides. Empty until the first screening ends."""
    screened_before: int = 1
    """The training round that the last full screening preceded."""
    reference: Groundwork | None = None
    """The last finished screening, if its method can admit latecomers against it."""
    unfinished: Groundwork | None = None

    @classmethod
    def recall(
        cls,
        checkpoint: Checkpoint,
        reused: Verdict | None,
        *,
        method: str,
        seed: int | None,
        delta: float | None,
    ) -> Self:
        """Start from the checkpoint, else from the reused verdict, else from nothing."""
        if saved := checkpoint.load("screening", cls):
            if (saved.method, saved.delta) != (method, delta) or seed not in (None, saved.seed):
                raise SettingsError(
                    f"{checkpoint.folder} belongs to a run with method {saved.method} and "
                    f"seed {saved.seed}, {'private' if saved.delta else 'without privacy'}; "
                    "use those settings, or an empty checkpoint folder"
                )
            return saved
        if seed is None:
            seed = reused.seed if reused else secrets.randbits(32)
        record = cls(method=method, seed=seed, delta=delta)
        if reused:
            record.threshold, record.warnings = reused.threshold, reused.warnings
            record.clients = {client.id: client for client in reused.clients}
        return record

    def is_judged(self, node: str) -> bool:
        return node in self.clients and self.clients[node].status != "unscreened"

    def verdict(self, policy: Policy) -> Verdict:
        most_spent = max(self.spent.values(), default=0)
        return Verdict(
            method=self.method,
            seed=self.seed,
            rounds=self.rounds,
            epsilon=epsilon_of(most_spent, self.delta) if self.delta else None,
            delta=self.delta,
            threshold=self.threshold,
            warnings=self.warnings,
            clients=policy.apply(self.clients.values()),
        )
