"""Noticing training that goes on without an error, but gives no usable model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from logging import ERROR, WARNING

from flwr.common import log

from flwr_robust._flower import planned_rounds
from flwr_robust.errors import ScreeningError
from flwr_robust.schema import Array
from flwr_robust.server.updates import view


@dataclass
class Health:
    """Follows one run's rounds. Unless it is `strict`, it only logs."""

    strict: bool
    aggregated: bool
    """Some round has had a result."""
    asked: bool = False
    """Some round has asked nodes to train, which a run for evaluation alone never does."""
    _variances: set[str] = field(default_factory=set)
    _warned: bool = False

    def check_round(self, server_round: int, *, aggregated: bool, account: str) -> None:
        """Raise at the end of a run in which no round had a result, and log an error until then."""
        self.aggregated |= aggregated
        if self.aggregated or not self.asked:
            return
        problem = (
            f"no round has aggregated, so the model is untrained: {account}; repair the nodes that "
            "the log names, or let the strategy do with fewer replies"
        )
        if self.strict and server_round == planned_rounds():
            raise ScreeningError(problem)
        log(ERROR, "After round %d, %s", server_round, problem)

    def check_model(self, model: Mapping[str, bytes]) -> None:
        """Warn, once, if a running variance that was positive no longer is."""
        if self._warned:
            return
        arrays = {key: view(data) for key, data in model.items()}
        lowest = {key: arrays[key].min() for key in _possible_variances(arrays)}
        if negative := [key for key in lowest if lowest[key] < 0 and key in self._variances]:
            self._warned = True
            log(
                WARNING,
                "Array %s looks like BatchNorm's running variance and has gone negative, so the "
                "model will give NaN. Server-side optimisers such as FedAdam, and DP noise, do "
                "that: use GroupNorm or LayerNorm with them, or use FedAvg",
                negative[0],
            )
        self._variances = {key for key in lowest if lowest[key] > 0}


def _possible_variances(arrays: Mapping[str, Array]) -> list[str]:
    """Find running variances by name or, with no names, as the fourth in a row of one shape."""
    shapes = [array.shape for array in arrays.values()]
    return [
        key
        for place, (key, array) in enumerate(arrays.items())
        if array.ndim == 1 and array.size and array.dtype.kind == "f"
        if key.endswith(("running_var", "moving_variance"))
        or (key.isdigit() and shapes[:place][-3:] == [array.shape] * 3)
    ]
