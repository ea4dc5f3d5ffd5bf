"""Training rounds that are the same for every defence, so that comparisons are paired."""

from collections.abc import Iterable, Sequence

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from flwr_robust.baselines.delegating import Aggregate, Delegating
from flwr_robust.errors import DataError, SettingsError
from flwr_robust.harness.defenses import learning_rate
from flwr_robust.harness.settings import Settings
from flwr_robust.harness.traffic import SomeNodes
from flwr_robust.harness.training import cohort, decayed
from flwr_robust.server.wrapper import layers


class Scheduled(Delegating):
    """Gives `strategy` each round's cohort and learning rate, and its replies in a fixed order.

    The seed draws a cohort from the whole federation. Members that a defence hides from the Grid
    are left out and not replaced, so removing one client changes no other client's rounds.
    """

    def __init__(self, strategy: Strategy, settings: Settings, node_ids: Sequence[int]) -> None:
        super().__init__(strategy)
        self._settings, self._node_ids = settings, node_ids
        self._partitions = {node: partition for partition, node in enumerate(node_ids)}
        self._needed = _nodes_needed(strategy)
        if self._needed > (size := len(cohort(settings, len(node_ids), 1))):
            raise SettingsError(
                f"The strategy needs {self._needed} nodes, but a round has {size}. "
                "Raise --fraction."
            )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        settings, visible = self._settings, set(grid.get_node_ids())
        drawn = cohort(settings, len(self._node_ids), server_round)
        members = [node for client in drawn if (node := self._node_ids[client]) in visible]
        if len(members) < self._needed:  # Flower would wait for more
            return []
        config["learning-rate"] = decayed(learning_rate(settings), server_round, settings.rounds)
        return super().configure_train(server_round, arrays, config, SomeNodes(grid, members))

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies = sorted(replies, key=lambda r: self._partitions.get(r.metadata.src_node_id, -1))
        if not replies:
            return None, None
        if all(reply.has_error() for reply in replies):
            raise DataError(f"Every client failed to train: {replies[0].error.reason}")
        return super().aggregate_train(server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # the harness evaluates centrally, on clean data


def _nodes_needed(strategy: Strategy) -> int:
    minimums = ("min_train_nodes", "min_available_nodes")
    return max(1, *(getattr(layer, name, 1) for layer in layers(strategy) for name in minimums))
