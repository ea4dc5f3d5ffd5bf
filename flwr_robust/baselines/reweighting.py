"""What robust aggregators share: each is a weighted average whose weights depend on the updates."""

from abc import abstractmethod
from collections.abc import Iterable
from logging import getLogger

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from numpy.typing import NDArray

from flwr_robust.baselines.delegating import Aggregate, Delegating
from flwr_robust.errors import SettingsError

Floats = NDArray[np.float64]

log = getLogger(__name__)


class Reweighting(Delegating):
    """Gives the inner strategy the replies that `weigh` keeps, with its weights as their counts.

    Replies whose arrays are misshapen or not finite are left out first.
    """

    @abstractmethod
    def weigh(self, updates: list[Floats]) -> Floats:
        """One weight a client. `updates[k][i]` is client i's change to the model's array k."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._model = {key: array.numpy() for key, array in arrays.items()}
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies = list(replies)
        kept = [reply for reply in replies if reply.has_error()]
        if sound := [reply for reply in replies if not reply.has_error() and self._fits(reply)]:
            for reply, weight in zip(sound, self.weigh(self._updates(sound)), strict=True):
                if weight > 0:
                    (metrics,) = reply.content.metric_records.values()
                    metrics[self.weighted_by_key] = float(weight)
                    kept.append(reply)
        return super().aggregate_train(server_round, kept)

    def _fits(self, reply: Message) -> bool:
        shapes = {key: array.shape for key, array in self._model.items()}
        records = list(reply.content.array_records.values())
        fits = (
            len(records) == len(reply.content.metric_records) == 1
            and {key: tuple(array.shape) for key, array in records[0].items()} == shapes
            and all(np.isfinite(array.numpy()).all() for array in records[0].values())
        )
        if not fits:
            log.warning("Node %d sent a misshapen or non-finite model.", reply.metadata.src_node_id)
        return fits

    def _updates(self, replies: list[Message]) -> list[Floats]:
        # Distances between whole models would lose small updates to rounding.
        records = [next(iter(reply.content.array_records.values())) for reply in replies]
        updates = []
        for key, start in self._model.items():
            updates.append(np.array([record[key].numpy() for record in records], dtype=np.float64))
            updates[-1] -= start
        return updates


def gram(updates: list[Floats]) -> Floats:
    """The inner products of the clients' whole updates."""
    layers = [layer.reshape(len(layer), -1) for layer in updates]
    return np.asarray(sum(layer @ layer.T for layer in layers))


def checked_alpha(alpha: float) -> float:
    """The share of poisoned clients to allow for, which must leave an honest majority."""
    if not 0 <= alpha < 0.5:
        raise SettingsError(f"alpha must be at least 0 and below 0.5, not {alpha}.")
    return alpha
