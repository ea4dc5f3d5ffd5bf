"""What runs on the server."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr_robust import Screened

from .task import adapter_of, load_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    output = Path(config["output-dir"] or f"runs/{context.run_id}").resolve()
    output.mkdir(parents=True, exist_ok=True)
    print(f"Saving to {output}")

    strategy = FedAvg(fraction_evaluate=0)
    strategy = Screened(strategy, checkpoint=output)
    arrays = adapter_of(load_model(config))
    result = strategy.start(grid=grid, initial_arrays=arrays, num_rounds=config["num-rounds"])
    load_model(config, result.arrays).save_pretrained(output / "model")
