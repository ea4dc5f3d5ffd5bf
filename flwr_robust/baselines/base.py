"""What the baselines share: wrapping a strategy, and averaging by weights of their own."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from numpy.typing import NDArray

from flwr_robust.errors import SettingsError
from flwr_robust.server.updates import QuickFedAvg, as_seen, logged, outline, vet, view

Aggregate = tuple[ArrayRecord | None, MetricRecord | None]
Floats = NDArray[np.floating]

_COLUMNS_AT_ONCE = 2048  # their float64 copy stays in the processor's cache


class Delegating(Strategy):
    """Delegates to `strategy`, which is a plain FedAvg unless given."""

    def __init__(self, strategy: Strategy | None = None) -> None:
        self.strategy = strategy or QuickFedAvg()

    @property
    def weighted_by_key(self) -> str:
        """The metric that the innermost strategy weights replies by."""
        return getattr(self.strategy, "weighted_by_key", "num-examples")

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        return self.strategy.aggregate_train(server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return self.strategy.aggregate_evaluate(server_round, replies)

    def summary(self) -> None:
        self.strategy.summary()


class Reweighting(Delegating):
    """Gives the inner strategy the replies that `weigh` keeps, with its weights as their counts.

    Replies whose arrays are misshapen or not finite become errors first.
    """

    @abstractmethod
    def weigh(self, updates: list[Floats]) -> Floats:
        """One weight a client. `updates[k][i]` is client i's change to the model's array k."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._model = {key: array.data for key, array in arrays.items()}
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies = list(replies)
        kept = [reply for reply in replies if reply.has_error()]
        answers = [reply for reply in replies if reply.has_content()]
        updates = [outline(reply, {self.weighted_by_key}) for reply in answers]
        answers = as_seen(answers, logged(updates, vet(updates, self._model)))
        kept += [reply for reply in answers if reply.has_error()]
        if sound := [reply for reply in answers if reply.has_content()]:
            for reply, weight in zip(sound, self.weigh(self._updates(sound)), strict=True):
                if weight > 0:
                    for metrics in reply.content.metric_records.values():
                        metrics[self.weighted_by_key] = float(weight)
                    kept.append(reply)
        return super().aggregate_train(server_round, kept)

    def _updates(self, replies: list[Message]) -> list[Floats]:
        # Distances between whole models would lose small updates to rounding.
        records = [next(iter(reply.content.array_records.values())) for reply in replies]
        updates = []
        for key in filter(records[0].__contains__, self._model):
            start = view(self._model[key])
            precision = np.promote_types(start.dtype, np.float32)
            updates.append(np.array([view(record[key].data) for record in records], precision))
            updates[-1] -= start
        return updates


def gram(updates: list[Floats]) -> Floats:
    """The inner products of the clients' whole updates, in double precision."""
    blocks = (
        rows[:, start : start + _COLUMNS_AT_ONCE].astype(np.float64)
        for rows in (layer.reshape(len(layer), -1) for layer in updates)
        for start in range(0, rows.shape[1], _COLUMNS_AT_ONCE)
    )
    return np.asarray(sum(block @ block.T for block in blocks))


def checked_alpha(alpha: float) -> float:
    """The share of poisoned clients to allow for, which must leave an honest majority."""
    if not 0 <= alpha < 0.5:
        raise SettingsError(f"alpha must be at least 0 and below 0.5, not {alpha}.")
    return alpha
