"""What runs on the server."""

from pathlib import Path

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr_robust import Screened

from .task import load_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    output = Path(config["output-dir"] or f"runs/{context.run_id}").resolve()
    output.mkdir(parents=True, exist_ok=True)
    print(f"Saving to {output}")

    strategy = FedAvg()
    strategy = Screened(strategy, checkpoint=output)
    model = load_model(config)
    arrays = ArrayRecord(model.state_dict())
    result = strategy.start(grid=grid, initial_arrays=arrays, num_rounds=config["num-rounds"])
    model.load_state_dict(result.arrays.to_torch_state_dict())
    model.save_pretrained(output / "model")
