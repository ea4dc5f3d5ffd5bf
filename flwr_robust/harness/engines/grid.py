"""A simulated Grid, and the engine that runs every client in the server's process."""

from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from threading import Lock
from typing import Any, Self

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

from flwr_robust._flower import (
    SUPERLINK_NODE_ID,
    ErrorCode,
    empty_run,
    enter_run,
    set_message_id,
)
from flwr_robust.errors import SettingsError
from flwr_robust.harness.engines.node import Job, Outcome, serve

Config = Mapping[str, bool | float | int | str]

MAX_NODES = 1_000_000
FIRST_NODE_ID = 1_000_000  # so that a partition's number is never a valid id by accident


class SimulatedGrid(Grid):
    """Holds the nodes' contexts and routes messages. A subclass says where jobs run.

    Replies come in the order of the messages. There is no network to wait for, so every
    message is answered whatever `timeout` says, and no result depends on the machine's speed.
    """

    def __init__(
        self,
        *,
        num_nodes: int,
        node_configs: Sequence[Config] | None = None,
        run_config: Config | None = None,
    ) -> None:
        if not 1 <= num_nodes <= MAX_NODES:
            raise SettingsError(f"Cannot simulate {num_nodes} nodes; use 1 to {MAX_NODES:,}.")
        if node_configs is not None and len(node_configs) != num_nodes:
            raise SettingsError(
                f"Got {len(node_configs)} node configs for {num_nodes} nodes; give one a node."
            )
        self.node_ids = tuple(range(FIRST_NODE_ID, FIRST_NODE_ID + num_nodes))
        self._node_configs = node_configs or [{}] * num_nodes
        self._run_config = dict(run_config or {})
        self._states: dict[int, RecordDict] = {}
        self._replies: dict[str, Message] = {}
        self._message_ids = map(str, count(1))
        self._outbox: deque[Message] = deque()
        self._turn = Lock()
        self.set_run(empty_run(run_id=1))

    @abstractmethod
    def _execute(self, jobs: Sequence[Job]) -> list[Outcome]:
        """Run jobs of distinct nodes, and return their outcomes in order. Never re-entered."""

    def close(self) -> None:
        """Release whatever the engine holds."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run_app(self, app: ServerApp) -> Context:
        """Run a ServerApp to its end.

        Args:
            app: A ServerApp of either API.

        Returns:
            The server's context, with any state that the app left in it.
        """
        context = Context(
            self._run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), dict(self._run_config)
        )
        app(self, context)
        return context

    def set_run(self, run: Any) -> None:
        self._run = run
        enter_run(run)

    @property
    def run(self) -> Any:
        return self._run

    def get_node_ids(self) -> list[int]:
        return list(self.node_ids)

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        # A legacy server sends each message from a thread of its own. The thread that holds the
        # lock delivers for all that wait, so their messages are batched too.
        messages = list(messages)
        self._outbox.extend(messages)
        with self._turn:
            waiting = [self._outbox.popleft() for _ in range(len(self._outbox))]
            for message in waiting:
                set_message_id(message, next(self._message_ids))
            for wave in _waves(waiting):
                self._deliver(wave)
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def _deliver(self, messages: Sequence[Message]) -> None:
        jobs = []
        for message in messages:
            node_id = message.metadata.dst_node_id
            if 0 <= node_id - FIRST_NODE_ID < len(self.node_ids):
                jobs.append(Job(message, self._context(node_id)))
            else:
                error = Error(ErrorCode.NODE_UNAVAILABLE, f"There is no node {node_id}.")
                self._keep_reply(message, Message(error, reply_to=message))
        for job, outcome in zip(jobs, self._execute(jobs), strict=True):
            self._states[job.context.node_id] = outcome.state
            self._keep_reply(job.message, outcome.reply)

    def _keep_reply(self, message: Message, reply: Message) -> None:
        set_message_id(reply, f"reply-{message.metadata.message_id}")
        self._replies[message.metadata.message_id] = reply

    def _context(self, node_id: int) -> Context:
        partition = node_id - FIRST_NODE_ID
        node_config = {
            "partition-id": partition,
            "num-partitions": len(self.node_ids),
            **self._node_configs[partition],
        }
        state = self._states[node_id] if node_id in self._states else RecordDict()
        return Context(self._run.run_id, node_id, node_config, state, self._run_config)


def _waves(messages: Iterable[Message]) -> Iterable[list[Message]]:
    """Group messages so that a node's second one sees the state that its first one left."""
    sent: Counter[int] = Counter()
    waves: dict[int, list[Message]] = {}
    for message in messages:
        node_id = message.metadata.dst_node_id
        waves.setdefault(sent[node_id], []).append(message)
        sent[node_id] += 1
    return waves.values()


class LocalGrid(SimulatedGrid):
    """A Flower Grid whose nodes all run in this process, each with its own `context.state`.

    Replies come in the order of the messages, and timeouts are ignored.

    Args:
        client_app: The app that every node runs, of either API.
        num_nodes: From 1 to a million.
        node_configs: More entries for each node's `context.node_config`. Node `node_ids[i]` always
            has `partition-id` i and `num-partitions`.
        run_config: The `context.run_config` of the nodes and the server.

    Attributes:
        node_ids: The nodes' ids, in the order of their partitions.

    Example:
        >>> import numpy as np
        >>> from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
        >>> from flwr.clientapp import ClientApp
        >>> from flwr.serverapp.strategy import FedAvg
        >>> from flwr_robust.harness.engines import LocalGrid
        >>> app = ClientApp()
        >>> @app.train()
        ... def train(message, context):
        ...     arrays = ArrayRecord([np.array([context.node_config["partition-id"]], float)])
        ...     metrics = MetricRecord({"num-examples": 1})
        ...     return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
        >>> with LocalGrid(app, num_nodes=4) as grid:
        ...     result = FedAvg(fraction_evaluate=0).start(grid, ArrayRecord([np.zeros(1)]), 1)
        >>> result.arrays.to_numpy_ndarrays()
        [array([1.5])]
    """

    def __init__(
        self,
        client_app: ClientApp,
        *,
        num_nodes: int,
        node_configs: Sequence[Config] | None = None,
        run_config: Config | None = None,
    ) -> None:
        super().__init__(num_nodes=num_nodes, node_configs=node_configs, run_config=run_config)
        self._app = client_app

    def _execute(self, jobs: Sequence[Job]) -> list[Outcome]:
        return serve(self._app, jobs)
