"""The engine that spreads clients over a machine's cores and GPUs, or over a Ray cluster."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from flwr.clientapp import ClientApp

from flwr_robust.errors import SettingsError
from flwr_robust.harness.engines.grid import Config, SimulatedGrid
from flwr_robust.harness.engines.node import Job, Outcome


class RayGrid(SimulatedGrid):
    """A Flower Grid like `LocalGrid`, whose nodes run in batches on long-lived Ray actors.

    A machine's actors share the NumPy arrays that `client_app` holds, so those are read-only. A
    lost actor is replaced, and its work is redone. Use the grid in a `with` block, or `close` it.

    Args:
        client_app: The app that every node runs, of either API.
        num_nodes: From 1 to a million.
        node_configs: More entries for each node's `context.node_config`. Node `node_ids[i]` always
            has `partition-id` i and `num-partitions`.
        run_config: The `context.run_config` of the nodes and the server.
        address: The cluster to join, as `HOST:PORT` or `auto`. By default, the Ray that this
            process is connected to, or else a new one that ends with the grid.
        cpus_per_actor: Cores that each actor reserves.
        gpus_per_actor: GPUs that each actor reserves: 0.25 puts four actors on each GPU.
        num_actors: By default, as many as fit on the cluster.

    Raises:
        SettingsError: If no cluster answers, no actor fits, or the app cannot be pickled.

    Example:
        >>> from flwr_robust.harness.engines import RayGrid
        >>> def run(server_app, client_app):
        ...     with RayGrid(client_app, num_nodes=2500, gpus_per_actor=0.25) as grid:
        ...         return grid.run_app(server_app)
    """

    def __init__(
        self,
        client_app: ClientApp,
        *,
        num_nodes: int,
        node_configs: Sequence[Config] | None = None,
        run_config: Config | None = None,
        address: str | None = None,
        cpus_per_actor: float = 1,
        gpus_per_actor: float = 0,
        num_actors: int | None = None,
    ) -> None:
        super().__init__(num_nodes=num_nodes, node_configs=node_configs, run_config=run_config)
        cpus, gpus = cpus_per_actor, gpus_per_actor
        _check_resources(cpus, gpus, num_actors)

        from flwr_robust.harness.engines import ray_pool, ray_runtime  # Ray is slow to import

        with ExitStack() as stack:
            stack.enter_context(ray_runtime.connected(address))
            size = num_actors or ray_runtime.room_for_actors(cpus=cpus, gpus=gpus)
            if size == 0:
                raise SettingsError(
                    f"No machine has {cpus:g} CPUs and {gpus:g} GPUs for a Ray actor; ask for less."
                )
            pool = ray_pool.ActorPool(client_app, size=min(size, num_nodes), cpus=cpus, gpus=gpus)
            self._pool = stack.enter_context(closing(pool))
            self._resources = stack.pop_all()

    def close(self) -> None:
        """End the actors, and Ray too if this grid started it."""
        self._resources.close()

    def _execute(self, jobs: Sequence[Job]) -> list[Outcome]:
        return self._pool.run(jobs)


def _check_resources(cpus: float, gpus: float, num_actors: int | None) -> None:
    if not (cpus > 0 and gpus >= 0) or any(amount > 1 and amount % 1 for amount in (cpus, gpus)):
        raise SettingsError(
            f"A Ray actor cannot have {cpus:g} CPUs and {gpus:g} GPUs; give fractions of one or "
            "whole numbers, and some CPU."
        )
    if num_actors is not None and num_actors < 1:
        raise SettingsError(f"Cannot run on {num_actors} Ray actors; ask for at least one.")
