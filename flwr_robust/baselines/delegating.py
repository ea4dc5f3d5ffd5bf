"""A strategy that leaves everything to another, for subclasses that change one step."""

from collections.abc import Iterable

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flwr_robust.server.average import QuickFedAvg

Aggregate = tuple[ArrayRecord | None, MetricRecord | None]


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
