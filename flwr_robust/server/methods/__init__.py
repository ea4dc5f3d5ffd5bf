"""The screening methods: which questions to ask, and what to make of the answers."""

from flwr_robust.server.methods.base import Method
from flwr_robust.server.methods.linear import Linear
from flwr_robust.server.methods.neural import Neural
from flwr_robust.server.methods.paper import Paper

METHODS: dict[str, type[Method]] = {method.name: method for method in (Linear, Neural, Paper)}

__all__ = ["METHODS", "Linear", "Method", "Neural", "Paper"]
