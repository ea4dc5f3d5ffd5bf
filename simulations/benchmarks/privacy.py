"""What privacy costs `linear` screening: the clients it keeps at each epsilon, on MNIST.

    python simulations/benchmarks/privacy.py --data-dir DIR

Run it again to resume. It prints a Markdown table of means over five seeds, and saves a figure.
The list of labels is public, so no budget goes to a census.
"""

from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from flwr_robust.cli.runtime import progress_bar
from flwr_robust.harness.launch import launched
from flwr_robust.harness.measures import detection
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.simulation import weights_by_client
from flwr_robust.harness.sweeps.runner import Store
from flwr_robust.report.figures import panels, plot_measure

SEEDS = range(100, 105)
EPSILONS = (1, 2, 4, 8, 16)
CASES: dict[str, dict[str, Any]] = {
    "label flip, 30 samples": {"samples": 30},
    "label flip, 100 samples": {"samples": 100},
    "backdoor, 30 samples": {"attack": "backdoor", "samples": 30},
    "backdoor, 100 samples": {"attack": "backdoor", "samples": 100},
    "backdoor at rate 0.3, 100 samples": {"attack": "backdoor", "samples": 100, "poison_rate": 0.3},
}
MEASURES = ["poisoned_kept", "honest_kept"]


def kept(settings: Settings, runtime: Runtime, store: Store) -> dict[str, float]:
    with launched(settings, runtime) as simulation:
        verdict, _ = store.screening(settings, simulation.screen)
    return detection(simulation.federation, weights_by_client(verdict, simulation.node_ids))


def main(
    data_dir: Path = Path("data"),
    out: Path = Path("runs/privacy"),
    figure: Path = Path("docs/images/privacy.png"),
) -> None:
    plans, rows = list(product(SEEDS, CASES, EPSILONS)), []
    with progress_bar() as progress:
        for seed, case, epsilon in plans:
            settings = Settings(dataset="mnist", screen_epsilon=epsilon, seed=seed, **CASES[case])
            measures = kept(settings, Runtime(data_dir=data_dir), Store(out))
            rows.append({"label": case, "epsilon": epsilon, **measures})
            progress("verdicts", len(rows), len(plans))
    results = pd.DataFrame(rows)

    means = results.groupby(["label", "epsilon"])[MEASURES].mean()
    print("| poisoned / honest clients kept |", *(f"epsilon {epsilon} |" for epsilon in EPSILONS))
    print("| --- |" + " ---: |" * len(EPSILONS))
    for case in CASES:
        print(f"| {case} |", *(f"{bad:.1%} / {good:.1%} |" for bad, good in means.loc[case].values))

    title = "Private screening of 250 MNIST clients, 20% poisoned, at delta = 1e-5"
    with panels(figure, title, 1, len(MEASURES)) as (row,):
        for panel, measure in zip(row, MEASURES, strict=True):
            plot_measure(panel, results, measure, along="epsilon", x="epsilon")
            panel.set_xscale("log")
            panel.set_xticks(EPSILONS, map(str, EPSILONS))
            panel.set_ylim(-0.03, 1.03)
            panel.minorticks_off()


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
