"""From a defence's name to its screening method, its strategy and its learning rate."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from flwr.serverapp.strategy import FedMedian, FedTrimmedAvg, Strategy

from flwr_robust import baselines
from flwr_robust.errors import SettingsError
from flwr_robust.harness.settings import Settings
from flwr_robust.methods import METHODS, method_class
from flwr_robust.methods.base import Method
from flwr_robust.options import look_up, unknown
from flwr_robust.server.average import QuickFedAvg

T = TypeVar("T")

STRATEGIES: dict[str, Callable[..., Strategy]] = {
    **dict.fromkeys((*METHODS, "oracle", "none"), lambda: QuickFedAvg()),
    "krum": baselines.Krum,
    "multi-krum": baselines.MultiKrum,
    "geometric-median": baselines.GeometricMedian,
    "iterative-filtering": baselines.IterativeFiltering,
    "lfighter": baselines.LFighter,
    "sce": baselines.SymmetricCrossEntropy,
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
    return settings.defense in (*METHODS, "oracle")


def build_method(settings: Settings) -> Method | None:
    """The screening method, if the defence has one."""
    if settings.defense not in METHODS:
        return None
    return _call(method_class(settings.defense), settings.alpha, settings.defense_options)


def build_strategy(settings: Settings) -> Strategy:
    """The strategy that aggregates each round's replies."""
    factory, size = look_up("defense", settings.defense, STRATEGIES), settings.bucket_size
    options = {} if settings.defense in METHODS else settings.defense_options
    strategy = _call(factory, min(size * settings.alpha, _LARGEST_ALPHA), options)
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


def _call(factory: Callable[..., T], alpha: float, options: dict[str, Any]) -> T:
    """Pass the options on, and alpha too where it is taken."""
    accepted = inspect.signature(factory).parameters
    for name in options:
        if name not in accepted:
            raise unknown("defense option", name, accepted)
    try:
        return factory(**({"alpha": alpha} if "alpha" in accepted else {}) | options)
    except TypeError as error:
        raise SettingsError(f"The defense's options do not suit it: {error}.") from error
