"""The server's share of a training round."""

from statistics import median
from time import process_time

from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp.strategy import FedAvg, Strategy

from benchmarks import data
from benchmarks.speed.simulators import MNIST
from flwr_robust import RobustFedAvg, Screened
from flwr_robust.harness import Runtime, Settings
from flwr_robust.harness.launch import launched
from flwr_robust.harness.models import build_model
from flwr_robust.harness.simulation import Simulation

REPEATS = 5


def against_fedavg(clients: int) -> dict[str, float]:
    """Time configure_train and aggregate_train, with every client training, in turns."""
    settings = Settings(**MNIST, clients=clients, defense="none")
    with launched(settings, Runtime(data_dir=data.folder(), device="cpu")) as simulation:
        found = simulation.screen().verdict
        strategies = {
            "fedavg": FedAvg(),
            "robust": RobustFedAvg(verdict=found, out=False),
            "screened": Screened(FedAvg(), verdict=found, out=False),
        }
        turns = [
            [_seconds(each, simulation) for each in strategies.values()] for _ in range(REPEATS)
        ]
    return dict(zip(strategies, map(median, zip(*turns, strict=True)), strict=True))


def _seconds(strategy: Strategy, simulation: Simulation) -> float:
    model = build_model(simulation.settings, simulation.federation.dataset)
    arrays, config = ArrayRecord(model.body.state_dict()), ConfigRecord({"learning-rate": 0.1})
    start = process_time()
    messages = strategy.configure_train(1, arrays, config, simulation.grid)
    sent = process_time()
    replies = list(simulation.grid.send_and_receive(messages))
    received = process_time()
    strategy.aggregate_train(1, replies)
    end = process_time()
    assert sum(reply.has_content() for reply in replies) == len(simulation.node_ids)
    return sent - start + end - received
