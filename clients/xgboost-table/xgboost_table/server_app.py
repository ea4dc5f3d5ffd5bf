"""What runs on the server."""

from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedXgbBagging
from flwr_robust import Screened

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    output = Path(config["output-dir"] or f"runs/{context.run_id}").resolve()
    output.mkdir(parents=True, exist_ok=True)
    print(f"Saving to {output}")

    strategy = FedXgbBagging()
    strategy = Screened(strategy, checkpoint=output)
    arrays = ArrayRecord([np.zeros(0, np.uint8)])
    result = strategy.start(grid=grid, initial_arrays=arrays, num_rounds=config["num-rounds"])
    (output / "model.json").write_bytes(result.arrays["0"].numpy().tobytes())
