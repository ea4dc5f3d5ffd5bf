"""Looking through strategies that wrap other strategies."""

from collections.abc import Iterator
from typing import Any


def layers(strategy: Any) -> Iterator[Any]:
    """Yield a strategy and those that it wraps in turn, as Flower's own wrappers name them."""
    while strategy is not None:
        yield strategy
        strategy = getattr(strategy, "strategy", None)
