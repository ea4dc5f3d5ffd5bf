"""Measure each pair of docs/results.md's speed table side by side, and print that table.

    PYTHONPATH=tests python simulations/benchmarks/speed.py DATA_DIR FIGURES.json

Each measurement is a process of its own, and is saved in FIGURES.json as it ends. Those that the
file already holds are not repeated. It needs MNIST, Linux, pfl and this repository's history.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from speed_table import table

from flwr_robust.files import atomic_path

HERE = Path(__file__).resolve().parent
RELEASE = "71db1af"
MNIST = {"dataset": "mnist", "samples": 30, "reuse": True, "seed": 100}
# A round draws 62 of the 2,500, of whom 50 are honest on average.
RUN = MNIST | {"clients": 2500, "rounds": 100, "fraction": 0.025}
ORACLE = RUN | {"defense": "oracle"}
ON_REQUEST = "ray", "stock"
"""These use every core, and so need a machine that does nothing else."""

# Each script imports only what it needs, and leaves its own figures in result.json.
CALL = """
import json, logging, flwr.common, {module}
{imports}
logging.getLogger("flwr").setLevel(logging.WARNING)
json.dump({module}.{call}, open("result.json", "w"))
"""


def plan(data_dir: str) -> dict[str, str]:
    """Return each measurement's script."""

    def call(function: str, settings: dict[str, object], *more: object) -> str:
        module, name = function.split(".")
        arguments = ", ".join([f"Settings(**{settings})", *map(repr, (data_dir, *more))])
        imports = "from flwr_robust.harness.settings import Settings"
        return CALL.format(module=module, imports=imports, call=f"{name}({arguments})")

    def csv(rows: int) -> str:
        return CALL.format(module="speed_csv", imports="", call=f"against_pandas({rows})")

    def simulate(settings: dict[str, object]) -> str:
        words = ["flwr-robust", "simulate", "--data-dir", data_dir, "--out", ".", "--device", "cpu"]
        for name, value in settings.items():
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
        return f"import sys; from flwr_robust.cli import main; sys.argv = {words}; main()"

    verdict = call("speed_verdict.verdict", MNIST | {"clients": 100_000})
    return {
        "verdict": verdict,
        "released-verdict": verdict,
        "client-32": call("speed_client.against_epoch", MNIST | {"samples": 1000}, 32),
        "client-224": call("speed_client.against_epoch", MNIST | {"samples": 96}, 224),
        "client-512": call("speed_client.large_images", {"samples": 256}),
        "csv": csv(100_000),
        "large-csv": csv(200_000),
        "local": simulate(RUN),
        "bare": call("speed_bare.bare_loop", RUN),
        "local-training": simulate(ORACLE),
        "bare-training": call("speed_bare.bare_loop", ORACLE),
        "pfl": call("speed_pfl.train", ORACLE),
        "server": call("speed_rounds.server_round", MNIST | {"clients": 500, "defense": "none"}),
        "ray": simulate(RUN | {"engine": "ray"}),
        "stock": call("speed_stock.stock", RUN | {"rounds": 10}),
    }


def measure(script: str, *, released: bool) -> dict[str, float]:
    """Return a process's own figures, its time and its peak memory."""
    with TemporaryDirectory() as folder:
        paths = [HERE, *map(Path, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        if released:
            archive = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parents[1])
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
            paths = [Path(folder), Path(folder, "simulations/benchmarks")]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(str(path.resolve()) for path in paths)}
        start = perf_counter()
        command = [sys.executable, "-c", script]
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = perf_counter() - start
        if status:
            sys.exit("A measurement failed; see its output above.")
        result = json.loads(Path(folder, "result.json").read_text())
    figures = {name: value for name, value in result.items() if isinstance(value, int | float)}
    return figures | {"seconds": seconds, "peak_gb": usage.ru_maxrss * 1024 / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_dir", type=Path)
    parser.add_argument("figures", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(plan("")), help="measurements to make")
    arguments = parser.parse_args()

    figures = json.loads(arguments.figures.read_text()) if arguments.figures.exists() else {}
    scripts = plan(str(arguments.data_dir.resolve()))
    usual = [name for name in scripts if name not in ON_REQUEST]
    for name in arguments.only or usual:
        if name not in figures:
            figures[name] = measure(scripts[name], released=name.startswith("released"))
            with atomic_path(arguments.figures) as draft:
                draft.write_text(json.dumps(figures, indent=2))
            print(name, {key: round(value, 3) for key, value in figures[name].items()}, flush=True)
    if figures.keys() >= set(usual):
        print(table(figures))


if __name__ == "__main__":
    main()
