"""Check the GPU paths: run the tests marked `gpu`, then time a GPU against the CPU.

    python simulations/benchmarks/gpu.py

It needs the `test` extra, and no network or data.
"""

import argparse
import logging
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import torch
from speed_client import against_epoch

from flwr_robust.harness import Runtime, Settings, simulate

MANY = Settings(clients=500, reuse=True, rounds=10, fraction=0.5, defense="oracle")


def timings(device: str) -> dict[str, float]:
    """Return seconds by the work's name."""
    seconds = {}
    for side, samples in (32, 256), (224, 32):
        client = against_epoch(Settings(samples=samples), ".", side, device)
        seconds[f"Screening {samples} images of {side} px"] = client["screen"]
        seconds[f"An epoch on {samples} images of {side} px"] = client["epoch"]
    for model in "mlp", "cnn":
        start = perf_counter()
        simulate(MANY.model_copy(update={"model": model}), Runtime(device=device))
        seconds[f"Ten rounds of 200 small clients, `{model}`"] = perf_counter() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")
    device = parser.parse_args().device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. Install a build of torch with CUDA, on a machine with one.")
    root = Path(__file__).resolve().parents[2]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu", "tests/gpu"], cwd=root)
    logging.getLogger("flwr").setLevel(logging.ERROR)
    here, there = timings("cpu"), timings(device)
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"| Work | CPU, {torch.get_num_threads()} threads | {name} |\n| --- | --: | --: |")
    for work in here:
        print(f"| {work} | {here[work]:.3g} s | {there[work]:.3g} s |")
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
