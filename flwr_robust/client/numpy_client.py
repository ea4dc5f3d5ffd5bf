"""A NumPyClient that answers screening's requests."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from flwr.client import NumPyClient
from flwr.common import Config, Scalar

from flwr_robust.client.options import ClientOptions, Node
from flwr_robust.client.surroundings import caller
from flwr_robust.protocol.wire import is_screening

if TYPE_CHECKING:
    from flwr_robust.discriminators.sources import TrainingData


class RobustNumPyClient(NumPyClient):
    """Subclass this in place of NumPyClient, and implement `training_data`."""

    screening: Mapping[str, Any] = {}
    """The options of `screenable`, such as `{"min_class_count": 3}`."""

    @abstractmethod
    def training_data(self) -> TrainingData:
        """Return what `fit` trains on: arrays `(x, y)`, a Dataset or a DataLoader."""

    def get_properties(self, config: Config) -> dict[str, Scalar]:
        """Answer screening. An override must include what this returns."""
        if not is_screening(config):
            return {}
        context, has_privacy_mods = caller()
        node = Node(context.node_config if context else {}, self.training_data, has_privacy_mods)
        return ClientOptions(**self.screening).respond(config, node)
