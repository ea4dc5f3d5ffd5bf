"""Flower Grids that simulate thousands of nodes at close to the cost of their arithmetic."""

from flwr_robust.harness.engines.local import LocalGrid

__all__ = ["LocalGrid"]
