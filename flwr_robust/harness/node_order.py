"""Learning which node plays which client, on a Grid that gives its nodes random ids."""

import time
from typing import cast

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from flwr_robust.errors import ScreeningError
from flwr_robust.harness.clients import PARTITION_QUERY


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
