"""The engine that runs every client in the server's process."""

from collections.abc import Sequence

from flwr.clientapp import ClientApp

from flwr_robust.harness.engines.grid import Config, SimulatedGrid
from flwr_robust.harness.engines.node import Job, Outcome, serve


class LocalGrid(SimulatedGrid):
    """A Flower Grid of `num_nodes` nodes that all run `client_app` in this process.

        with LocalGrid(client_app, num_nodes=2500) as grid:
            result = FedAvg().start(grid=grid, initial_arrays=arrays, num_rounds=100)

    Node `grid.node_ids[i]` has "partition-id" i and "num-partitions" in its node config, beside
    `node_configs[i]` if given. Each node keeps its own `context.state`.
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
