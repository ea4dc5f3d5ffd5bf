"""From settings to a running simulation on one of the engines."""

from collections.abc import Iterator
from contextlib import contextmanager

from flwr_robust.data.node_data import pick_device
from flwr_robust.data.pretrained import check_features
from flwr_robust.errors import SettingsError
from flwr_robust.harness import defenses
from flwr_robust.harness.batching import batched
from flwr_robust.harness.clients import SimulatedClients, client_app
from flwr_robust.harness.engines import LocalGrid, RayGrid
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.models import build_model
from flwr_robust.harness.results import Result
from flwr_robust.harness.samples import is_text
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.simulation import Progress, Simulation, quietly
from flwr_robust.server.transport import check_size

_GPU_SHARE = 0.25


def simulate(
    settings: Settings, runtime: Runtime | None = None, *, progress: Progress = quietly
) -> Result:
    """Poison a federation, defend it, train a model and measure the outcome.

    Args:
        settings: What to simulate.
        runtime: Where to find the data and compute. By default, in this process.
        progress: Is called with a stage's name, its steps done, and its steps in all or None.

    Returns:
        A result with the `measures`, the `history` of accuracies, the `verdict`, the names of the
        truly `poisoned` clients and the trained `model`. Its `save(folder)` writes them to files.

    Raises:
        SettingsError: If the settings do not suit each other or the data.
        DataError: If the data cannot be read.

    Example:
        >>> from flwr_robust.harness import Settings, simulate
        >>> result = simulate(Settings(clients=10, poisoned=0.2, defense="oracle", rounds=2))
        >>> len(result.poisoned), result.measures["poisoned_kept"]
        (2, 0.0)
    """
    with launched(settings, runtime or Runtime(), progress=progress) as simulation:
        return simulation.run()


def prepare(settings: Settings, runtime: Runtime) -> Federation:
    """Build the federation, and raise now for whatever would otherwise fail in mid-run."""
    if runtime.engine == "local":
        pick_device(runtime.device)
    method = defenses.build_method(settings)
    defenses.build_strategy(settings)
    federation = Federation.load(settings, runtime.data_dir)
    dataset = federation.dataset
    if federation.poisoned.all():
        raise SettingsError("No honest client is left. Lower --poisoned.")
    if method:
        check_size(len(federation), method.name)
    if method and settings.clean and (settings.screen_epsilon or not method.cleans):
        raise SettingsError("Only linear without --screen-epsilon can clean. Drop --clean.")
    if method and settings.features:
        check_features(settings.features, None if is_text(dataset.train_x) else dataset.shape)
    if dataset.target_units and method:
        from flwr_robust.offline.screen import check_task  # its file readers are slow to import

        check_task("regression", method, settings.screen_epsilon)
    if dataset.target_units and settings.defense in ("lfighter", "sce"):
        raise SettingsError(f"{settings.defense} needs classes. Choose another defense.")
    build_model(settings, dataset)
    return federation


@contextmanager
def launched(
    settings: Settings, runtime: Runtime, *, progress: Progress = quietly
) -> Iterator[Simulation]:
    """Yield a simulation whose engine runs until the block ends."""
    federation = prepare(settings, runtime)
    clients = SimulatedClients(federation, settings, runtime.device)
    app = batched(client_app(lambda _: clients, device=runtime.device), clients)
    # A cluster's workers may have GPUs that this machine lacks.
    server_device = "auto" if runtime.device == "cuda" else runtime.device
    grid: LocalGrid | RayGrid
    if runtime.engine == "local":
        grid = LocalGrid(app, num_nodes=len(federation))
    else:
        grid = RayGrid(
            app,
            num_nodes=len(federation),
            address=runtime.ray_address,
            cpus_per_actor=runtime.ray_cpus,
            gpus_per_actor=_gpus_per_actor(runtime),
            num_actors=runtime.ray_actors,
        )
    with grid:
        yield Simulation(
            settings, federation, grid, grid.node_ids, device=server_device, progress=progress
        )


@contextmanager
def kept_warm(runtime: Runtime) -> Iterator[Runtime]:
    """Yield a runtime for several simulations, which then share one connection to Ray."""
    if runtime.engine == "local":
        yield runtime
        return
    from flwr_robust.harness.engines import ray_runtime  # Ray is slow to import

    with ray_runtime.connected(runtime.ray_address):
        yield runtime.model_copy(update={"ray_address": None})


def _gpus_per_actor(runtime: Runtime) -> float:
    if runtime.ray_gpus is not None:
        return runtime.ray_gpus
    on_gpu = runtime.device == "cuda" or pick_device(runtime.device).type == "cuda"
    return _GPU_SHARE if on_gpu else 0
