"""Verdicts that are given and not reached: the oracle's, and that of a defence with no screen."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from flwr_robust.harness.federation import Federation
from flwr_robust.harness.settings import Settings
from flwr_robust.server.policy import training_weights
from flwr_robust.verdict import ClientVerdict, Reason, Verdict

HONEST = Reason("known-honest", "It holds no poison.")
POISONED = Reason("known-poisoned", "It holds poison.")
UNDEFENDED = Reason("no-screening", "This defence does not screen clients.")


def given_verdict(settings: Settings, federation: Federation, node_ids: Sequence[int]) -> Verdict:
    """The oracle trusts exactly the honest clients. Any other defence trusts them all."""
    is_oracle = settings.defense == "oracle"
    trusted = ~federation.poisoned if is_oracle else np.ones(len(federation), dtype=bool)
    weights = np.zeros(len(federation))
    sizes = federation.sizes[trusted].tolist()
    weights[trusted] = training_weights(sizes, "capped" if is_oracle else "examples")
    weights /= weights.sum()
    kept = HONEST if is_oracle else UNDEFENDED
    clients = tuple(
        ClientVerdict(
            id=str(node),
            name=str(client),
            status="trusted" if trusted[client] else "removed",
            weight=weights[client],
            **(kept if trusted[client] else POISONED).fields,
            examples=federation.sizes[client],
        )
        for client, node in enumerate(node_ids)
    )
    return Verdict(
        method=settings.defense, seed=settings.seed, rounds=0, threshold=0, clients=clients
    )


def renamed(verdict: Verdict, names: Mapping[str, str]) -> Verdict:
    """The verdict with each node under the name that `names` has for its id."""
    clients = tuple(c.model_copy(update={"name": names[c.id]}) for c in verdict.clients)
    return verdict.model_copy(update={"clients": clients})


def weights_by_client(verdict: Verdict, node_ids: Sequence[int]) -> NDArray[np.float64]:
    """Each client's share of the training weight, in the federation's order."""
    weights = {client.id: client.weight for client in verdict.clients}
    return np.array([weights[str(node)] for node in node_ids])
