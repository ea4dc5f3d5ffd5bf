"""How a model trained after screening compares with the oracle's, on MNIST.

    python simulations/benchmarks/model_quality.py --data-dir DIR [--defense neural]

Run it again to resume. It prints a Markdown table of means over five seeds.
"""

from pathlib import Path
from statistics import mean
from typing import Any

import typer

from flwr_robust.cli.runtime import progress_bar
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.sweeps.runner import run_sweep

SEEDS = 5
MEASURES = ("test_accuracy", "attack_accuracy", "poisoned_kept", "honest_kept")

Cases = dict[str, dict[str, Any]]
FLIPS: Cases = {
    "label flip, 5 samples": {"samples": 5},
    "label flip, gamma = 1, rate 0.5": {"gamma": 1, "poison_rate": 0.5},
}
LINEAR: Cases = {
    **FLIPS,
    "backdoor, rate 0.3": {"attack": "backdoor", "poison_rate": 0.3},
    "backdoor, 5 samples": {"attack": "backdoor", "samples": 5},
}
TRAINED: Cases = {**FLIPS, "label flip": {}, "backdoor": {"attack": "backdoor"}}


def main(
    defense: str = "linear",
    first_seed: int = 300,
    data_dir: Path = Path("data"),
    out: Path = Path("runs/model-quality"),
) -> None:
    cases = LINEAR if defense == "linear" else TRAINED
    rows = [(case, name) for case in cases for name in (defense, "oracle")]
    rows.append((rows[-1][0], "none"))  # shows that the backdoor works
    plans = [
        Settings(dataset="mnist", clients=250, defense=name, seed=seed, **cases[case])
        for case, name in rows
        for seed in range(first_seed, first_seed + SEEDS)
    ]
    with progress_bar() as progress:
        measures = iter(run_sweep(plans, out, Runtime(data_dir=data_dir), progress=progress))
    print("| case | defence |", " | ".join(name.replace("_", " ") for name in MEASURES), "|")
    print("| --- | --- |" + " ---: |" * len(MEASURES))
    for case, name in rows:
        runs = [next(measures) for _ in range(SEEDS)]
        means = (f"{mean(run[measure] or 0 for run in runs):.2%}" for measure in MEASURES)
        print(f"| {case} | `{name}` |", " | ".join(means), "|")


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
