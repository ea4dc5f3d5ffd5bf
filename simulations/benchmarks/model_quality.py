"""How a model trained after `linear` screening compares with the oracle's, on MNIST.

    python simulations/benchmarks/model_quality.py --data-dir DIR

Run it again to resume. It prints a Markdown table of means over five seeds.
"""

from pathlib import Path
from statistics import mean
from typing import Any

import typer

from flwr_robust.cli.runtime import progress_bar
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.sweeps.runner import run_sweep

SEEDS = range(100, 105)
CASES: dict[str, dict[str, Any]] = {
    "label flip, 5 samples": {"attack": "label-flip", "samples": 5},
    "label flip, gamma = 1, rate 0.5": {"attack": "label-flip", "gamma": 1, "poison_rate": 0.5},
    "backdoor, rate 0.3": {"attack": "backdoor", "poison_rate": 0.3},
    "backdoor, 5 samples": {"attack": "backdoor", "samples": 5},
}
MEASURES = ("test_accuracy", "attack_accuracy", "poisoned_kept", "honest_kept")


def main(data_dir: Path = Path("data"), out: Path = Path("runs/model-quality")) -> None:
    rows = [(case, defense) for case in CASES for defense in ("linear", "oracle", "none")]
    plans = [
        Settings(dataset="mnist", clients=250, defense=defense, seed=seed, **CASES[case])
        for seed in SEEDS
        for case, defense in rows
    ]
    with progress_bar() as progress:
        measures = run_sweep(plans, out, Runtime(data_dir=data_dir), progress=progress)
    print("| case | defence |", " | ".join(name.replace("_", " ") for name in MEASURES), "|")
    print("| --- | --- |" + " ---: |" * len(MEASURES))
    for index, (case, defense) in enumerate(rows):
        runs = measures[index :: len(rows)]
        means = (f"{mean(run[name] or 0 for run in runs):.2%}" for name in MEASURES)
        print(f"| {case} | `{defense}` |", " | ".join(means), "|")


if __name__ == "__main__":
    typer.run(main)
