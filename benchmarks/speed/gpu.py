"""Check the GPU paths: run the tests marked `gpu`, then time a GPU against the CPU.

It needs the `test` extra, and no network or data.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Literal

import torch

from benchmarks.markdown import table
from benchmarks.speed.client import against_epoch
from flwr_robust.harness import Runtime, Settings, simulate

MANY = Settings(clients=500, reuse=True, rounds=10, fraction=0.5, defense="oracle")


def timings(device: Literal["cpu", "cuda"]) -> dict[str, float]:
    """Return seconds by the work's name."""
    seconds = {}
    for side, samples in (32, 256), (224, 32):
        client = against_epoch(samples, side, "digits", device, wall=True)
        seconds[f"Screening {samples} images of {side} px"] = client["screen"]
        seconds[f"The same at a later node, {side} px"] = client["late"]
        seconds[f"An epoch on {samples} images of {side} px"] = client["epoch"]
    for model in "mlp", "cnn":
        start = perf_counter()
        simulate(MANY.model_copy(update={"model": model}), Runtime(device=device))
        seconds[f"Ten rounds of 200 small clients, `{model}`"] = perf_counter() - start
    return seconds


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses")


def main(options: argparse.Namespace) -> None:
    device = options.device
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("torch finds no GPU. Install a build of torch with CUDA, on a machine with one.")
    root = Path(__file__).resolve().parents[2]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-m", "gpu", "tests/gpu"], cwd=root)
    here, there = timings("cpu"), timings(device)
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    lines = [[work, f"{here[work]:.3g} s", f"{there[work]:.3g} s"] for work in here]
    print(table(["Work", f"CPU, {torch.get_num_threads()} threads", name], lines))
    sys.exit(tests.returncode)
