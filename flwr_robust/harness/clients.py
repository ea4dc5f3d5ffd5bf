"""The ClientApp of a simulated federation, and finding which node plays which client."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from flwr_robust.baselines import symmetric_cross_entropy
from flwr_robust.client.app import ScreenableApp
from flwr_robust.client.node import Node
from flwr_robust.client.quarantine import Quarantine, cleaned
from flwr_robust.data.node_data import pick_device
from flwr_robust.data.options import ClientOptions
from flwr_robust.errors import ScreeningError
from flwr_robust.harness.attacks import Samples
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.models import Classifier, build_model
from flwr_robust.harness.privacy import noise_deviation, privatised
from flwr_robust.harness.records import Loader, to_record
from flwr_robust.harness.samples import as_numbers
from flwr_robust.harness.seeds import stream
from flwr_robust.harness.settings import Settings
from flwr_robust.harness.training import (
    Loss,
    Treatment,
    draw_batches,
    draw_epochs,
    train_locally,
    usual_loss,
)

PARTITION_QUERY = "node_order"
QUARANTINE_QUERY = "quarantine"


class SimulatedClients:
    """Plays any client of a federation. One model serves them all, one after another."""

    def __init__(self, federation: Federation, settings: Settings, device: str = "auto") -> None:
        self.federation = federation
        self.settings = settings
        self.device = device

    @cached_property
    def model(self) -> Classifier:
        """Built on first use, so that it lands on the device of the process that trains."""
        return build_model(self.settings, self.federation.dataset).to(pick_device(self.device))

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.model.body)

    @cached_property
    def noise(self) -> float:
        return noise_deviation(self.settings, len(self.federation))

    def data(self, context: Context) -> Samples:
        """Return a client's samples, without saying which are poisoned."""
        x, y, _ = self.federation[partition_id(context)]
        return x, y

    def named_data(self, context: Context) -> Samples:
        """Return them with the user's class names as labels, for screening's reasons to quote."""
        (x, y), names = self.data(context), self.federation.dataset.class_names
        return x, y if names is None else np.array(names)[y]

    def training_data(self, context: Context) -> Samples:
        """Return the samples that remain after cleaning, or after the sample oracle's choice."""
        if self.settings.defense == "sample-oracle":
            x, y, poison = self.federation[partition_id(context)]
            return x[~poison], y[~poison]
        if not self.settings.clean:
            return self.data(context)
        x, y = cleaned(context, self.named_data(context))
        names = self.federation.dataset.class_names
        return x, y if names is None else (y[:, None] == np.array(names)).argmax(axis=1)

    def train(self, message: Message, context: Context) -> Message:
        model, config = self.model, config_of(message)
        self.loader.load(arrays_of(message))
        x, y = (as_tensor(part, model) for part in self.training_data(context))
        batches, rng = self.batches(message, context, len(y))
        treat: Treatment = (
            partial(privatised, deviation=self.noise, rng=rng) if self.noise else tuple
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**63)))  # for dropout
            rate = cast(float, config["learning-rate"])
            train_locally(
                model, x, y, batches, learning_rate=rate, loss=loss_for(config), treat=treat
            )
        return trained_reply(message, self.loader.state, len(y))

    def batches(
        self, message: Message, context: Context, size: int
    ) -> tuple[list[Tensor], Generator]:
        """A client's minibatches for this round, and its generator for any further choice."""
        settings, client = self.settings, partition_id(context)
        rng = stream(settings.seed, "train", client, cast(int, config_of(message)["server-round"]))
        if epochs := settings.local_epochs:
            return draw_epochs(size, epochs=epochs, batch_size=settings.batch_size, rng=rng), rng
        steps = settings.local_steps
        return draw_batches(size, steps=steps, batch_size=settings.batch_size, rng=rng), rng


def client_app(
    clients: Callable[[Context], SimulatedClients], *, device: str = "auto"
) -> ClientApp:
    """Return an ordinary training app that answers screening, and the harness's two queries."""
    app = ClientApp()

    @app.train()
    def train(message: Message, context: Context) -> Message:
        return clients(context).train(message, context)

    @app.query(PARTITION_QUERY)
    def answer_partition_query(message: Message, context: Context) -> Message:
        return Message(
            RecordDict({"node": ConfigRecord({**context.node_config})}), reply_to=message
        )

    @app.query(QUARANTINE_QUERY)
    def answer_quarantine_query(message: Message, context: Context) -> Message:
        """Tell which samples were set aside, which a real node never does."""
        held = Quarantine.held(context)
        rows = ConfigRecord({"rows": [suspect.row for suspect in held.suspects] if held else []})
        return Message(RecordDict({"quarantine": rows}), reply_to=message)

    return _SeededApp(app, clients, device)


class _SeededApp(ScreenableApp):
    """Like the app that `screenable` returns, but with options and noise from the settings."""

    def __init__(
        self, app: ClientApp, clients: Callable[[Context], SimulatedClients], device: str
    ) -> None:
        options = ClientOptions(device=device)
        super().__init__(app, lambda context: clients(context).named_data(context), options)
        self._clients = clients

    def options_for(self, context: Context) -> ClientOptions:
        clients = self._clients(context)
        settings = clients.settings
        task = "regression" if clients.federation.dataset.target_units else settings.task
        return replace(self.options, task=task, features=settings.features, clean=settings.clean)

    def node(self, message: Message, context: Context) -> Node:
        node, settings = super().node(message, context), self._clients(context).settings
        seed = stream(settings.seed, "noise", partition_id(context)).integers(2**63)
        return replace(node, noise_seed=int(seed))


def as_tensor(values: NDArray[Any], model: Classifier) -> Tensor:
    return torch.from_numpy(as_numbers(values)).to(model.mean.device)


def trained_reply(message: Message, state: Mapping[str, Tensor], examples: int) -> Message:
    metrics = MetricRecord({"num-examples": examples})
    return Message(RecordDict({"arrays": to_record(state), "metrics": metrics}), reply_to=message)


def arrays_of(message: Message) -> ArrayRecord:
    return cast(ArrayRecord, message.content["arrays"])


def config_of(message: Message) -> ConfigRecord:
    return cast(ConfigRecord, message.content["config"])


def partition_id(context: Context) -> int:
    return int(context.node_config["partition-id"])


def loss_for(config: ConfigRecord) -> Loss:
    """The usual loss, unless the server asks for symmetric cross-entropy."""
    if "sce-forward" not in config:
        return usual_loss
    forward, reverse = cast(float, config["sce-forward"]), cast(float, config["sce-reverse"])
    return partial(symmetric_cross_entropy, forward=forward, reverse=reverse)


def quarantined_rows(grid: Grid, nodes: Iterable[int]) -> dict[int, list[int]]:
    """Return the positions of the samples that each of these nodes has set aside."""
    calls = [Message(RecordDict(), node, f"query.{QUARANTINE_QUERY}") for node in nodes]
    return {
        reply.metadata.src_node_id: cast(list[int], reply.content["quarantine"]["rows"])
        for reply in (grid.send_and_receive(calls) if calls else ())
    }


def node_order(grid: Grid, *, timeout: float = 3600) -> list[int]:
    """Wait until every partition's node has registered, and return their ids in partition order."""
    deadline = time.monotonic() + timeout
    partitions: dict[int, int] = {}
    expected = 1
    while len(partitions) < expected:
        if (time_left := deadline - time.monotonic()) <= 0:
            raise ScreeningError(f"Only {len(partitions)} nodes came within {timeout:g} s.")
        new = [node for node in grid.get_node_ids() if node not in partitions]
        if not new:
            time.sleep(0.1)
            continue
        calls = [Message(RecordDict(), node, f"query.{PARTITION_QUERY}") for node in new]
        for reply in grid.send_and_receive(calls, timeout=time_left):
            if reply.has_error():
                raise ScreeningError(f"A node failed to name its partition: {reply.error.reason}")
            config = reply.content.config_records["node"]
            partitions[reply.metadata.src_node_id] = int(cast(int, config["partition-id"]))
            expected = int(cast(int, config["num-partitions"]))
    return sorted(partitions, key=partitions.__getitem__)
