"""Screening the user's own data, through the strategy and the client code of a deployment."""

import inspect
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from flwr_robust.client.answers import COMPLAINT
from flwr_robust.client.app import ScreenableApp
from flwr_robust.client.node import Node, memory_of
from flwr_robust.data.embedding import load_features
from flwr_robust.data.node_data import NodeData, node_device, pick_device
from flwr_robust.data.options import ClientOptions, TrainingData
from flwr_robust.data.tables import encode_table
from flwr_robust.errors import DataError, NodeError, ScreeningError, SettingsError, explain
from flwr_robust.harness.engines import LocalGrid
from flwr_robust.methods import METHODS, method_class, resolve_method
from flwr_robust.methods.base import Method
from flwr_robust.offline.agreement import agree
from flwr_robust.offline.evidence import Listing
from flwr_robust.offline.readers.clients import BATCH_SIZE, ClientFiles
from flwr_robust.offline.readers.partitioners import EXAMPLE
from flwr_robust.options import unknown
from flwr_robust.privacy.public_schema import PublicSchema
from flwr_robust.protocol.cleaning import Suspect
from flwr_robust.protocol.refusals import DETAILS
from flwr_robust.server.strategy import RobustFedAvg
from flwr_robust.server.transport import MIN_NODES
from flwr_robust.verdict import ClientVerdict, Task, Verdict, printable


class Watched(ScreenableApp):
    """A ClientApp that collects its nodes' `suspects` and `complaints`, by node id.

    Deployed nodes never send those. Here the user holds all the data, and so may read them.
    """

    def __init__(self, data: Callable[[Context], TrainingData], options: ClientOptions) -> None:
        super().__init__(ClientApp(), data, options)
        self.suspects: dict[str, Sequence[Suspect]] = {}
        self.complaints: dict[str, str] = {}

    def __call__(self, message: Message, context: Context) -> Message:
        try:
            reply = super().__call__(message, context)
        except NodeError as error:
            cause = error.__context__ or error
            raise NodeError(f"{type(cause).__name__}: {explain(cause)}") from None
        if complaint := memory_of(context).get(COMPLAINT):
            self.complaints[str(context.node_id)] = complaint
        return reply

    def node(self, message: Message, context: Context) -> Node:
        onlooker = partial(self.suspects.__setitem__, str(context.node_id))
        return replace(super().node(message, context), onlooker=onlooker)

    def in_full(self, client: ClientVerdict) -> str:
        """Return a client's reason, with the details that its node did not send."""
        if not client.reason.endswith(DETAILS):
            return client.reason
        complaint = self.complaints[client.id]
        return f"It cannot be screened: {complaint}." if client.code == "unfit" else complaint


def named_method(name: str, **options: float) -> Method:
    """Build a method from the options of the command line."""
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    if foreign := options.keys() - inspect.signature(method_class(name)).parameters:
        raise SettingsError(f"{name} takes no --{min(foreign).replace('_', '-')}. Drop it.")
    return method_class(name)(**options)


def check_task(task: Task | None, method: Method, epsilon: float | None) -> None:
    """Raise if the method cannot screen this task, before any work is done."""
    if task not in (None, "classification") and (epsilon or not method.any_task):
        raise SettingsError(f"For {task}, screen with linear and without --screen-epsilon.")


def screen_clients(
    clients: ClientFiles,
    *,
    method: str | Method = "linear",
    features: str | None = None,
    seed: int | None = None,
    clean: bool = False,
    min_class_count: int = 1,
    device: str = "auto",
    screen_epsilon: float | None = None,
    screen_delta: float = 1e-5,
) -> tuple[Verdict, dict[str, Listing]]:
    """Give each client a node, and screen those.

    Return a verdict whose ids are their names, and the suspects of the cleaned and removed.
    """
    if clean and (screen_epsilon is not None or not resolve_method(method).cleans):
        raise SettingsError(
            "Only linear without a privacy budget can clean. "
            "Drop --clean, or else --method and --screen-epsilon."
        )
    check_task(clients.task, resolve_method(method), screen_epsilon)
    if clients.central:
        raise SettingsError(
            "This is one data set, not yet split among clients. "
            f"Pass --client-column NAME, or a partitioner: --partitioner {EXAMPLE}."
        )
    names = sorted([*clients.data, *clients.unfit], key=lambda name: (len(name), name))
    if len(names) < MIN_NODES:
        raise DataError(
            f"Found {len(names)} clients; it takes {MIN_NODES} to tell what is normal. Add more."
        )
    if features is not None and clients.data:
        from flwr_robust.data.pretrained import check_features  # torch is slow to import

        shapes = Counter(None if c.is_text else c.x.shape[1:] for c in clients.data.values())
        check_features(features, None if clients.inputs == "text" else shapes.most_common(1)[0][0])

    @cache  # every message loads the data, and a table need be encoded only once
    def load(name: str) -> TrainingData:
        if name in clients.unfit:
            raise DataError(clients.unfit[name])
        if name in clients.cells and not features and screen_epsilon is None:
            return encode_table(clients.cells[name].items()), clients.data[name].labels
        return clients.data[name].x, clients.data[name].labels

    def data(context: Context) -> TrainingData:
        return load(names[int(context.node_config["partition-id"])])

    options: dict[str, Any] = {"min_class_count": min_class_count, "device": device}
    options |= {"task": clients.task, "inputs": clients.inputs}
    options |= {} if features else {"batch_size": BATCH_SIZE}
    if any(each.x.ndim > 2 for each in clients.data.values()):
        pick_device(device)  # loads torch, so that images go to a GPU if there is one
    app = Watched(data, ClientOptions(features=features, clean=clean, **options))
    strategy = RobustFedAvg(
        method=method,
        out=False,
        seed=seed,
        expected_nodes=len(names),
        screen_epsilon=screen_epsilon,
        screen_delta=screen_delta,
        schema=None if screen_epsilon is None else _public_schema(clients, features, device),
    )
    with LocalGrid(app, num_nodes=len(names)) as grid:
        named = dict(zip(map(str, grid.node_ids), names, strict=True))
        try:
            verdict = strategy.screen(grid)
        except ScreeningError as error:
            if not str(error).endswith(DETAILS):
                raise
            node, complaint = min(app.complaints.items())
            cause = f" In {printable(named[node])}: {complaint}"
            raise ScreeningError(str(error).removesuffix(DETAILS) + cause) from None
    by_node = {client.id: client for client in verdict.clients}
    renamed = tuple(
        by_node[node].model_copy(
            update={"id": name, "name": name, "reason": app.in_full(by_node[node])}
        )
        for node, name in named.items()
    )
    listings = {
        client.name: Listing(client, app.suspects[node])
        for node, client in zip(named, renamed, strict=True)
        if app.suspects.get(node)
    }
    return verdict.model_copy(update={"clients": renamed}), listings


def _public_schema(clients: ClientFiles, features: str | None, device: str) -> PublicSchema | None:
    """What the operator of a private deployment would know: the labels and the scales."""
    descriptions, module = {}, load_features(features)
    for name, data in clients.data.items():
        with suppress(DataError, SettingsError):  # screening itself reports such clients
            samples = NodeData(
                (data.x, data.labels), node_device(device), module, inputs=clients.inputs
            )
            descriptions[name] = samples.describe()
    if not descriptions:
        return None
    schema, _ = agree(descriptions)
    return PublicSchema(
        labels=schema.labels, centre=schema.centre.tolist(), scale=schema.scale.tolist()
    )
