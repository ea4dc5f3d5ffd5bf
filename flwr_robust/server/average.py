"""Flower's FedAvg, without its cost of parsing and copying every array."""

from collections.abc import Iterable
from typing import cast

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from flwr_robust._flower import valid_train_replies
from flwr_robust.server.updates import view


class QuickFedAvg(FedAvg):
    """The same arithmetic in the same order. The time that it saves pays for vetting replies."""

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        sound = valid_train_replies(self, replies)
        if not sound:
            return None, None
        contents = [reply.content for reply in sound]
        weights = [self._weight(content) for content in contents]
        total = sum(weights)
        sums: dict[str, np.ndarray] = {}
        for content, weight in zip(contents, weights, strict=True):
            [record] = content.array_records.values()
            for key, array in record.items():
                if key in sums:
                    sums[key] += view(array.data) * (weight / total)
                else:
                    sums[key] = view(array.data) * (weight / total)
        arrays = ArrayRecord({key: Array(np.asarray(value)) for key, value in sums.items()})
        return arrays, self.train_metrics_aggr_fn(contents, self.weighted_by_key)

    def _weight(self, content: RecordDict) -> float:
        [metrics] = content.metric_records.values()
        return cast(float, metrics[self.weighted_by_key])
