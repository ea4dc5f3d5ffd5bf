"""The public path of the fast Grids, which live in `flwr_robust.engines`."""

from flwr_robust.engines import LocalGrid, RayGrid

__all__ = ["LocalGrid", "RayGrid"]
