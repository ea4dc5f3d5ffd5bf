"""The strategies for apps on Flower's legacy API: `flwr.server.strategy` and `server_fn`."""

from flwr_robust.server.legacy import RobustFedAvg, Screened

__all__ = ["RobustFedAvg", "Screened"]
