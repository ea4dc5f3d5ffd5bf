"""What runs on the server."""

import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from .task import evaluate

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = FedAvg(fraction_evaluate=0, min_available_nodes=10)
    result = strategy.start(grid, ArrayRecord([np.zeros((64, 10))]), num_rounds=10)
    accuracy, fooled = evaluate(*result.arrays.to_numpy_ndarrays())
    print(f"Test accuracy: {accuracy:.0%}. Backdoor's success: {fooled:.0%}.")
