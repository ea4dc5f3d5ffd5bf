"""A client's screening options. Nothing here imports torch, which only answering needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from flwr_robust.errors import SettingsError
from flwr_robust.protocol.wire import Payload

if TYPE_CHECKING:
    import torch

    from flwr_robust.discriminators.network import NetworkFactory
    from flwr_robust.discriminators.sources import TrainingData


@dataclass(frozen=True)
class Node:
    """The node that answers a request."""

    config: Mapping[str, bool | float | int | str]
    load: Callable[[], TrainingData]
    has_privacy_mods: bool
    entropy: Callable[[int], bytes] = os.urandom
    """The source of its noise. Only a simulation, to be repeatable, has another."""

    @property
    def name(self) -> str:
        """The name that the operator gave it, or else its partition's number."""
        return str(self.config.get("name", self.config.get("partition-id", "")))[:200]


@dataclass(frozen=True, kw_only=True)
class ClientOptions:
    """See `screenable`."""

    features: torch.nn.Module | None = None
    discriminator: NetworkFactory | None = None
    columns: tuple[str, str] | None = None
    min_class_count: int = 1
    allow_unprotected: bool = False
    batch_size: int = 256
    device: str | torch.device = "auto"

    def __post_init__(self) -> None:
        if self.min_class_count < 1 or self.batch_size < 1:
            raise SettingsError("min_class_count and batch_size must be at least 1")
        if hasattr(self.discriminator, "state_dict") and not isinstance(self.discriminator, type):
            raise SettingsError(
                "`discriminator` is a module; pass a function of (shape, outputs) that builds it"
            )

    def respond(self, request: Mapping[str, object], node: Node) -> Payload:
        """Answer one of screening's requests."""
        # A SuperNode starts a process for each message, and training may have no use for torch.
        from flwr_robust.client.answers import respond

        return respond(request, node, self)
