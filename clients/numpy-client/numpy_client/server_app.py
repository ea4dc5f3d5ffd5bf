"""What runs on the server."""

from pathlib import Path

import numpy as np
from flwr.app import Context
from flwr.common import Metrics, ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.serverapp import ServerApp
from flwr_robust.legacy import Screened

from .task import build_model


def mean_accuracy(results: list[tuple[int, Metrics]]) -> Metrics:
    hits = sum(count * metrics["accuracy"] for count, metrics in results)
    return {"accuracy": hits / sum(count for count, _ in results)}


def server_fn(context: Context) -> ServerAppComponents:
    config = context.run_config
    output = Path(config["output-dir"] or f"runs/{context.run_id}").resolve()
    output.mkdir(parents=True, exist_ok=True)
    print(f"Saving to {output}")

    model = build_model(config["num-features"], config["num-classes"])
    strategy = FedAvg(
        initial_parameters=ndarrays_to_parameters(model),
        fraction_evaluate=config["fraction-evaluate"],
        evaluate_fn=lambda _round, model, _config: np.savez(output / "model.npz", *model),
        evaluate_metrics_aggregation_fn=mean_accuracy,
    )
    strategy = Screened(strategy, checkpoint=output)
    return ServerAppComponents(strategy=strategy, config=ServerConfig(config["num-rounds"]))


app = ServerApp(server_fn=server_fn)
