"""One simulation: screen a federation, train on it, and measure the outcome."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Strategy
from numpy.typing import NDArray

from flwr_robust.data.node_data import pick_device
from flwr_robust.errors import SettingsError
from flwr_robust.harness import bounds, defenses
from flwr_robust.harness.clients import quarantined_rows
from flwr_robust.harness.defenses import ORACLES, Scheduled
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.measures import Dropped, Examiner, detection, effective_poison_rate
from flwr_robust.harness.models import Classifier, build_model
from flwr_robust.harness.privacy import public_schema
from flwr_robust.harness.results import Measures, Result
from flwr_robust.harness.settings import Settings
from flwr_robust.harness.traffic import MeteredGrid, Traffic
from flwr_robust.methods.base import Method
from flwr_robust.server.strategy import Screened
from flwr_robust.verdict import ClientVerdict, Reason, Verdict

Progress = Callable[[str, int, int | None], None]
"""Is called with a stage's name, its steps done and, if known, its steps in all."""

_HISTORY_POINTS = 10
HONEST = Reason("known-honest", "It holds no poison.")
POISONED = Reason("known-poisoned", "It holds poison.")
PURGED = Reason("known-cleaned", "It trains without its poison.")
UNDEFENDED = Reason("no-screening", "This defence does not screen clients.")


def quietly(stage: str, done: int, total: int | None) -> None:
    """Report no progress."""


class Screening(NamedTuple):
    verdict: Verdict
    traffic: Traffic
    dropped: Dropped = MappingProxyType({})


class Training(NamedTuple):
    arrays: ArrayRecord
    traffic: Traffic


class Simulation:
    """The server's side, on any Grid whose node `node_ids[i]` plays client i."""

    def __init__(
        self,
        settings: Settings,
        federation: Federation,
        grid: Grid,
        node_ids: Sequence[int],
        *,
        device: str = "auto",
        progress: Progress = quietly,
    ) -> None:
        self.settings, self.federation = settings, federation
        self.grid, self.node_ids = grid, node_ids
        self._device, self._progress = pick_device(device), progress

    def run(self) -> Result:
        rounds, history = self.settings.rounds, []

        def note(server_round: int, arrays: ArrayRecord) -> None:
            if server_round % -(-rounds // _HISTORY_POINTS) == 0 or server_round == rounds:
                history.append({"round": server_round, **self._examine(self.model(arrays))})

        screening = self.screen()
        training = self.train(screening.verdict, note)
        measures, model = self.measure(screening, training), self.model(training.arrays)
        names = list(self.federation.dataset.clients or map(str, range(len(self.federation))))
        poisoned = [names[client] for client in np.flatnonzero(self.federation.poisoned)]
        verdict = renamed(screening.verdict, dict(zip(map(str, self.node_ids), names, strict=True)))
        return Result(self.settings, measures, history, poisoned, verdict, model)

    def screen(self, method: Method | None = None) -> Screening:
        """Screen with the defence's method, or with `method`. See `given_verdict` for others."""
        settings = self.settings
        if (method := method or defenses.build_method(settings)) is None:
            verdict = given_verdict(settings, self.federation, self.node_ids)
            known = {
                client: np.flatnonzero(self.federation[client].poison).tolist()
                for client, said in enumerate(verdict.clients)
                if said.dropped
            }
            return Screening(verdict, Traffic(), known)
        stage = f"{settings.defense}: screening"
        grid = MeteredGrid(self.grid, self.node_ids, lambda n: self._progress(stage, n, None))
        verdict = self._screened(FedAvg(), method).screen(grid)
        self._progress(stage, verdict.rounds, verdict.rounds)
        found = quarantined_rows(self.grid, (int(c.id) for c in verdict.clients if c.dropped))
        dropped = {self.node_ids.index(node): rows for node, rows in found.items()}
        return Screening(verdict, grid.traffic, dropped)

    def train(
        self, verdict: Verdict, on_round: Callable[[int, ArrayRecord], None] = lambda *_: None
    ) -> Training:
        settings, grid = self.settings, MeteredGrid(self.grid, self.node_ids)
        strategy: Strategy = Scheduled(defenses.build_strategy(settings), settings, self.node_ids)
        if defenses.is_screened(settings):
            strategy = self._screened(strategy, defenses.build_method(settings), settled(verdict))

        def evaluate(server_round: int, arrays: ArrayRecord) -> None:
            on_round(server_round, arrays)
            self._progress(f"{settings.defense}: training", server_round, settings.rounds)

        initial = ArrayRecord(build_model(settings, self.federation.dataset).body.state_dict())
        result = strategy.start(grid, initial, settings.rounds, evaluate_fn=evaluate)
        if not result.arrays:
            raise SettingsError(
                f"No round of {settings.defense} aggregated, so the model is untrained. "
                "Raise --fraction, so that it gets more replies, or lower --learning-rate."
            )
        return Training(result.arrays, grid.traffic)

    def measure(self, screening: Screening, training: Training) -> Measures:
        settings, federation = self.settings, self.federation
        model = self.model(training.arrays)
        weights = weights_by_client(screening.verdict, self.node_ids)
        # The effective poison rate needs fixed weights on whole clients: no aggregator or cleaning.
        is_fixed = defenses.is_screened(settings) or settings.defense == "none"
        is_fixed &= not screening.dropped
        return {
            **self._examine(model),
            "guessing_accuracy": self._examine.guessing_accuracy,
            **detection(federation, weights, screening.dropped),
            "effective_poison_rate_estimate": (
                effective_poison_rate(federation, weights) if is_fixed else None
            ),
            "screening_rounds": screening.verdict.rounds,
            "screening_epsilon_spent": screening.verdict.epsilon,
            "screening_bytes": screening.traffic.bytes,
            "training_bytes": training.traffic.bytes,
            "epochs": (screening.traffic.messages + training.traffic.messages) / len(federation),
            **bounds.of_federation(federation, sum(p.numel() for p in model.parameters())),
        }

    def model(self, arrays: ArrayRecord) -> Classifier:
        """The simulation's one model, loaded with these arrays."""
        self._model.body.load_state_dict(arrays.to_torch_state_dict())
        return self._model

    def _screened(
        self, strategy: Strategy, method: Method | None, verdict: Verdict | None = None
    ) -> Screened:
        settings = self.settings
        epsilon = settings.screen_epsilon if method else None
        return Screened(
            strategy,
            method=method or "linear",
            verdict=verdict,
            out=False,
            notify=False,
            watch=False,
            seed=settings.seed,
            expected_nodes=len(self.node_ids),
            screen_epsilon=epsilon,
            screen_delta=settings.screen_delta,
            schema=public_schema(self.federation.dataset) if epsilon else None,
        )

    @cached_property
    def _model(self) -> Classifier:
        return build_model(self.settings, self.federation.dataset).to(self._device)

    @cached_property
    def _examine(self) -> Examiner:
        return Examiner(self.federation)


def given_verdict(settings: Settings, federation: Federation, node_ids: Sequence[int]) -> Verdict:
    """Return the verdict of a defence that does not screen.

    The oracles leave out all the poison, and any other defence trusts every client.
    """
    is_oracle = settings.defense in ORACLES
    dropped = federation.poison_counts * is_oracle
    trusted = dropped == 0 if settings.defense == "oracle" else dropped < federation.sizes
    weights = np.zeros(len(federation))
    weights[trusted] = (federation.sizes - dropped)[trusted]
    weights /= weights.sum()
    whole = HONEST if is_oracle else UNDEFENDED
    clients = tuple(
        ClientVerdict(
            id=str(node),
            name=str(client),
            status="trusted" if trusted[client] else "removed",
            weight=weights[client],
            **(POISONED if not trusted[client] else PURGED if dropped[client] else whole).fields,
            examples=federation.sizes[client],
            dropped=dropped[client] * trusted[client],
        )
        for client, node in enumerate(node_ids)
    )
    return Verdict(
        method=settings.defense, seed=settings.seed, rounds=0, threshold=0, clients=clients
    )


def settled(verdict: Verdict) -> Verdict:
    """Return the verdict with each client's quarantined samples taken off its count.

    The nodes still hold their quarantines. A strategy that is given a verdict with any would
    assume a restart, and screen those nodes again.
    """
    clients = tuple(
        c.model_copy(update={"examples": c.examples - c.dropped, "dropped": 0})
        for c in verdict.clients
    )
    return verdict.model_copy(update={"clients": clients})


def renamed(verdict: Verdict, names: Mapping[str, str]) -> Verdict:
    """The verdict with each node under the name that `names` has for its id."""
    clients = tuple(c.model_copy(update={"name": names[c.id]}) for c in verdict.clients)
    return verdict.model_copy(update={"clients": clients})


def weights_by_client(verdict: Verdict, node_ids: Sequence[int]) -> NDArray[np.float64]:
    """Each client's share of the training weight, in the federation's order."""
    weights = {client.id: client.weight for client in verdict.clients}
    return np.array([weights[str(node)] for node in node_ids])
