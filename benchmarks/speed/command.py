"""Measure each pair of docs/results.md's speed table side by side, and print that table.

Each measurement is a process of its own, and is saved as it ends. Times are one thread's CPU time,
but those against `flwr run`, which use every core and need a machine that does nothing else.
It needs MNIST and Linux.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import flwr_robust
from benchmarks import data
from benchmarks.markdown import table
from benchmarks.store import Store
from flwr_robust import FlwrRobustError

CALLS = {
    "local": "simulators.harness()",
    "training": "simulators.harness(screening=False)",
    "bare": "simulators.bare_loop()",
    "round": "training_round.against_fedavg(500)",
    "classes": "verdict.many_classes(1000)",
    "client-32": "client.against_epoch(1000, 32)",
    "client-224": "client.against_epoch(96, 224)",
    "client-512": "client.large_images(256)",
    "csv": "csv_file.against_pandas(100_000)",
    "large-csv": "csv_file.against_pandas(200_000)",
    "clients": "verdict.many_clients(100_000)",
    "clients-before": "verdict.many_clients(100_000)",
    "pfl": "on_pfl.train()",
    "ray": "simulators.harness('ray')",
    "flwr-run": "simulators.flwr_run()",
}
ON_REQUEST = "clients", "clients-before", "pfl", "ray", "flwr-run"
BEFORE = "997e92e"
"""Release 0.2.0, on which the calls that are named `-before` run."""
ROOT = Path(__file__).resolve().parents[2]

_SCRIPT = """
import json, logging, flwr.common
from benchmarks.speed import {module}
logging.getLogger("flwr").setLevel(logging.ERROR)
json.dump({call} or {{}}, open("figures.json", "w"))
"""
# Each line has a ratio of two figures, or one figure.
_LINES = {
    "A run on `local`, against a bare loop": "local.cpu bare.cpu",
    "Its training alone, against that loop": "training.cpu bare.cpu",
    "Its training alone, against pfl-research": "training.cpu pfl.cpu",
    "The run under `flwr run`, against `local`": "flwr-run.whole local.wall",
    "The run under `flwr run`, against `ray`": "flwr-run.whole ray.wall",
    "The server with 100,000 clients, against 0.2.0": "clients.server clients-before.server",
    "The server with 1,000 classes at 32 px": "classes.server",
    "A round of `RobustFedAvg`, against FedAvg": "round.robust round.fedavg",
    "A round of `Screened(FedAvg())`, against FedAvg": "round.screened round.fedavg",
    "A reference node at 32 px, against an epoch of `cnn`": "client-32.screen client-32.epoch",
    "A later node, against that epoch": "client-32.late client-32.epoch",
    "Its check for changed data, against that epoch": "client-32.watch client-32.epoch",
    "A reference node at 224 px, against ResNet-18's": "client-224.screen client-224.epoch",
    "The memory of a node with 256 images of 512 px": "client-512.gb",
    "A CSV of 100,000 by 50, against `pandas.read_csv`": "csv.screen csv.read",
    "The memory for a CSV of 10 million cells": "large-csv.gb",
}


def measure(name: str) -> dict[str, float]:
    if not name.endswith("-before"):
        return _in_a_process(CALLS[name], Path(flwr_robust.__file__).parents[1])
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", BEFORE, "flwr_robust"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        return _in_a_process(CALLS[name], Path(folder))


def _in_a_process(call: str, package: Path) -> dict[str, float]:
    """Return a process's own figures, its time and its peak memory."""
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (package, ROOT, *filter(None, sys.path)))),
        "FLWR_ROBUST_DATA": str(data.folder().resolve()),
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-c", _SCRIPT.format(module=call.split(".")[0], call=call)]
    with TemporaryDirectory() as folder:
        start = perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        wall = perf_counter() - start
        if status:
            raise FlwrRobustError(f"{call} failed. Its output is above.")
        own: dict[str, float] = json.loads(Path(folder, "figures.json").read_text())
    cpu, gb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    return own | {"wall": wall, "cpu": cpu, "gb": gb}


def lines(measured: Mapping[str, Mapping[str, float]]) -> Iterator[list[str]]:
    """The lines whose figures have all been measured."""
    known = {f"{name}.{key}": v for name, own in measured.items() for key, v in own.items()}
    for work, names in _LINES.items():
        if known.keys() >= {*names.split()}:
            value, *base = (known[name] for name in names.split())
            unit = "GB" if names.endswith(".gb") else "s"
            ratio = "".join(f" / {each:.3g} s = {value / each:.2f}" for each in base)
            yield [work, f"{value:.3g} {unit}{ratio}"]


def arguments(parser: argparse.ArgumentParser) -> None:
    usual = [name for name in CALLS if name not in ON_REQUEST]
    parser.add_argument("--only", nargs="+", choices=CALLS, default=usual)


def main(options: argparse.Namespace) -> None:
    store = Store("speed")
    for name in options.only:
        store.get(name, partial(measure, name))
    print(table(["Work", "Measured"], lines(store.known)))
