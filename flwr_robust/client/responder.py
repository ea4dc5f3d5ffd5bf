"""Answering screening's requests from a client's training data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from flwr_robust.client import linear, neural
from flwr_robust.discriminators.device import pick_device
from flwr_robust.discriminators.network import NetworkFactory, perceptron
from flwr_robust.discriminators.samples import Samples
from flwr_robust.discriminators.sources import TrainingData
from flwr_robust.errors import DataError, SettingsError, explain
from flwr_robust.protocol.describe import Describe, Introduction
from flwr_robust.protocol.neural import Differentiate, Evaluate
from flwr_robust.protocol.wire import Packet, Payload, Refusal, decode, encode


@dataclass(frozen=True, kw_only=True)
class Responder:
    """The options of `screenable`, and the answers that follow from them."""

    features: torch.nn.Module | None
    discriminator: NetworkFactory | None
    columns: tuple[str, str] | None
    min_class_count: int
    batch_size: int
    device: str | torch.device

    def __post_init__(self) -> None:
        if self.min_class_count < 1 or self.batch_size < 1:
            raise SettingsError("min_class_count and batch_size must be at least 1")
        if isinstance(self.discriminator, torch.nn.Module):
            raise SettingsError(
                "`discriminator` is a module; pass a function of (shape, outputs) that builds it"
            )

    def respond(
        self, payload: Mapping[str, object], name: str, load: Callable[[], TrainingData]
    ) -> Payload:
        """Answer a request, or refuse it if the data are unfit.

        Any other failure is raised, which the server takes as a reason to ask again later.
        """
        try:
            request = decode(payload, Describe, Evaluate, Differentiate, *linear.REQUESTS)
        except DataError as error:
            raise DataError(f"cannot read the screening request: {error}") from error
        name = name[:200]
        try:
            samples = Samples(
                load(),
                pick_device(self.device),
                self.features,
                self.columns,
                self.min_class_count,
                self.batch_size,
            )
            return encode(self._answer(request, name, samples))
        except DataError as error:
            return encode(Refusal(name=name, reason=explain(error)[:1000]))

    def _answer(self, request: Packet, name: str, samples: Samples) -> Packet:
        if isinstance(request, Describe):
            return Introduction(name=name, data=samples.describe())
        if isinstance(request, Evaluate | Differentiate):
            return neural.answer(request, samples, self.discriminator or perceptron)
        return linear.answer(request, samples)
