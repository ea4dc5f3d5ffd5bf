"""Each node plays the client that its partition id names."""

from functools import lru_cache

from flwr.app import Context

from flwr_robust.harness.clients import SimulatedClients, client_app
from flwr_robust.harness.federation import Federation
from flwr_robust.harness.settings import Settings
from poisoned_federation.config import settings_of


def clients(context: Context) -> SimulatedClients:
    settings = settings_of(context, int(context.node_config["num-partitions"]))
    data_dir, device = (str(context.run_config[key]) for key in ("data-dir", "device"))
    return _load(settings.model_dump_json(), data_dir, device)


@lru_cache(maxsize=1)  # one of Flower's actors serves many nodes
def _load(settings_json: str, data_dir: str, device: str) -> SimulatedClients:
    settings = Settings.model_validate_json(settings_json)
    return SimulatedClients(Federation.load(settings, data_dir), settings, device)


app = client_app(clients)
