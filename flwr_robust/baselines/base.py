"""What the baselines share: wrapping a strategy, and aggregating by rules of their own."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord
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


class _Vetting(Delegating):
    """Turns replies with misshapen or non-finite arrays into errors, so that no rule sees them."""

    @abstractmethod
    def _treat(self, replies: list[Message], updates: dict[str, Floats]) -> Iterable[Message]:
        """Return the replies for the inner strategy. `updates[key][i]` is reply i's change."""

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
            kept += self._treat(sound, self._updates(sound))
        return super().aggregate_train(server_round, kept)

    def _updates(self, replies: list[Message]) -> dict[str, Floats]:
        # Distances between whole models would lose small updates to rounding.
        records = [next(iter(reply.content.array_records.values())) for reply in replies]
        updates = {}
        for key in filter(records[0].__contains__, self._model):
            start = view(self._model[key])
            precision = np.promote_types(start.dtype, np.float32)
            updates[key] = np.array([view(record[key].data) for record in records], precision)
            updates[key] -= start
        return updates


class Reweighting(_Vetting):
    """A rule that weights the clients. The inner strategy then takes their weighted average."""

    @abstractmethod
    def weigh(self, updates: list[Floats]) -> Floats:
        """Return a weight for each client.

        Args:
            updates: `updates[k][i]` is client i's change to the model's array k.
        """

    def _treat(self, replies: list[Message], updates: dict[str, Floats]) -> Iterable[Message]:
        for reply, weight in zip(replies, self.weigh([*updates.values()]), strict=True):
            if weight > 0:
                for metrics in reply.content.metric_records.values():
                    metrics[self.weighted_by_key] = float(weight)
                yield reply


class Stepping(_Vetting):
    """A rule that computes the next model itself, and puts it in every reply that it passes on."""

    @abstractmethod
    def step(self, updates: Floats, model: Floats) -> Floats:
        """Return the change to make to the model.

        Args:
            updates: A row for each client, with its change to the flattened model.
            model: The flattened model that the clients were sent.
        """

    def _treat(self, replies: list[Message], updates: dict[str, Floats]) -> Iterable[Message]:
        model = np.concatenate([view(self._model[key]).ravel() for key in updates], dtype=float)
        rows = np.hstack([layer.reshape(len(replies), -1) for layer in updates.values()])
        ends = np.cumsum([layer[0].size for layer in updates.values()])
        parts = np.split(model + self.step(rows, model), ends[:-1])
        record = ArrayRecord()
        for (key, layer), values in zip(updates.items(), parts, strict=True):
            record[key] = Array(values.reshape(layer.shape[1:]).astype(layer.dtype))
        for reply in replies:
            reply.content[next(iter(reply.content.array_records))] = record
            yield reply


def clipped_mean(updates: Floats, bound: float) -> Floats:
    """The mean of the rows, each shortened to `bound` if it is longer."""
    norms = np.linalg.norm(updates, axis=1)
    factors = np.divide(bound, norms, out=np.ones_like(norms), where=norms > bound)
    return np.asarray(factors @ updates / len(updates))


def gram(updates: list[Floats]) -> Floats:
    """The inner products of the clients' whole updates, in double precision."""
    blocks = (
        rows[:, start : start + _COLUMNS_AT_ONCE].astype(np.float64)
        for rows in (layer.reshape(len(layer), -1) for layer in updates)
        for start in range(0, rows.shape[1], _COLUMNS_AT_ONCE)
    )
    return np.asarray(sum(block @ block.T for block in blocks))


def checked_alpha(alpha: float) -> float:
    """Return `alpha`, or raise if that share of poisoned clients leaves no honest majority."""
    if not 0 <= alpha < 0.5:
        raise SettingsError(f"alpha must be at least 0 and below 0.5, not {alpha}.")
    return alpha
