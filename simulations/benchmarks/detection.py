"""Measure whom the `linear` method keeps, and print the tables of docs/detection.md.

    python simulations/benchmarks/detection.py --data-dir DATA --out RESULTS

Every run goes through the real strategy, messages and client code. Each is saved in RESULTS as it
ends and is never repeated, so the command resumes, and several copies of it can share the work.
"""

import argparse
import hashlib
import json
import logging
from functools import lru_cache
from pathlib import Path

import numpy as np
from detection_cases import TABLES, Case
from flwr.clientapp import ClientApp

from flwr_robust import RobustFedAvg, screenable
from flwr_robust.files import atomic_path
from flwr_robust.harness.datasets import load_dataset
from flwr_robust.harness.engines import LocalGrid
from flwr_robust.harness.federation import Federation, FederationSettings

dataset = lru_cache(maxsize=4)(load_dataset)


def measure(case: Case, seed: int, data_dir: Path) -> dict[str, int]:
    """Screen one federation, and count what was kept."""
    settings = FederationSettings(**case.settings, seed=seed)
    federation = Federation(settings, dataset(settings.dataset, data_dir))
    app = screenable(
        ClientApp(),
        data=lambda context: federation[int(context.node_config["partition-id"])][:2],
        device="cpu",
        min_class_count=case.min_class_count,
    )
    with LocalGrid(app, num_nodes=len(federation)) as grid:
        verdict = RobustFedAvg(seed=seed, expected_nodes=len(federation)).screen(grid)
    kept = np.zeros(len(federation), dtype=bool)
    kept[[int(client.name) for client in verdict.clients if client.trusted]] = True
    return {
        "honest": int(np.sum(~federation.poisoned)),
        "honest_kept": int(np.sum(kept & ~federation.poisoned)),
        "poison": int(federation.poison_counts.sum()),
        "poison_kept": int(federation.poison_counts[kept].sum()),
    }


def remembered(case: Case, seed: int, data_dir: Path, out: Path) -> dict[str, int]:
    key = json.dumps([case.settings, case.min_class_count, seed], sort_keys=True)
    path = out / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    if not path.exists():
        counts = measure(case, seed, data_dir)
        with atomic_path(path) as draft:
            draft.write_text(json.dumps(counts))
    return dict(json.loads(path.read_text()))


def row(case: Case, runs: list[dict[str, int]]) -> str:
    honest = np.mean([run["honest_kept"] / run["honest"] for run in runs])
    poison = np.mean([run["poison_kept"] / max(run["poison"], 1) for run in runs])
    whole = sum(run["honest_kept"] == run["honest"] for run in runs)
    attacked = any(run["poison"] for run in runs)
    target = ""
    if case.limit is not None:
        met = honest >= 0.98 and poison <= case.limit and (case.seeds < 20 or whole >= 19)
        target = (f"{case.limit:.0%}, " if attacked else "") + ("met" if met else "**missed**")
    figures = [f"{honest:.1%}", f"{whole} of {len(runs)}", f"{poison:.1%}" if attacked else ""]
    return f"| {' | '.join([case.data, case.attack, *figures, target])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a folder for finished runs")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--match", default="", help="only rows whose data contain this text")
    parser.add_argument("--first-seed", type=int, help="in place of the published seeds")
    options = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    options.out.mkdir(parents=True, exist_ok=True)

    for name in options.tables:
        print(f"\n{name}\n")
        print("| data | attack | honest kept | runs losing none | poison kept | target |")
        print("| --- | --- | --: | --: | --: | --- |")
        for case in TABLES[name]:
            if options.match in case.data:
                first = case.first_seed if options.first_seed is None else options.first_seed
                seeds = range(first, first + case.seeds)
                runs = [remembered(case, seed, options.data_dir, options.out) for seed in seeds]
                print(row(case, runs), flush=True)


if __name__ == "__main__":
    main()
