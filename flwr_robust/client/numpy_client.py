"""A NumPyClient that answers screening's requests."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from flwr.client import NumPyClient
from flwr.common import Config, Scalar

from flwr_robust.client.options import ClientOptions
from flwr_robust.protocol.wire import is_screening

if TYPE_CHECKING:
    import torch

    from flwr_robust.discriminators.network import NetworkFactory
    from flwr_robust.discriminators.sources import TrainingData


class RobustNumPyClient(NumPyClient):
    """Subclass this in place of NumPyClient, and implement `training_data`.

    The `screening_` attributes are the options of `screenable`, and the node's name. Set them on
    the class or on an instance.
    """

    screening_name: str = ""
    screening_features: torch.nn.Module | None = None
    screening_discriminator: NetworkFactory | None = None
    screening_columns: tuple[str, str] | None = None
    screening_min_class_count: int = 1
    screening_batch_size: int = 256
    screening_device: str | torch.device = "auto"

    @abstractmethod
    def training_data(self) -> TrainingData:
        """Return what `fit` trains on: arrays `(x, y)`, a Dataset or a DataLoader."""

    def get_properties(self, config: Config) -> dict[str, Scalar]:
        """Answer screening. An override must include what this returns."""
        if not is_screening(config):
            return {}
        # A function that is set on the class must not be bound to the instance.
        discriminator: Any = vars(self).get(
            "screening_discriminator", type(self).screening_discriminator
        )
        options = ClientOptions(
            features=self.screening_features,
            discriminator=discriminator,
            columns=self.screening_columns,
            min_class_count=self.screening_min_class_count,
            batch_size=self.screening_batch_size,
            device=self.screening_device,
        )
        return options.respond(config, str(self.screening_name), self.training_data)
