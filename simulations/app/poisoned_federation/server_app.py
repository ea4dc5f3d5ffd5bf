"""Wait for every node, then screen, train, measure and save."""

from logging import INFO
from pathlib import Path

from flwr.app import Context
from flwr.common import log
from flwr.serverapp import Grid, ServerApp

from flwr_robust.errors import SettingsError
from flwr_robust.harness.clients import node_order
from flwr_robust.harness.federation import MIN_CLIENTS, Federation
from flwr_robust.harness.simulation import Simulation
from poisoned_federation.config import settings_of

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    data_dir, device, out = (str(context.run_config[key]) for key in ("data-dir", "device", "out"))
    node_ids = node_order(grid)
    if len(node_ids) < MIN_CLIENTS:
        raise SettingsError(
            f'{len(node_ids)} nodes are too few. Add --federation-config "num-supernodes=50".'
        )
    settings = settings_of(context, len(node_ids))
    federation = Federation.load(settings, data_dir)
    result = Simulation(settings, federation, grid, node_ids, device=device).run()
    result.save(Path(out))
    for name in ("test_accuracy", "attack_accuracy", "poisoned_kept", "honest_kept"):
        log(INFO, "%s: %.3f", name, result.measures[name])
    log(INFO, "Saved the results in %s", Path(out).resolve())
