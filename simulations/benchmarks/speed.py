"""Measure the engines, the server and screening side by side, and print docs/scale.md's table.

    PYTHONPATH=tests python simulations/benchmarks/speed.py DATA_DIR FIGURES.json

Each measurement is a process of its own, and is saved in FIGURES.json as it ends. Those that the
file already holds are not repeated. It needs MNIST, Linux and an otherwise idle machine.
"""

import argparse
import json
import logging
import os
import pkgutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import psutil
from speed_table import table

from flwr_robust.files import atomic_path

Options = dict[str, object]
Figures = dict[str, float]

MNIST = {"dataset": "mnist", "samples": 30, "reuse": True, "seed": 100}


def plan(scale: float, stock_rounds: int) -> dict[str, tuple[str, Options]]:
    """Each measurement's name, what runs it, and its settings."""

    def clients(count: int) -> Options:
        return MNIST | {"clients": round(count * scale)}

    # A round draws 62 of the 2,500, of whom 50 are honest on average.
    paper = clients(2500) | {"rounds": 100, "fraction": 0.025}
    return {
        "local": ("simulate", paper | {"engine": "local"}),
        "bare": ("speed_bare:bare_loop", paper),
        "ray": ("simulate", paper | {"engine": "ray"}),
        "stock": ("speed_stock:stock", paper | {"rounds": stock_rounds}),
        "server": ("speed_rounds:server_round", clients(500) | {"defense": "none"}),
        "screening": ("speed_rounds:screening", paper),
        "verdict-small": ("speed_verdict:verdict", clients(10_000)),
        "verdict-large": ("speed_verdict:verdict", clients(100_000)),
        "memory": ("simulate", clients(10_000) | {"rounds": 5}),
    }


def measure(runner: str, options: Options, data_dir: str) -> Figures:
    """Return a process's own figures, its time, its peak memory and how busy the machine was."""
    with TemporaryDirectory() as folder:
        if runner == "simulate":
            command = ["-c", "from flwr_robust.cli import main; main()", "simulate"]
            for name, value in (options | {"data-dir": data_dir, "out": folder}).items():
                command += [f"--{name}"] if value is True else [f"--{name}", str(value)]
            command += ["--device", "cpu"]
        else:
            job = json.dumps([runner, options, data_dir, folder])
            command = ["-c", f"import speed; speed.work({job!r})"]
        path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        psutil.cpu_percent()
        start = perf_counter()
        process = subprocess.Popen(
            [sys.executable, *command], env=os.environ | {"PYTHONPATH": path}, stdout=sys.stderr
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = perf_counter() - start
        if status:
            sys.exit(f"{runner} failed; see its output above.")
        result = json.loads(Path(folder, "result.json").read_text())
    return {name: value for name, value in result.items() if isinstance(value, int | float)} | {
        "clients": options["clients"],
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "machine_cpu_seconds": psutil.cpu_percent() / 100 * psutil.cpu_count() * seconds,
        "peak_gb": usage.ru_maxrss * 1024 / 1e9,
    }


def work(job: str) -> None:
    """Make one measurement in this process."""
    from flwr_robust.harness.settings import Settings

    runner, options, data_dir, folder = json.loads(job)
    function = pkgutil.resolve_name(runner)
    logging.getLogger("flwr").setLevel(logging.WARNING)
    Path(folder, "result.json").write_text(json.dumps(function(Settings(**options), data_dir)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_dir")
    parser.add_argument("figures", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(plan(1, 1)), help="measurements to make")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of clients")
    parser.add_argument("--stock-rounds", type=int, default=20, help="rounds of `flwr run` to time")
    arguments = parser.parse_args()

    figures = json.loads(arguments.figures.read_text()) if arguments.figures.exists() else {}
    measurements = plan(arguments.scale, arguments.stock_rounds)
    for name in arguments.only or measurements:
        if name not in figures:
            figures[name] = measure(*measurements[name], arguments.data_dir)
            with atomic_path(arguments.figures) as draft:
                draft.write_text(json.dumps(figures, indent=2))
            print(name, {key: round(value, 3) for key, value in figures[name].items()}, flush=True)
    if figures.keys() >= measurements.keys():
        print(table(figures))


if __name__ == "__main__":
    main()
