"""Measure which samples train when nodes clean, and print the tables of docs/results.md.

    python simulations/benchmarks/cleaning.py --data-dir DATA --out RESULTS

DATA is detection.py's, and like that it resumes and takes `--shard`. The table `peers` needs
cleanlab and adversarial-robustness-toolbox.
"""

import argparse
import hashlib
import json
import logging
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from detection import shard
from detection_cases import BACKBONE, CIFAR, FASHION, FIFTY_CLIENTS, GREY, TABLES, Case, case
from detection_data import cache_dir, dataset
from detection_embeddings import cached_embeddings
from detection_federations import Attacked
from detection_runs import FIRST_SEED
from detection_sites import honest
from detection_tables import Selection
from flwr.clientapp import ClientApp

from flwr_robust import RobustFedAvg, screenable
from flwr_robust.engines import LocalGrid
from flwr_robust.files import atomic_path
from flwr_robust.harness.federation import ClientData
from flwr_robust.harness.seeds import stream
from flwr_robust.offline.screen import Watched

Figures = dict[str, list[float]]
"""For each detector, the shares of the poison that is dropped and of clean samples that train."""

TEN_SITES = {"clients": 10, "samples": 1000}
TRIGGERS = [(t, r) for t in ("badnets", "blended", "sig", "low-frequency") for r in (0.05, 0.1)]


def one_large_site(seed: int, data_dir: Path) -> list[ClientData]:
    """Fashion-MNIST at a site of 4,000 and eight of 500."""
    data = dataset(FASHION, data_dir)
    deck = stream(seed, "large").permutation(len(data.train_y))[:8000]
    hands = np.split(deck, range(4000, 8000, 500))
    return [honest(data.train_x[hand], data.train_y[hand]) for hand in hands]


def _triggers() -> list[Case]:
    rows = [case(CIFAR, t, poison_rate=r, **FIFTY_CLIENTS) for t, r in TRIGGERS]
    rows += [case(FASHION, t, poison_rate=r, clients=5, samples=2000) for t, r in TRIGGERS]
    for trigger, rate in TRIGGERS:
        build = Attacked(one_large_site, trigger, rate, count=1, smallest=4000)
        rows.append(Case("Fashion-MNIST, one site holds half", f"{trigger}, rate {rate}", build, 0))
    return rows


def _flips() -> list[Case]:
    rows = [case(d, "label-flip", poison_rate=r, **TEN_SITES) for d in GREY for r in (0.1, 0.3)]
    deep = [case("cifar10-fifth", "label-flip", poison_rate=r, **TEN_SITES) for r in (0.1, 0.3)]
    return rows + [replace(row, features=BACKBONE) for row in deep]


def _weak() -> list[Case]:
    """Features that say little of a single sample, and most clients noisy."""
    named = ("stroke trial by country | label-flip, rate", "CIFAR-10, 12 sites, a camera each | l")
    rows = [row for row in TABLES["sites"] if row.name.startswith(named)]
    rows += [row for row in TABLES["sites"] if row.attack.startswith("wanet")]
    noisy = partial(case, attack="random-flip", poison_rate=0.2, poisoned=0.6, **TEN_SITES)
    return rows + [noisy(data) for data in GREY]


PLANS = {
    "triggers": (_triggers(), (0.95, 0.98)),
    "flips": (_flips(), (0.9, 0.96)),
    "no-attack": ([row for row in TABLES["sites"] if row.attack == "none"], (0, 0.995)),
    "limits": (_weak(), None),
    "peers": ([row for row in _triggers() + _flips() if "rate 0.1" in row.attack], None),
}


def ours(clients: list[ClientData], features: str | None) -> dict[str, np.ndarray]:
    """Return which of the pooled samples do not train."""
    app = Watched(
        screenable(
            ClientApp(),
            data=lambda context: clients[int(context.node_config["partition-id"])][:2],
            features=features,
            clean=True,
            device="cpu",
        )
    )
    with LocalGrid(app, num_nodes=len(clients)) as grid:
        verdict = RobustFedAvg(expected_nodes=len(clients), out=False).screen(grid)
    dropped = []
    for said in sorted(verdict.clients, key=lambda client: int(client.name)):
        rows = [suspect.row for suspect in app.suspects[said.id]]
        dropped.append(
            np.isin(np.arange(len(clients[int(said.name)].y)), rows) | (not said.trusted)
        )
    return {"flwr-robust": np.concatenate(dropped)}


def measure(row: Case, seed: int, peers: bool, options: argparse.Namespace) -> Figures:
    name = f"{row.name} | {seed} | {'peers' if peers else 'cleaning'}"
    path = options.out / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.json"
    if not path.exists():
        clients = row.build(seed, options.data_dir)
        with cached_embeddings(cache_dir(options.data_dir)) if row.features else nullcontext():
            if peers:
                from cleaning_peers import pooled_detectors

                found = pooled_detectors(clients, row.features)
            else:
                found = ours(clients, row.features)
        poison = np.concatenate([client.poison for client in clients])
        figures = {
            key: [dropped[poison].sum() / max(poison.sum(), 1), 1 - dropped[~poison].mean()]
            for key, dropped in found.items()
        }
        with atomic_path(path) as draft:
            draft.write_text(json.dumps({"run": name, "figures": figures}))
    return json.loads(path.read_text())["figures"]


def line(row: Case, runs: list[Figures], target: tuple[float, float] | None) -> str:
    means = [np.mean([run[key] for run in runs], axis=0) for key in runs[0]]
    cells = [f"{a:.1%} / {b:.1%}" if row.attack != "none" else f"{b:.2%}" for a, b in means]
    cells += ["met" if (means[0] >= target).all() else "**missed**"] if target else []
    return f"| {row.name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True, help="a folder for finished runs")
    parser.add_argument("--tables", nargs="+", choices=PLANS, default=list(PLANS))
    parser.add_argument("--match", default="", help="only rows whose 'data | attack' has this text")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED, help="another, for tuning")
    parser.add_argument("--draws", type=int, help="in place of five, or of one for the peers")
    parser.add_argument("--shard", type=shard, help="make only this part of the runs, in silence")
    options = parser.parse_args()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    chosen = Selection(options.match, options.first_seed, options.draws)

    def job(row: Case, seed: int, peers: bool) -> Callable[[], Figures]:
        run = partial(measure, row, seed, options=options)
        return lambda: run(False) | (run(True) if peers else {})

    for name in options.tables:
        rows, target = PLANS[name]
        seeds = chosen.seeds(1 if name == "peers" else 5)
        jobs = [
            (r, [job(r, s, name == "peers") for s in seeds]) for r in rows if chosen.includes(r)
        ]
        if options.shard:
            for run in [run for _, runs in jobs for run in runs][options.shard]:
                run()
        elif jobs:
            heads = [*jobs[0][1][0](), *["target"] * bool(target)]
            print(f"\n{name}\n\n| data | attack | {' | '.join(heads)} |")
            print("| --- | --- |" + " --: |" * len(heads))
            for row, runs in jobs:
                print(line(row, [run() for run in runs], target), flush=True)


if __name__ == "__main__":
    main()
