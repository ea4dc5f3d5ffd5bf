"""s-bucketing, which makes skewed clients' updates more alike [Karimireddy et al., 2022]."""

from collections.abc import Iterable

import numpy as np
from flwr.app import Array, ArrayRecord, Message
from flwr.serverapp.strategy import Strategy

from flwr_robust.baselines.base import Aggregate, Delegating
from flwr_robust.errors import SettingsError


class Bucketing(Delegating):
    """Averages replies in random groups, before another rule (Karimireddy et al., 2022).

    One poisoned client spoils its whole bucket, so multiply the inner rule's `alpha` by `size`.

    Args:
        strategy: The Message API strategy that aggregates the buckets' means.
        size: The replies in a bucket.
        seed: Fixes the groups.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.baselines import Bucketing, Krum
        >>> strategy = Bucketing(Krum(FedAvg(fraction_train=0.2), alpha=0.4), size=2)
    """

    def __init__(self, strategy: Strategy, *, size: int = 2, seed: int | None = None) -> None:
        if size < 1:
            raise SettingsError(f"A bucket holds at least one client, not {size}.")
        super().__init__(strategy)
        self.size = size
        self._rng = np.random.default_rng(seed)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies = list(replies)
        errors = [reply for reply in replies if reply.has_error()]
        models = [reply for reply in replies if not reply.has_error()]
        models = [models[index] for index in self._rng.permutation(len(models))]
        buckets = [models[start : start + self.size] for start in range(0, len(models), self.size)]
        return super().aggregate_train(server_round, [*errors, *map(_merge, buckets)])


def _merge(bucket: list[Message]) -> Message:
    """The bucket's first reply, carrying the mean of all of their models."""
    (name,) = bucket[0].content.array_records
    records = [reply.content.array_records[name] for reply in bucket]
    bucket[0].content[name] = ArrayRecord(
        {
            key: Array(np.asarray(np.mean([record[key].numpy() for record in records], axis=0)))
            for key in records[0]
        }
    )
    return bucket[0]
