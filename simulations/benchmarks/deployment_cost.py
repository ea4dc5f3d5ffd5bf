"""Time screening and a training round on a real SuperLink and five SuperNodes, on this machine.

    PYTHONPATH=tests python simulations/benchmarks/deployment_cost.py FOLDER [APP [METHOD]]

FOLDER must be new, and keeps the logs. APP is a folder of clients/. METHOD is such as
`Neural(steps=1)`.
"""

import sys
import time
from pathlib import Path

import psutil
from support.apps import copy_app, write_demo_data
from support.deployment import Deployment

from flwr_robust import Verdict

NODES = [f"site-{number}" for number in range(5)]


def cpu_seconds(deployment: Deployment) -> float:
    """Return what the federation's processes have used, those that have ended included."""
    roots = [process.handle for process in (deployment.link, *deployment.nodes.values())]
    family = roots + [child for root in roots for child in root.children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def main(folder: str, name: str = "message-api", method: str = "Linear()") -> None:
    root = Path(folder).resolve()
    app = copy_app(name, root, f"seed=100, method=__import__('flwr_robust').{method}")
    write_demo_data(app, root / "data")
    with Deployment(root) as deployment:
        deployment.start_link()
        deployment.register(*NODES)
        deployment.connect(*NODES)
        run = deployment.run(app, {"num-rounds": 1, "fraction-evaluate": 0, "output-dir": "out"})
        run.wait_for("Screening 5 nodes")
        for phase, end in (("screening", "Verdict: "), ("training round", r"eceived \d results")):
            start, used = time.monotonic(), cpu_seconds(deployment)
            psutil.cpu_percent()
            run.wait_for(end)
            seconds, used = time.monotonic() - start, cpu_seconds(deployment) - used
            others = psutil.cpu_percent() / 100 * psutil.cpu_count() - used / seconds
            print(f"{phase}: {seconds:.0f} s, {used:.0f} CPU s; other work took {others:.1f} cores")
        deployment.finish(run)
    verdict = Verdict.load(root / "out" / "verdict.json")
    print(f"{verdict.rounds} rounds of screening: {verdict}")


if __name__ == "__main__":
    main(*sys.argv[1:])
