"""What privacy costs `linear` screening: the clients it keeps at each epsilon, on MNIST.

    python simulations/benchmarks/privacy.py --data-dir DIR

Run it again to resume. It prints a Markdown table of means over five seeds, and saves a figure.
The list of labels is public, so no budget goes to a census.

With --reach it checks each client's `detectable` instead: it plants that share of wrong labels at
one client, screens again with fresh noise, and counts how often the client is removed.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from detection_runs import mislabel
from detection_sites import banks, real_sites
from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from flwr_robust import ClientVerdict, PublicSchema, RobustFedAvg
from flwr_robust.cli.runtime import progress_bar
from flwr_robust.client.app import ScreenableApp
from flwr_robust.data.options import ClientOptions, Node
from flwr_robust.engines import LocalGrid
from flwr_robust.harness.federation import ClientData, Federation, FederationSettings
from flwr_robust.harness.launch import launched
from flwr_robust.harness.measures import detection
from flwr_robust.harness.seeds import stream
from flwr_robust.harness.settings import Runtime, Settings
from flwr_robust.harness.simulation import weights_by_client
from flwr_robust.harness.sweeps.figures import panels, plot_measure
from flwr_robust.harness.sweeps.runner import Store

SEEDS = range(100, 105)
EPSILONS = (1, 2, 4, 8, 16)
CASES: dict[str, dict[str, Any]] = {
    "label flip, 30 samples": {"samples": 30},
    "label flip, 100 samples": {"samples": 100},
    "backdoor, 30 samples": {"attack": "backdoor", "samples": 30},
    "backdoor, 100 samples": {"attack": "backdoor", "samples": 100},
    "backdoor at rate 0.3, 100 samples": {"attack": "backdoor", "samples": 100, "poison_rate": 0.3},
}
MEASURES = ["poisoned_kept", "honest_kept"]


def kept(settings: Settings, runtime: Runtime, store: Store) -> dict[str, float]:
    with launched(settings, runtime) as simulation:
        verdict, _ = store.screening(settings, simulation.screen)
    return detection(simulation.federation, weights_by_client(verdict, simulation.node_ids))


def dealt(seed: int, data_dir: Path, **options: Any) -> list[ClientData]:
    return list(Federation.load(FederationSettings(seed=seed, poisoned=0, **options), data_dir))


FEDERATIONS: dict[str, Callable[[int, Path], list[ClientData]]] = {
    "MNIST, 50 clients of 30": partial(dealt, dataset="mnist", clients=50, samples=30),
    "MNIST, 12 clients of 200": partial(dealt, dataset="mnist", clients=12, samples=200),
    "Fashion-MNIST, 20 of 200, gamma 5": partial(
        dealt, dataset="fashion-mnist", clients=20, samples=200, gamma=5
    ),
    "stroke trial, 31 countries": partial(real_sites, "stroke trial by country"),
    "ten banks, 1% to 3% fraud": banks,
}
REACH_EPSILONS = (2, 4, 16)
PLANTINGS = 6


class SeededApp(ScreenableApp):
    """Its noise is repeatable, and so protects nothing."""

    def __init__(self, clients: list[ClientData], rng: np.random.Generator) -> None:
        def data(context: Context) -> Any:
            return clients[int(context.node_config["partition-id"])][:2]

        super().__init__(ClientApp(), data, ClientOptions(device="cpu"))
        self.rng = rng

    def node(self, message: Message, context: Context) -> Node:
        return replace(super().node(message, context), entropy=self.rng.bytes)


def screen(
    clients: list[ClientData], epsilon: float, rng: np.random.Generator
) -> list[ClientVerdict]:
    """A table's scales are public, like the labels."""
    x, y = (np.concatenate(part) for part in list(zip(*clients, strict=True))[:2])
    scales = {"centre": x.mean(axis=0), "scale": x.std(axis=0) + 1e-9} if x.ndim == 2 else {}
    schema = PublicSchema(labels=np.unique(y).tolist(), **scales)
    strategy = RobustFedAvg(
        out=False, screen_epsilon=epsilon, schema=schema, seed=0, expected_nodes=len(clients)
    )
    with LocalGrid(SeededApp(clients, rng), num_nodes=len(clients)) as grid:
        return sorted(strategy.screen(grid).clients, key=lambda client: int(client.name))


def reach_of(name: str, epsilon: float, data_dir: Path) -> str:
    """Return the share of trusted clients judged, their median reach, and the plantings caught."""
    trusted, shares, caught = 0, [], []
    for seed in SEEDS:
        clients, rng = FEDERATIONS[name](seed, data_dir), stream(seed, name, int(epsilon))
        labels = np.unique(np.concatenate([client.y for client in clients]))
        verdicts = screen(clients, epsilon, rng)
        judged = [(i, c.detectable) for i, c in enumerate(verdicts) if c.trusted and c.detectable]
        trusted += sum(client.trusted for client in verdicts)
        shares += [share for _, share in judged]
        for pick in rng.permutation(len(judged))[:PLANTINGS]:
            victim, share = judged[pick]
            planted = [*clients]
            planted[victim] = mislabel(clients[victim], share, labels, rng)
            caught.append(not screen(planted, epsilon, rng)[victim].trusted)
    if not shares:
        return "none judged"
    return f"{len(shares) / trusted:.0%} / {np.median(shares):.0%} / {sum(caught)} of {len(caught)}"


def print_reach(data_dir: Path) -> None:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    print("| judged / median `detectable` / caught |", *(f"epsilon {e} |" for e in REACH_EPSILONS))
    print("| --- |" + " ---: |" * len(REACH_EPSILONS))
    for name in FEDERATIONS:
        print(f"| {name} |", *(f"{reach_of(name, e, data_dir)} |" for e in REACH_EPSILONS))


def main(
    data_dir: Path = Path("data"),
    out: Path = Path("runs/privacy"),
    figure: Path = Path("docs/images/privacy.png"),
    reach: bool = False,
) -> None:
    if reach:
        print_reach(data_dir)
        return
    plans, rows = list(product(SEEDS, CASES, EPSILONS)), []
    with progress_bar() as progress:
        for seed, case, epsilon in plans:
            settings = Settings(dataset="mnist", screen_epsilon=epsilon, seed=seed, **CASES[case])
            measures = kept(settings, Runtime(data_dir=data_dir), Store(out))
            rows.append({"label": case, "epsilon": epsilon, **measures})
            progress("verdicts", len(rows), len(plans))
    results = pd.DataFrame(rows)

    means = results.groupby(["label", "epsilon"])[MEASURES].mean()
    print("| poisoned / honest clients kept |", *(f"epsilon {epsilon} |" for epsilon in EPSILONS))
    print("| --- |" + " ---: |" * len(EPSILONS))
    for case in CASES:
        print(f"| {case} |", *(f"{bad:.1%} / {good:.1%} |" for bad, good in means.loc[case].values))

    title = "Private screening of 250 MNIST clients, 20% poisoned, at delta = 1e-5"
    with panels(figure, title, 1, len(MEASURES)) as (row,):
        for panel, measure in zip(row, MEASURES, strict=True):
            plot_measure(panel, results, measure, along="epsilon", x="epsilon")
            panel.set_xscale("log")
            panel.set_xticks(EPSILONS, map(str, EPSILONS))
            panel.set_ylim(-0.03, 1.03)
            panel.minorticks_off()


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
