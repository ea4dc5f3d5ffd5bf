"""The server's share of a training round."""

from collections.abc import Iterable
from statistics import median
from time import perf_counter

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp.strategy import FedAvg, MultiKrum, Strategy

from flwr_robust import RobustFedAvg, Screened
from flwr_robust.harness.launch import launched
from flwr_robust.harness.models import build_model
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.simulation import Simulation

REPEATS = 5


def server_round(settings: Settings, data_dir: str) -> dict[str, float]:
    """Time configure_train and aggregate_train, with every client training, in turns."""
    with launched(settings, Runtime(data_dir=data_dir, device="cpu")) as simulation:
        verdict = simulation.screen().verdict
        tolerated = settings.clients // 5
        strategies = {
            "fedavg": FedAvg(),
            "robust_fedavg": RobustFedAvg(verdict=verdict, out=False),
            "screened_fedavg": Screened(FedAvg(), verdict=verdict, out=False),
            "multikrum": MultiKrum(
                num_malicious_nodes=tolerated, num_nodes_to_select=settings.clients - tolerated
            ),
        }
        turns = [
            [_server_seconds(strategy, simulation) for strategy in strategies.values()]
            for _ in range(REPEATS)
        ]
    return dict(zip(strategies, map(median, zip(*turns, strict=True)), strict=True))


def _server_seconds(strategy: Strategy, simulation: Simulation) -> float:
    arrays = _initial_arrays(simulation)
    start = perf_counter()
    messages = _configure(strategy, arrays, simulation)
    sent = perf_counter()
    replies = list(simulation.grid.send_and_receive(messages))
    received = perf_counter()
    strategy.aggregate_train(1, replies)
    end = perf_counter()
    assert sum(reply.has_content() for reply in replies) == len(simulation.node_ids)
    return sent - start + end - received


def _configure(strategy: Strategy, arrays: ArrayRecord, sim: Simulation) -> Iterable[Message]:
    return strategy.configure_train(1, arrays, ConfigRecord({"learning-rate": 0.1}), sim.grid)


def _initial_arrays(simulation: Simulation) -> ArrayRecord:
    model = build_model(simulation.settings, simulation.federation.dataset)
    return ArrayRecord(model.body.state_dict())
