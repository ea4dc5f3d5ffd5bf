"""The settings that a run config stands for."""

from typing import Any

from flwr.app import Context

from flwr_robust.harness.settings import Settings


def settings_of(context: Context, clients: int) -> Settings:
    values: dict[str, Any] = {
        key.replace("-", "_"): value
        for key, value in context.run_config.items()
        if key not in ("data-dir", "device", "out") and value != "default"
    }
    return Settings(clients=clients, **values)
