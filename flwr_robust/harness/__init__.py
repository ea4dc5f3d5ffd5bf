"""Simulated federations: data, attacks, training, engines and sweeps."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flwr_robust.harness.attacks import Attack as Attack
    from flwr_robust.harness.datasets import Dataset as Dataset
    from flwr_robust.harness.launch import simulate as simulate
    from flwr_robust.harness.settings import Runtime as Runtime
    from flwr_robust.harness.settings import Settings as Settings

# Names load on first use, so that a mistyped setting is refused before torch is imported.
_MODULES = {
    "Attack": "attacks",
    "Dataset": "datasets",
    "Runtime": "settings",
    "Settings": "settings",
    "simulate": "launch",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
