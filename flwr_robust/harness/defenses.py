"""From a defence's name to its screening method, its strategy and its learning rate."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedMedian, FedTrimmedAvg, Strategy

from flwr_robust import baselines
from flwr_robust.baselines.base import Aggregate, Delegating
from flwr_robust.errors import DataError, SettingsError
from flwr_robust.harness.settings import Settings
from flwr_robust.harness.traffic import SomeNodes
from flwr_robust.harness.training import cohort, decayed
from flwr_robust.methods import METHODS, method_class
from flwr_robust.methods.base import Method
from flwr_robust.options import look_up, unknown
from flwr_robust.server.inner import layers
from flwr_robust.server.updates import DROPPED, QuickFedAvg

T = TypeVar("T")

ORACLES = ("oracle", "sample-oracle")
"""These know the truth. One leaves out the poisoned clients, and the other only their poison."""

STRATEGIES: dict[str, Callable[..., Strategy]] = {
    **dict.fromkeys((*METHODS, *ORACLES, "none"), lambda: QuickFedAvg()),
    "krum": baselines.Krum,
    "multi-krum": baselines.MultiKrum,
    "geometric-median": baselines.GeometricMedian,
    "iterative-filtering": baselines.IterativeFiltering,
    "lfighter": baselines.LFighter,
    "sce": baselines.SymmetricCrossEntropy,
    "flame": baselines.Flame,
    "rlr": baselines.RobustLearningRate,
    "alignins": baselines.AlignIns,
    "median": FedMedian,
    "trimmed-mean": lambda alpha: FedTrimmedAvg(beta=alpha),
}

_LEARNING_RATES = {"mlp": 0.5, "cnn": 0.1, "vgg13": 0.01}
_OTHER_LEARNING_RATE = 0.1
# Rules whose steps are noisier, or whose loss is steeper, than FedAvg's need a smaller rate.
_RATE_FACTORS = {"krum": 0.2, "sce": 0.4}
_LARGEST_ALPHA = 0.49


def is_screened(settings: Settings) -> bool:
    """Whether the defence picks clients before training, and not in each round."""
    return settings.defense in (*METHODS, *ORACLES)


def build_method(settings: Settings) -> Method | None:
    """The screening method, if the defence has one."""
    if settings.defense not in METHODS:
        return None
    return _call(method_class(settings.defense), settings.defense_options, alpha=settings.alpha)


def build_strategy(settings: Settings) -> Strategy:
    """The strategy that aggregates each round's replies."""
    factory, size = look_up("defense", settings.defense, STRATEGIES), settings.bucket_size
    options = {} if settings.defense in METHODS else settings.defense_options
    alpha = min(size * settings.alpha, _LARGEST_ALPHA)
    strategy = _call(factory, options, alpha=alpha, seed=settings.seed)
    if not isinstance(strategy, Strategy):
        raise SettingsError(f"{settings.defense} must return a flwr.serverapp.strategy.Strategy.")
    if size == 1:
        return strategy
    if is_screened(settings):
        raise SettingsError("Bucketing goes before an aggregator such as krum. Drop --bucket-size.")
    return baselines.Bucketing(strategy, size=size, seed=settings.seed)


def learning_rate(settings: Settings) -> float:
    """The rate at which training starts."""
    usual = _LEARNING_RATES.get(settings.model, _OTHER_LEARNING_RATE)
    return settings.learning_rate or usual * _RATE_FACTORS.get(settings.defense, 1)


def _call(factory: Callable[..., T], options: dict[str, Any], **offered: float) -> T:
    """Pass the options on, with whichever of the `offered` arguments the factory takes."""
    accepted = inspect.signature(factory).parameters
    for name in options:
        if name not in accepted:
            raise unknown("defense option", name, accepted)
    try:
        return factory(**{key: offered[key] for key in offered if key in accepted} | options)
    except TypeError as error:
        raise SettingsError(f"The defense's options do not suit it: {error}.") from error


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
        # Replies that vetting dropped mean that training diverged, which is a result and no error.
        if all(reply.has_error() and reply.error.code != DROPPED for reply in replies):
            raise DataError(f"Every client failed to train: {replies[0].error.reason}")
        return super().aggregate_train(server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return []  # the harness evaluates centrally, on clean data


def _nodes_needed(strategy: Strategy) -> int:
    minimums = ("min_train_nodes", "min_available_nodes")
    return max(1, *(getattr(layer, name, 1) for layer in layers(strategy) for name in minimums))
